//! Keeps credentials out of remote text that goes into an output.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, Uri};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

/// Shorter values are left alone, since blanking them would garble ordinary text.
const SHORTEST_SECRET: usize = 4;
/// Any run of this many bytes of a secret is blanked, since servers echo the start, the end or one field of it.
const TELLING_RUN: usize = 8;
const MOST_VALUES: usize = 1000;
/// No output shows more of a remote text.
const LONGEST_TEXT: usize = 4096;
/// A caller's other headers may all be credentials.
pub(super) const PUBLIC_HEADERS: [&str; 13] = [
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "te",
    "user-agent",
    "traceparent",
    "tracestate",
    "a2a-version",
    "a2a-extensions",
    "x-a2a-extensions",
];

/// Secrets are compared by their hashes, so the time that it takes tells nothing of them.
pub fn digest(secret: &[u8]) -> u128 {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret);
    hash.as_ref().first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes))
}

/// Values are kept as they came, and taken apart only when there is a text to clean.
#[derive(Clone, Default)]
pub struct Secrets(IndexSet<String>);

impl Secrets {
    pub fn add(&mut self, value: &str) {
        if value.len() >= SHORTEST_SECRET && !self.0.contains(value) {
            if self.0.len() >= MOST_VALUES {
                // The first are the user's own, and the rest came and went during the run.
                self.0.drain(MOST_VALUES / 4..MOST_VALUES / 2);
            }
            self.0.insert(value.to_owned());
        }
    }

    /// The credentials of the proxy by which `url` is reached, if it has any.
    pub fn add_proxy(&mut self, url: &url::Url) {
        if let Some(authorization) = crate::http::Proxy::authorization_for(url) {
            self.add(&String::from_utf8_lossy(authorization.as_bytes()));
        }
    }

    /// Whatever a caller sent through a tap that could be a credential.
    pub fn add_request(&mut self, uri: &Uri, headers: &HeaderMap) {
        for (_, value) in headers.iter().filter(|(name, _)| !PUBLIC_HEADERS.contains(&name.as_str())) {
            self.add(&String::from_utf8_lossy(value.as_bytes()));
        }
        for (_, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            self.add(&value);
        }
    }

    /// Each secret and each of its fields, as they are and as an address or JSON would escape them.
    fn forms(&self) -> Vec<String> {
        let mut plain: Vec<String> = Vec::new();
        for secret in &self.0 {
            plain.push(secret.clone());
            let fields = secret.split([';', ',']).filter_map(|field| field.trim().split_once([' ', '=']));
            plain.extend(fields.map(|(_, value)| value.trim_matches('"').to_owned()));
            if let Some(pair) = secret.strip_prefix("Basic ").and_then(|pair| BASE64_STANDARD.decode(pair).ok()) {
                plain.extend(String::from_utf8_lossy(&pair).split_once(':').map(|(_, password)| password.to_owned()));
            }
        }
        let mut forms = Vec::new();
        for text in plain.into_iter().filter(|text| text.len() >= SHORTEST_SECRET) {
            forms.push(url::form_urlencoded::byte_serialize(text.as_bytes()).collect());
            forms.push(serde_json::to_string(&text).unwrap_or_default().trim_matches('"').to_owned());
            forms.push(text);
        }
        forms
    }

    pub fn scrub(&self, text: &str) -> String {
        let text = &text[..text.char_indices().nth(LONGEST_TEXT).map_or(text.len(), |(end, _)| end)];
        let forms = self.forms();
        let runs: FxHashSet<&[u8]> =
            forms.iter().flat_map(|form| form.as_bytes().windows(form.len().min(TELLING_RUN))).collect();
        let mut is_secret = vec![false; text.len()];
        for length in SHORTEST_SECRET..=TELLING_RUN {
            for (start, run) in text.as_bytes().windows(length).enumerate() {
                if runs.contains(run) {
                    is_secret[start..start + length].fill(true);
                }
            }
        }
        let mut clean = String::new();
        for (at, letter) in text.char_indices() {
            if !is_secret[at] {
                clean.push(letter);
            } else if !clean.ends_with("REDACTED") {
                clean.push_str("REDACTED");
            }
        }
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_telling_piece_of_a_secret_is_blanked() {
        let mut secrets = Secrets::default();
        for value in
            ["Bearer aaaa1111.bbbb2222.cccc3333", "theme=dark; sid=k9x2", "Basic YWRhOnMzY3JldA==", "p@ss w/rd"]
        {
            secrets.add(value);
        }
        for (text, clean) in [
            ("bad signature cccc3333!", "bad signature REDACTED!"),
            ("claims (bbbb2222) expired", "claims (REDACTED) expired"),
            ("no session k9x2", "no session REDACTED"),
            ("wrong password s3cret for ada", "wrong password REDACTED for ada"),
            ("GET /?key=p%40ss+w%2Frd", "GET /?key=REDACTED"),
            ("über 3333 Aufgaben", "über 3333 Aufgaben"),
        ] {
            assert_eq!(secrets.scrub(text), clean);
        }
    }
}
