//! A scenario packed to run elsewhere: its text, its data files, and the names of its secrets.

use std::{collections::BTreeSet, path::PathBuf};

use indexmap::IndexSet;
use serde::{Serialize, Serializer};

use super::{
    Source,
    tree::{Node, Value},
};
use crate::base::diagnostic::{Diagnostic, Origin};

/// It holds no secret.
#[derive(Default)]
pub struct Bundle {
    /// TOML, with every flag's change and without comments. It names its files by their places in the bundle.
    pub scenario: String,
    pub data_files: IndexSet<PathBuf>,
    /// Tokens, keys and certificates, which must get there some other way.
    pub secret_files: IndexSet<PathBuf>,
    pub variables: BTreeSet<String>,
}

enum Reference {
    Data,
    Secret,
    Variable,
}

/// What the text at this path, which is in lower case and has no list indexes, refers to.
fn reference(path: &[&str]) -> Option<Reference> {
    match path {
        ["agents", _, "headers", _] => None,
        ["agents", _, "auth" | "headers" | "require", .., "env"] => Some(Reference::Variable),
        ["agents", _, "auth" | "headers" | "require", .., "file"]
        | ["agents", _, "auth", "cert" | "key"]
        | ["agents", _, "ca" | "card_keys"]
        | ["server", "cert" | "key" | "client_ca" | "signing_key"] => Some(Reference::Secret),
        // The keys of these are the user's own.
        ["load", "target", ..] => None,
        [top, rest @ ..] if rest.iter().skip(usize::from(*top != "load")).any(|key| *key == "data") => None,
        [.., "file" | "samples" | "prompts" | "trace"] => Some(Reference::Data),
        _ => None,
    }
}

fn file_name(path: &std::path::Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Bundle {
    /// Where a data file is, beside the scenario. It keeps its name, which says its format and may be sent.
    pub fn data_place(&self, index: usize) -> String {
        format!("files/{index}/{}", file_name(&self.data_files[index]))
    }

    /// A secret file's name in the folder of secrets.
    pub fn secret_name(&self, index: usize) -> String {
        file_name(&self.secret_files[index])
    }

    fn gather(&mut self, node: &mut Node, path: &mut Vec<String>, source: &Source, secrets: &str) {
        match &mut node.value {
            Value::List(items) => {
                for item in items.iter_mut() {
                    self.gather(item, path, source, secrets);
                }
            }
            Value::Table(entries) => {
                for (key, entry) in entries {
                    path.push(key.to_lowercase());
                    self.gather(entry, path, source, secrets);
                    path.pop();
                }
            }
            Value::Text(text) => {
                let file =
                    if let Origin::Line(_) = node.origin { source.folder.join(&*text) } else { PathBuf::from(&*text) };
                match reference(&path.iter().map(String::as_str).collect::<Vec<_>>()) {
                    Some(Reference::Variable) => _ = self.variables.insert(text.clone()),
                    Some(Reference::Data) => {
                        let (index, _) = self.data_files.insert_full(file);
                        *text = self.data_place(index);
                    }
                    Some(Reference::Secret) => {
                        let (index, _) = self.secret_files.insert_full(file);
                        *text = format!("{secrets}/{}", self.secret_name(index));
                    }
                    None => {}
                }
            }
            _ => {}
        }
    }
}

impl Source {
    /// `secrets` is the folder in which its secret files will be, relative to the scenario.
    pub fn bundle(&self, secrets: &str) -> Result<Bundle, Diagnostic> {
        if self.redacted() != self.root.to_json() {
            return Err(Diagnostic::new(
                "a real agent has a written-out header, or a query in an address, and either may be a secret",
                "write each header as { env = \"NAME\" }, and pass a key with `auth.api_key`",
            ));
        }
        let (mut bundle, mut root) = (Bundle::default(), self.root.clone());
        bundle.gather(&mut root, &mut Vec::new(), self, secrets);
        let mut names = BTreeSet::new();
        if let Some(name) =
            bundle.secret_files.iter().map(|file| file_name(file)).find(|name| !names.insert(name.clone()))
        {
            return Err(Diagnostic::new(format!("two secret files are named {name}"), "rename one of them"));
        }
        bundle.scenario = toml::to_string(&root).map_err(|error| {
            Diagnostic::new(format!("the scenario can't be written out: {error}"), "simplify that value")
        })?;
        Ok(bundle)
    }
}

/// Keys keep their order, which decides what a draw picks from a table of weights.
impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Table(entries) => entries.serialize(serializer),
            Value::List(items) => items.serialize(serializer),
            Value::Float(number) => number.serialize(serializer),
            _ => self.to_json().serialize(serializer),
        }
    }
}
