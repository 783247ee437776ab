//! The scenario and its data files as a ConfigMap, and its secrets as references to a Secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{Run, SCENARIO_PATH, SECRETS_FOLDER};
use crate::{
    base::{diagnostic::Diagnostic, limits},
    import::read_bytes,
    live::TOKEN_VARIABLE,
};

const MOST_BYTES: usize = limits::MEGABYTE;

fn data_key(index: usize) -> String {
    format!("file-{index}")
}

impl Run<'_> {
    pub(super) fn config_map(&self) -> Result<Value, Diagnostic> {
        let (mut files, mut size) = (Map::new(), self.bundle.scenario.len());
        for (index, path) in self.bundle.data_files.iter().enumerate() {
            let bytes = read_bytes(path, limits::DATA_FILE_BYTES)?;
            size += bytes.len();
            files.insert(data_key(index), BASE64_STANDARD.encode(bytes).into());
        }
        if size > MOST_BYTES {
            return Err(Diagnostic::new(
                format!("the scenario and its data files take {} kB, and a ConfigMap holds 1,024", size.div_ceil(1024)),
                "use a sample of the data, or `percentiles` in place of `samples`",
            ));
        }
        let mut object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": self.metadata("scenario"),
            "immutable": true,
            "data": { SCENARIO_PATH: self.bundle.scenario },
        });
        if !files.is_empty() {
            object["binaryData"] = files.into();
        }
        Ok(object)
    }

    fn secret_names(&self) -> impl Iterator<Item = String> {
        (0..self.bundle.secret_files.len()).map(|index| self.bundle.secret_name(index))
    }

    fn variables(&self) -> impl Iterator<Item = &str> {
        let named = self.bundle.variables.iter().map(String::as_str).filter(|name| *name != TOKEN_VARIABLE);
        named.chain(self.needs_token.then_some(TOKEN_VARIABLE))
    }

    pub(super) fn secret_keys(&self) -> Result<Vec<String>, Diagnostic> {
        let keys: Vec<_> = self.variables().map(str::to_owned).chain(self.secret_names()).collect();
        let is_valid = |key: &String| {
            (1..=253).contains(&key.len()) && key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        match keys.iter().find(|key| !is_valid(key)) {
            Some(key) => Err(Diagnostic::new(
                format!("`{key}` can't be a key of a Secret"),
                "rename that variable or file, with only letters, digits, `-`, `_` and `.`",
            )),
            None => Ok(keys),
        }
    }

    /// A fleet uses a token if the Secret has one, even where it could do without.
    pub(super) fn environment(&self) -> Vec<Value> {
        let optional = (!self.needs_token && !self.settings.parts.is_empty()).then_some((TOKEN_VARIABLE, true));
        let reference = |(name, optional)| {
            let key = json!({ "name": self.settings.secret, "key": name, "optional": optional });
            json!({ "name": name, "valueFrom": { "secretKeyRef": key } })
        };
        self.variables().map(|name| (name, false)).chain(optional).map(reference).collect()
    }

    /// The scenario, with its data files and its secret files below it.
    pub(super) fn volume_sources(&self) -> Vec<Value> {
        let item = |key: String, path: String| json!({ "key": key, "path": path });
        let data = (0..self.bundle.data_files.len()).map(|index| item(data_key(index), self.bundle.data_place(index)));
        let items: Vec<_> =
            [item(SCENARIO_PATH.to_owned(), SCENARIO_PATH.to_owned())].into_iter().chain(data).collect();
        let mut sources = vec![json!({ "configMap": { "name": self.metadata("scenario")["name"], "items": items } })];
        let secrets: Vec<_> =
            self.secret_names().map(|name| item(name.clone(), format!("{SECRETS_FOLDER}/{name}"))).collect();
        if !secrets.is_empty() {
            sources.push(json!({ "secret": { "name": self.settings.secret, "items": secrets } }));
        }
        sources
    }
}
