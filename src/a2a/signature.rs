//! Signed cards: a detached JWS over the card's canonical JSON (RFC 7515 and RFC 8785).

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, EncodingKey, crypto,
    jwk::{Jwk, JwkSet, ThumbprintHash},
};
use serde_json::{Value, json};

/// Fields that stay in the signed form though they hold a default: the required and the explicitly optional.
const ALWAYS_SIGNED: [&str; 20] = [
    "name",
    "version",
    "supportedInterfaces",
    "capabilities",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
    "id",
    "tags",
    "url",
    "protocolBinding",
    "protocolVersion",
    "organization",
    "scopes",
    "flows",
    "streaming",
    "pushNotifications",
    "extendedAgentCard",
    "documentationUrl",
    "iconUrl",
];

/// The signed form by the specification and, where that differs, as the Python SDK has it: with nothing empty.
fn payloads(card: &Value) -> Vec<String> {
    let mut forms = Vec::new();
    for keeps_required in [true, false] {
        let mut form = card.clone();
        form.as_object_mut().map(|members| members.remove("signatures"));
        strip_defaults(&mut form, "", keeps_required);
        forms.extend(serde_jcs::to_vec(&form).map(|canonical| BASE64_URL_SAFE_NO_PAD.encode(canonical)));
    }
    forms.dedup();
    forms
}

fn strip_defaults(value: &mut Value, parent: &str, keeps_required: bool) {
    let is_empty = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
    let is_bare = |value: &Value| value.as_object().is_some_and(serde_json::Map::is_empty);
    match value {
        // An extension's parameters are data, in which nothing is a default.
        _ if keeps_required && ["params", "scopes"].contains(&parent) => {}
        Value::Array(items) => {
            for item in items.iter_mut() {
                strip_defaults(item, parent, keeps_required);
            }
            items.retain(|item| keeps_required || !(is_empty(item) || is_bare(item)));
        }
        Value::Object(members) => members.retain(|key, member| {
            strip_defaults(member, key, keeps_required);
            let required =
                ALWAYS_SIGNED.contains(&key.as_str()) || key == "description" && ["", "skills"].contains(&parent);
            let default = is_empty(member) || is_bare(member) && (!keeps_required || key == "securitySchemes");
            let unset_flag = *member == false && ["required", "pkceRequired"].contains(&key.as_str());
            !unset_flag && (!default || keeps_required && required && !member.is_null())
        }),
        _ => {}
    }
}

/// Some tools store an Ed25519 key with its public half, a form from which the JWS library derives no JWK.
fn without_public_half(key: EncodingKey) -> EncodingKey {
    let pair = aws_lc_rs::signature::Ed25519KeyPair::from_pkcs8_maybe_unchecked(key.as_bytes()).ok();
    pair.and_then(|pair| pair.to_pkcs8v1().ok()).map_or(key, |document| EncodingKey::from_ed_der(document.as_ref()))
}

pub struct CardSigner {
    key: EncodingKey,
    algorithm: Algorithm,
    public: Jwk,
}

impl CardSigner {
    /// Takes a P-256, P-384, RSA or Ed25519 private key in PKCS #8.
    pub fn from_pem(pem: &str) -> anyhow::Result<Self> {
        let pem = pem.as_bytes();
        let candidates = [
            (EncodingKey::from_ec_pem(pem), Algorithm::ES256),
            (EncodingKey::from_ec_pem(pem), Algorithm::ES384),
            (EncodingKey::from_rsa_pem(pem), Algorithm::RS256),
            (EncodingKey::from_ed_pem(pem).map(without_public_half), Algorithm::EdDSA),
        ];
        let usable = |(key, algorithm): (jsonwebtoken::errors::Result<EncodingKey>, Algorithm)| {
            let key = key.ok().filter(|key| crypto::sign(b"", key, algorithm).is_ok())?;
            let mut public = Jwk::from_encoding_key(&key, algorithm).ok()?;
            public.common.key_id = public.thumbprint(ThumbprintHash::SHA256).ok();
            Some(Self { key, algorithm, public })
        };
        candidates
            .into_iter()
            .find_map(usable)
            .context("it holds no P-256, P-384, RSA or Ed25519 private key in PKCS #8 PEM")
    }

    /// The public key, as a JWK set.
    pub fn key_set(&self) -> Value {
        json!({ "keys": [self.public] })
    }

    /// One signature for each signed form, so that either kind of reader finds one that holds.
    pub fn sign(&self, card: &Value) -> Vec<super::Signature> {
        let header = json!({ "alg": self.algorithm, "kid": self.public.common.key_id, "typ": "JOSE" });
        let protected = BASE64_URL_SAFE_NO_PAD.encode(header.to_string());
        let signatures = payloads(card)
            .into_iter()
            .flat_map(|payload| crypto::sign(format!("{protected}.{payload}").as_bytes(), &self.key, self.algorithm));
        signatures.map(|signature| super::Signature { protected: protected.clone(), signature, header: None }).collect()
    }
}

/// Checks cards against keys that the user gave. A key that a card names is never fetched.
#[derive(Default)]
pub struct CardVerifier(Vec<DecodingKey>);

impl CardVerifier {
    /// Takes a JWK, a JWK set, or a public key in PEM.
    pub fn add_keys(&mut self, text: &str) -> anyhow::Result<()> {
        let pem = text.as_bytes();
        let jwks = serde_json::from_str::<JwkSet>(text)
            .map(|set| set.keys)
            .or_else(|_| serde_json::from_str(text).map(|key| vec![key]));
        let from_pem = [DecodingKey::from_ec_pem(pem), DecodingKey::from_rsa_pem(pem), DecodingKey::from_ed_pem(pem)];
        let before = self.0.len();
        self.0.extend(jwks.unwrap_or_default().iter().map(DecodingKey::from_jwk).chain(from_pem).flatten());
        anyhow::ensure!(self.0.len() > before, "it holds no public key as a JWK, a JWK set or PEM");
        Ok(())
    }

    pub fn verify(&self, card: &Value) -> anyhow::Result<()> {
        let Some(signatures) = card["signatures"].as_array().filter(|all| !all.is_empty()) else {
            bail!("the card is not signed");
        };
        let payloads = payloads(card);
        let holds = |entry: &Value| {
            let (protected, signature) = (entry["protected"].as_str()?, entry["signature"].as_str()?);
            let header: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(protected).ok()?).ok()?;
            let algorithm: Algorithm = header["alg"].as_str()?.parse().ok().filter(|_| header.get("crit").is_none())?;
            // Under HMAC, anyone who knows the public key could sign.
            let mut keys = self
                .0
                .iter()
                .filter(|key| key.family() != AlgorithmFamily::Hmac && key.family().algorithms().contains(&algorithm));
            let fits = |key, payload| {
                crypto::verify(signature, format!("{protected}.{payload}").as_bytes(), key, algorithm).unwrap_or(false)
            };
            keys.any(|key| payloads.iter().any(|payload| fits(key, payload))).then_some(())
        };
        signatures
            .iter()
            .take(16)
            .find_map(holds)
            .context("none of the card's signatures is valid under the given keys")
    }
}
