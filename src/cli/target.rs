//! The flags that describe one real agent, for `load` and `check`. They become an agent of a scenario.

use serde_json::{Value, json};

use super::flags::Trust;
use crate::{Problems, Source, base::diagnostic::Diagnostic};

/// The agent's name in the scenario and the result.
pub const NAME: &str = "target";

/// An address on this machine may leave out `http://`.
fn is_local(address: &str) -> bool {
    ["localhost:", "127.0.0.1:", "[::1]:"].iter().any(|start| address.starts_with(start))
}

pub fn with_scheme(address: &str) -> String {
    if is_local(address) { format!("http://{address}") } else { address.to_owned() }
}

/// Whether an argument that may be a file or an address is the latter.
pub fn is_address(subject: &str) -> bool {
    subject.contains("://") || is_local(subject)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the agent")]
pub struct Target {
    /// jsonrpc, rest or grpc [default: the card's first]
    #[arg(long)]
    binding: Option<String>,
    /// The A2A version, 1.0 or 0.3 [default: the card's first]
    #[arg(long, value_name = "VERSION")]
    protocol: Option<String>,
    /// 1.1 or 2 [default: what TLS negotiates, else 1.1]
    #[arg(long, value_name = "VERSION")]
    http: Option<String>,
    /// Send a header, as "Name: value". Its value is kept out of every output
    #[arg(short = 'H', long, value_name = "HEADER")]
    header: Vec<String>,
    /// Send a header whose value is in an environment variable, as Name=VARIABLE
    #[arg(long, value_name = "NAME=VARIABLE")]
    header_env: Vec<String>,
    /// Send the bearer token in this environment variable
    #[arg(long, value_name = "VARIABLE")]
    bearer_env: Option<String>,
    /// Send the API key in this environment variable, where the card says
    #[arg(long, value_name = "VARIABLE")]
    api_key_env: Option<String>,
    /// Get tokens by OAuth 2 client credentials, as this client
    #[arg(long, value_name = "ID", requires = "client_secret_env")]
    client_id: Option<String>,
    /// The environment variable with the OAuth client's secret
    #[arg(long, value_name = "VARIABLE", requires = "client_id")]
    client_secret_env: Option<String>,
    /// The OAuth token endpoint [default: the card's, if it is on the agent's origin]
    #[arg(long, value_name = "URL", requires = "client_id")]
    token_url: Option<String>,
    /// An OAuth scope to ask for [default: those that the card requires]
    #[arg(long, requires = "client_id")]
    scope: Vec<String>,
    /// The `audience` to ask the OAuth server for, as Auth0 and Okta want
    #[arg(long, requires = "client_id")]
    audience: Option<String>,
    /// A `resource` to ask the OAuth server for (RFC 8707)
    #[arg(long, value_name = "URI", requires = "client_id")]
    resource: Vec<String>,
    /// Trust the authorities in this PEM file, beside the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Show the client certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    cert: Option<String>,
    /// The certificate's private key, if it is in another file
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<String>,
    /// Refuse the card unless it is signed by a key in this file (JWK, JWK set or PEM)
    #[arg(long, value_name = "FILE")]
    card_key: Vec<String>,
    #[command(flatten)]
    trust: Trust,
}

impl Target {
    /// A scenario whose load targets the agent, and has no pace yet.
    pub fn source(&self, url: &str) -> Result<Source, Problems> {
        let url = with_scheme(url);
        let title = url::Url::parse(&url)
            .map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/')));
        let mut source = Source::parse(title.as_deref().unwrap_or("URL"), &format!("load.target = \"{NAME}\""))?;
        for (key, value) in [("binding", &self.binding), ("protocol", &self.protocol), ("http", &self.http)] {
            value.iter().try_for_each(|value| source.set_json(&format!("--{key}"), &["load", key], &json!(value)))?;
        }
        let from_env = |variable: &Option<String>| variable.as_ref().map(|name| json!({ "env": name }));
        let text = |text: &Option<String>| text.as_deref().map(Value::from);
        let list = |items: &[String]| (!items.is_empty()).then(|| json!(items));
        let mut keys: Vec<(&str, Vec<&str>, Option<Value>)> = vec![
            ("URL", vec!["url"], Some(url.into())),
            ("--bearer-env", vec!["auth", "bearer"], from_env(&self.bearer_env)),
            ("--api-key-env", vec!["auth", "api_key"], from_env(&self.api_key_env)),
            ("--client-id", vec!["auth", "oauth", "client_id"], text(&self.client_id)),
            ("--client-secret-env", vec!["auth", "oauth", "client_secret"], from_env(&self.client_secret_env)),
            ("--token-url", vec!["auth", "oauth", "token_url"], text(&self.token_url)),
            ("--scope", vec!["auth", "oauth", "scopes"], list(&self.scope)),
            ("--audience", vec!["auth", "oauth", "audience"], text(&self.audience)),
            ("--resource", vec!["auth", "oauth", "resource"], list(&self.resource)),
            ("--cert", vec!["auth", "cert"], text(&self.cert)),
            ("--key", vec!["auth", "key"], text(&self.key)),
            ("--ca", vec!["ca"], text(&self.ca)),
            ("--card-key", vec!["card_keys"], list(&self.card_key)),
        ];
        // A malformed header isn't repeated in the problem, since it may be a secret.
        let malformed = |flag, form| {
            Problems::one(flag, "", Diagnostic::new("this is not a header", format!("write it as {form}")))
        };
        let is_named = |(name, _): &(&str, &str)| hyper::header::HeaderName::try_from(name.trim()).is_ok();
        for header in &self.header {
            let (name, value) =
                header.split_once(':').filter(is_named).ok_or_else(|| malformed("--header", "\"Name: value\""))?;
            keys.push(("--header", vec!["headers", name.trim()], Some(value.trim().into())));
        }
        for header in &self.header_env {
            let (name, variable) =
                header.split_once('=').filter(is_named).ok_or_else(|| malformed("--header-env", "Name=VARIABLE"))?;
            keys.push(("--header-env", vec!["headers", name.trim()], Some(json!({ "env": variable }))));
        }
        for (flag, path, value) in keys {
            value
                .iter()
                .try_for_each(|value| source.set_json(flag, &[&["agents", NAME], &path[..]].concat(), value))?;
        }
        self.trust.apply(&mut source)?;
        Ok(source)
    }
}
