//! The cookies of one conversation, by which a balancer keeps it on one replica.

use cookie::{Cookie, Expiration, time::OffsetDateTime};
use hyper::{
    HeaderMap,
    header::{COOKIE, HeaderValue, SET_COOKIE},
};
use indexmap::IndexMap;

use crate::http::Secrets;

/// What browsers keep for one site.
const MOST_COOKIES: usize = 50;

/// A conversation talks to one address, so domains and paths play no part.
#[derive(Clone, Default)]
pub struct Cookies(IndexMap<String, String>);

impl Cookies {
    pub fn take_from(&mut self, reply: &HeaderMap, secrets: &mut Secrets) {
        let set = reply.get_all(SET_COOKIE).into_iter().filter_map(|value| Cookie::parse(value.to_str().ok()?).ok());
        for cookie in set {
            let has_expired = match (cookie.max_age(), cookie.expires()) {
                (Some(age), _) => !age.is_positive(),
                (None, Some(Expiration::DateTime(end))) => end <= OffsetDateTime::now_utc(),
                _ => false,
            };
            secrets.add(cookie.value());
            self.0.shift_remove(cookie.name());
            if !has_expired && self.0.len() < MOST_COOKIES {
                self.0.insert(cookie.name().to_owned(), cookie.value().to_owned());
            }
        }
    }

    /// They follow those that the user gave, and replace any of the same name.
    pub fn add_to(&self, request: &mut HeaderMap) {
        if self.0.is_empty() {
            return;
        }
        let given = request.get(COOKIE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_kept = |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| !self.0.contains_key(name));
        let given = given.split(';').map(str::trim).filter(is_kept).map(str::to_owned);
        let pairs = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        if let Ok(all) = HeaderValue::try_from(given.chain(pairs).collect::<Vec<_>>().join("; ")) {
            request.insert(COOKIE, all);
        }
    }
}
