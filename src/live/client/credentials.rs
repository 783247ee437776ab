//! The headers that a real agent is sent, and the secrets in them that no output may show.

use anyhow::Context;
use hyper::{
    HeaderMap,
    header::{ACCEPT_ENCODING, AUTHORIZATION, COOKIE, HeaderName, HeaderValue, USER_AGENT},
};
use parking_lot::RwLock;
use url::Url;

use crate::{
    a2a::{AgentCard, ApiKeyScheme, EXTENSIONS_HEADER, LEGACY_EXTENSIONS_HEADER},
    http::Secrets,
    scenario::{Remote, Secret},
};

#[derive(Default)]
pub struct Credentials {
    /// Behind a lock because an OAuth token in them is renewed during the run.
    headers: RwLock<HeaderMap>,
    /// An API key that the card wants in the query.
    query: Option<(String, String)>,
    secrets: RwLock<Secrets>,
}

impl Credentials {
    /// Without a card, an API key goes in the header that the user named, or else the usual one.
    pub fn new(remote: &Remote, card: Option<&AgentCard>) -> anyhow::Result<Self> {
        let mut this = Self::default();
        let headers = this.headers.get_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("hopmeter/", env!("CARGO_PKG_VERSION"))));
        // A gateway that compresses a stream may also hold it back.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        this.secrets.get_mut().add_proxy(&remote.url);
        for (_, value) in remote.url.query_pairs() {
            this.keep_secret(&value);
        }
        let required =
            card.iter().flat_map(|card| &card.capabilities.extensions).filter(|extension| extension.required);
        let mut extensions: Vec<_> = required.map(|extension| extension.uri.clone()).collect();
        for (name, value) in &remote.headers {
            if [EXTENSIONS_HEADER, LEGACY_EXTENSIONS_HEADER].iter().any(|known| name.trim().eq_ignore_ascii_case(known))
            {
                extensions.push(value.reveal()?);
            } else {
                this.set(name, &this.reveal(value)?)?;
            }
        }
        if !extensions.is_empty() {
            // Each version has its own header, and passes over the other's.
            this.set(EXTENSIONS_HEADER, &extensions.join(","))?;
            this.set(LEGACY_EXTENSIONS_HEADER, &extensions.join(","))?;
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
        Ok(value)
    }

    pub fn keep_secret(&self, value: &str) {
        self.secrets.write().add(value);
    }

    fn set(&self, name: &str, value: &str) -> anyhow::Result<()> {
        // What follows a stray `=` or space may be the value.
        let start = name.trim().split(['=', ' ']).next().unwrap_or_default();
        let name = HeaderName::try_from(name.trim())
            .with_context(|| format!("the name of the header `{start}` has a character that none may have"))?;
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
        for (name, value) in &*self.headers.read() {
            headers.insert(name, value.clone());
        }
    }

    pub fn add_to_query(&self, url: &mut Url) {
        if let Some((name, key)) = &self.query {
            url.query_pairs_mut().append_pair(name, key);
        }
    }

    /// Remote text, with any piece of a secret that it echoes blanked.
    pub fn scrub(&self, text: &str) -> String {
        self.secrets.read().scrub(text)
    }
}
