//! How real agents are reached and mocks are served. None of it affects `sim`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use url::Url;

use super::{Binding, Version};
use crate::{
    base::{diagnostic::Diagnostic, limits, units::Nanos},
    http::tls::Identity,
    import::read_text,
};

/// Where a secret is kept. Its value is read only by commands that open sockets.
#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Env(String),
    File(PathBuf),
    /// A header's value, written out. It may be a secret all the same, so it is treated as one.
    Literal(String),
}

impl Secret {
    /// Whether this is surely a variable's name, and not a secret that a shell put in its place.
    pub fn may_show(name: &str) -> bool {
        let digits = name.bytes().filter(u8::is_ascii_digit).count();
        let is_wordlike = |word: &str| {
            word.len() <= 14 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        };
        let has_usual_word =
            ["_", "TOKEN", "KEY", "SECRET", "PASS", "AUTH", "BEARER"].iter().any(|word| name.contains(word));
        let looks_like_a_name = has_usual_word && digits <= 2 && name.split('_').all(is_wordlike);
        let mut variables = std::env::vars_os();
        variables.any(|(known, _)| known == name)
            || looks_like_a_name && std::env::vars_os().all(|(_, value)| value != name)
    }

    /// The same for a file's name.
    pub fn may_show_path(path: &Path) -> bool {
        let has_extension = path.extension().is_some_and(|extension| extension.len() <= 6);
        has_extension || path.file_name().is_none_or(|name| name.len() < 12) || path.exists()
    }

    pub fn reveal(&self) -> Result<String, Diagnostic> {
        let (value, place) = match self {
            Self::Env(name) if Self::may_show(name) => {
                (std::env::var(name).unwrap_or_default(), format!("the environment variable {name}"))
            }
            Self::Env(_) => {
                let what = "no environment variable has the name that was given for a secret";
                return Err(Diagnostic::new(what, "give the variable's name and not its value: TOKEN, not \"$TOKEN\""));
            }
            Self::File(path) if !Self::may_show_path(path) => {
                return Err(Diagnostic::new(
                    "no file has the name that was given for a secret",
                    "give the file's name and not the secret",
                ));
            }
            Self::File(path) => (read_text(path, limits::MEGABYTE)?, path.display().to_string()),
            Self::Literal(value) => return Ok(value.clone()),
        };
        match value.trim() {
            "" => Err(Diagnostic::new(format!("{place} holds no secret"), "set it, or name another")),
            value => Ok(value.to_owned()),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A real agent.
#[derive(Debug)]
pub struct Remote {
    pub url: Url,
    pub headers: Vec<(String, Secret)>,
    pub auth: Auth,
    /// A PEM file of roots to trust beside the system's.
    pub ca: Option<PathBuf>,
    /// JWK, JWK set or PEM files. If there are any, the card must be signed by one of them.
    pub card_keys: Vec<PathBuf>,
    /// Follow addresses in the card, and redirects, to other origins.
    pub trust_card: bool,
    pub usage: Option<UsageKey>,
}

impl Remote {
    /// Just an address, with no credentials.
    pub fn at(url: Url) -> Self {
        let (headers, auth, ca, card_keys, trust_card, usage) = Default::default();
        Self { url, headers, auth, ca, card_keys, trust_card, usage }
    }
}

#[derive(Debug, Default)]
pub struct Auth {
    pub api_key: Option<Secret>,
    /// The header for the key, where the card names no place for it.
    pub api_key_header: Option<String>,
    pub bearer: Option<Secret>,
    pub oauth: Option<OAuth>,
    pub identity: Option<Identity>,
}

#[derive(Debug)]
pub struct OAuth {
    pub client_id: String,
    pub client_secret: Secret,
    pub token_url: Option<Url>,
    pub scopes: Option<Vec<String>>,
    pub audience: Option<String>,
    pub resources: Vec<String>,
}

/// Where in its metadata an agent reports tokens, as dotted paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsageKey {
    pub input: String,
    pub output: Option<String>,
    pub cached: Option<String>,
    pub cache_write: Option<String>,
    /// Each report is the task's total so far, and not one model call's.
    pub running_total: bool,
}

/// How one mock presents itself.
#[derive(Debug)]
pub struct Serving {
    pub description: Option<String>,
    pub skills: Vec<Skill>,
    /// Shown only on the extended card.
    pub extended_skills: Option<Vec<Skill>>,
    /// In the card's order.
    pub bindings: Vec<Binding>,
    /// Give gRPC's address as `host:port`, which its own clients want and ADK refuses.
    pub bare_grpc_address: bool,
    pub versions: Vec<Version>,
    /// Use the HTTP and gRPC statuses of A2A 1.0.0 and not those of 1.0.1.
    pub original_errors: bool,
    pub close_on_interrupt: bool,
    pub streaming: bool,
    pub push: bool,
    pub required_extensions: Vec<String>,
    /// The metadata key under which token usage is reported.
    pub usage_key: Option<String>,
    pub tls: bool,
    pub require: Require,
}

#[derive(Debug)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub examples: Vec<String>,
}

/// What a mock demands of its callers. Any one of them will do, and each is a caller of its own.
#[derive(Debug, Default)]
pub struct Require {
    pub api_keys: Vec<Secret>,
    pub bearers: Vec<Secret>,
    pub certificate: bool,
}

impl Require {
    pub fn is_any(&self) -> bool {
        self.certificate || !self.api_keys.is_empty() || !self.bearers.is_empty()
    }
}

/// Settings of the port that serves every mock.
#[derive(Debug)]
pub struct Server {
    pub identity: Option<Identity>,
    /// Client certificates must chain to a root in this PEM file.
    pub client_ca: Option<PathBuf>,
    /// A PEM file of the private key that signs cards.
    pub signing_key: Option<PathBuf>,
    pub keep_tasks: usize,
    pub keep_for: Nanos,
}

/// A program and its arguments. No shell reads them.
#[derive(Debug)]
pub struct Command {
    pub words: Vec<String>,
    pub folder: PathBuf,
}
