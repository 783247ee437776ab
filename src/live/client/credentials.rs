//! The headers that a real agent is sent, and the secrets in them that no output may show.

use anyhow::Context;
use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, COOKIE, HeaderName, HeaderValue, USER_AGENT},
};
use parking_lot::RwLock;
use url::Url;

use crate::{
    a2a::{AgentCard, ApiKeyScheme, EXTENSIONS_HEADER},
    scenario::{Remote, Secret},
};

/// Shorter values are left alone, since blanking them would garble ordinary text.
const SHORTEST_SECRET: usize = 4;

#[derive(Default)]
pub struct Credentials {
    /// Behind a lock because an OAuth token in them is renewed during the run.
    headers: RwLock<HeaderMap>,
    /// An API key that the card wants in the query.
    query: Option<(String, String)>,
    secrets: RwLock<Vec<String>>,
}

impl Credentials {
    /// Without a card, an API key goes in the header that the user named, or else the usual one.
    pub fn new(remote: &Remote, card: Option<&AgentCard>) -> anyhow::Result<Self> {
        let mut this = Self::default();
        this.headers
            .get_mut()
            .insert(USER_AGENT, HeaderValue::from_static(concat!("hopmeter/", env!("CARGO_PKG_VERSION"))));
        remote.url.query_pairs().for_each(|(_, value)| this.keep_secret(&value));
        let required =
            card.iter().flat_map(|card| &card.capabilities.extensions).filter(|extension| extension.required);
        let required: Vec<_> = required.map(|extension| extension.uri.as_str()).collect();
        if let Some(list) = HeaderValue::try_from(required.join(",")).ok().filter(|list| !list.is_empty()) {
            this.headers.get_mut().insert(EXTENSIONS_HEADER, list);
        }
        for (name, value) in &remote.headers {
            this.set(name, &this.reveal(value)?)?;
        }
        if let Some(token) = &remote.auth.bearer {
            this.set_bearer(&this.reveal(token)?)?;
        }
        if let Some(key) = &remote.auth.api_key {
            let key = this.reveal(key)?;
            let schemes = card.iter().flat_map(|card| card.security_schemes.values());
            let scheme = schemes.filter_map(|scheme| scheme.api_key_security_scheme.as_ref()).next();
            match (&remote.auth.api_key_header, scheme) {
                (None, Some(ApiKeyScheme { location, name, .. })) if location == "query" => {
                    this.query = Some((name.clone(), key))
                }
                (None, Some(ApiKeyScheme { location, name, .. })) if location == "cookie" => {
                    this.set(COOKIE.as_str(), &format!("{name}={key}"))?
                }
                (Some(name), _) | (None, Some(ApiKeyScheme { name, .. })) => this.set(name, &key)?,
                (None, None) => this.set("x-api-key", &key)?,
            }
        }
        Ok(this)
    }

    pub fn reveal(&self, secret: &Secret) -> anyhow::Result<String> {
        let value = secret.reveal()?;
        self.keep_secret(&value);
        // A server may echo only the part after the scheme.
        value.split_once(' ').inspect(|(_, token)| self.keep_secret(token));
        Ok(value)
    }

    pub fn keep_secret(&self, value: &str) {
        let escaped: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let in_json = serde_json::to_string(value).unwrap_or_default().trim_matches('"').to_owned();
        let mut secrets = self.secrets.write();
        for form in [value.to_owned(), escaped, in_json] {
            if form.len() >= SHORTEST_SECRET && !secrets.contains(&form) {
                secrets.push(form);
            }
        }
    }

    fn set(&self, name: &str, value: &str) -> anyhow::Result<()> {
        let name =
            HeaderName::try_from(name.trim()).with_context(|| format!("`{name}` can't be the name of a header"))?;
        let value = HeaderValue::try_from(value)
            .with_context(|| format!("the value for the header `{name}` has a line break or a control character"))?;
        self.headers.write().insert(name, value);
        Ok(())
    }

    pub fn set_bearer(&self, token: &str) -> anyhow::Result<()> {
        self.keep_secret(token);
        self.set(AUTHORIZATION.as_str(), &format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token)))
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        self.headers.read().iter().for_each(|(name, value)| _ = headers.insert(name, value.clone()));
    }

    pub fn add_to_query(&self, url: &mut Url) {
        if let Some((name, key)) = &self.query {
            url.query_pairs_mut().append_pair(name, key);
        }
    }

    /// Remote text, with any secret that it echoes blanked, even if the text was cut short within one.
    pub fn scrub(&self, text: &str) -> String {
        const TELLING_START: usize = 8;
        let blank = |text: String, secret: &String| {
            let start = secret.char_indices().nth(TELLING_START).map_or(&**secret, |(end, _)| &secret[..end]);
            let (mut clean, mut rest) = (String::new(), &*text);
            while let Some(found) = rest.find(start) {
                let same: usize = rest[found..]
                    .chars()
                    .zip(secret.chars())
                    .take_while(|(a, b)| a == b)
                    .map(|(c, _)| c.len_utf8())
                    .sum();
                clean.extend([&rest[..found], "REDACTED"]);
                rest = &rest[found + same..];
            }
            clean + rest
        };
        // Longest first, since renewed tokens often start alike.
        let mut secrets = self.secrets.read().clone();
        secrets.sort_by_key(|secret| std::cmp::Reverse((text.contains(&**secret), secret.len())));
        secrets.iter().fold(text.to_owned(), blank)
    }
}
