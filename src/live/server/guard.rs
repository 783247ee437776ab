//! Checks the credentials that a mock demands, and tells its callers apart by them.

use hyper::{HeaderMap, header::AUTHORIZATION};

use crate::{
    http::digest,
    scenario::{Require, Secret},
};

pub const API_KEY_HEADER: &str = "X-API-Key";

/// Who owns a task. Each credential is one caller, and everyone without is another.
pub type CallerIdentity = u128;
pub const ANYONE: CallerIdentity = 0;

pub struct Guard {
    api_keys: Vec<CallerIdentity>,
    bearers: Vec<CallerIdentity>,
    certificate: bool,
}

impl Guard {
    /// `None` if nothing is demanded.
    pub fn new(require: &Require) -> anyhow::Result<Option<Self>> {
        let digests = |secrets: &[Secret]| {
            secrets.iter().map(|secret| Ok(digest(secret.reveal()?.as_bytes()))).collect::<anyhow::Result<Vec<_>>>()
        };
        let guard = Self {
            api_keys: digests(&require.api_keys)?,
            bearers: digests(&require.bearers)?,
            certificate: require.certificate,
        };
        Ok((guard.certificate || !guard.api_keys.is_empty() || !guard.bearers.is_empty()).then_some(guard))
    }

    /// `certificate` is the digest of one that TLS has verified.
    pub fn admit(&self, headers: &HeaderMap, certificate: Option<CallerIdentity>) -> Option<CallerIdentity> {
        let key =
            || headers.get(API_KEY_HEADER).map(|key| digest(key.as_bytes())).filter(|key| self.api_keys.contains(key));
        let bearer = || {
            let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            Some(digest(token.trim().as_bytes()))
                .filter(|token| scheme.eq_ignore_ascii_case("bearer") && self.bearers.contains(token))
        };
        certificate.filter(|_| self.certificate).or_else(key).or_else(bearer)
    }
}
