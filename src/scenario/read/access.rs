//! Reads how real agents are reached and how mocks are served.

use url::Url;

use super::{
    call::{BINDINGS, VERSIONS},
    field::{Field, Table},
};
use crate::{
    base::units::MINUTE,
    http::tls::Identity,
    scenario::{
        Agent, Auth, Binding, Command, OAuth, Remote, Require, Secret, Server, Serving, Skill, UsageKey, Version,
    },
};

pub fn read_remote(table: &Table<'_>) -> Option<Remote> {
    let Some(url) = table.get("url") else {
        for key in ["headers", "auth", "ca", "card_keys", "trust_card", "usage", "command"] {
            table.forbid(key, "`url`");
        }
        return None;
    };
    let header = |(name, field): &(&str, Field<'_>)| {
        let value =
            if field.is_table() { secret(field)? } else { Secret::Literal(field.spelling("text", "\"value\"")?) };
        Some(((*name).to_owned(), value))
    };
    let headers = table.read("headers", Field::entries).unwrap_or_default().iter().filter_map(header).collect();
    let auth = table.read("auth", |field| Some(read_auth(&field.table()?))).unwrap_or_default();
    let (ca, card_keys) = (table.read("ca", Field::file), table.each("card_keys", Field::file));
    let (trust_card, usage) = (table.flag("trust_card", false), table.read("usage", read_usage));
    Some(Remote { url: address(&url)?, headers, auth, ca, card_keys, trust_card, usage })
}

pub fn address(field: &Field<'_>) -> Option<Url> {
    // The address isn't repeated in these problems, since it may hold a password.
    match Url::parse(field.text()?.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            field.refuse("the address holds credentials", "pass them from the environment, in `auth` or `headers`")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Some(url),
        _ => field.refuse("this is not an http or https address", "write it in full, as in \"http://127.0.0.1:8080\""),
    }
}

pub fn read_command(field: &Field<'_>) -> Option<Command> {
    let words: Option<Vec<_>> = field
        .items()
        .iter()
        .map(|word| {
            word.spelling("a word", "\"agent.py\"").map(|number| word.json().as_str().map_or(number, str::to_owned))
        })
        .collect();
    let words = words?;
    if words.is_empty() || !field.json().is_array() && words[0].contains(' ') {
        return field.refuse("a command is a list of words", "write it as in [\"python\", \"agent.py\"]");
    }
    Some(Command { words, folder: field.items()[0].folder() })
}

fn secret(field: &Field<'_>) -> Option<Secret> {
    let hint = "write { env = \"NAME\" } or { file = \"PATH\" }";
    if !field.is_table() {
        return field.refuse("a secret doesn't belong in the scenario", hint);
    }
    match field.table()?.one_of(&["env", "file"]) {
        Some(("env", name)) => name.string().map(Secret::Env),
        Some((_, path)) => path.file().map(Secret::File),
        None => field.refuse("it doesn't say where the secret is", hint),
    }
}

fn read_auth(table: &Table<'_>) -> Auth {
    let oauth = |field: &Field<'_>| {
        let table = field.table()?;
        let token_url = table.read("token_url", address);
        let scopes = table.has("scopes").then(|| table.each("scopes", Field::string));
        let (audience, resources) = (table.read("audience", Field::string), table.each("resource", Field::string));
        let client_id = table.require("client_id", "\"NAME\"", Field::string);
        let client_secret = table.require("client_secret", "{ env = \"NAME\" }", secret);
        Some(OAuth { client_id: client_id?, client_secret: client_secret?, token_url, scopes, audience, resources })
    };
    table.one_of(&["bearer", "oauth"]);
    Auth {
        api_key: table.read("api_key", secret),
        api_key_header: table.read("api_key_header", Field::string),
        bearer: table.read("bearer", secret),
        oauth: table.read("oauth", oauth),
        identity: read_identity(table),
    }
}

fn read_identity(table: &Table<'_>) -> Option<Identity> {
    let Some(cert) = table.read("cert", Field::file) else {
        table.forbid("key", "`cert`");
        return None;
    };
    // One PEM file often holds both.
    Some(Identity { key: table.read("key", Field::file).unwrap_or_else(|| cert.clone()), cert })
}

fn read_usage(field: &Field<'_>) -> Option<UsageKey> {
    if !field.is_table() {
        return Some(UsageKey { input: field.string()?, ..UsageKey::default() });
    }
    let table = field.table()?;
    let [output, cached, cache_write] = ["output", "cached", "cache_write"].map(|key| table.read(key, Field::string));
    if output.is_none() {
        table.forbid("cached", "`input` and `output`");
        table.forbid("cache_write", "`input` and `output`");
    }
    let running_total = table.flag("running_total", false);
    let Some((_, input)) = table.one_of(&["key", "input"]) else {
        return field.refuse("it doesn't say where the tokens are", "add key = \"NAME\", or `input` and `output`");
    };
    Some(UsageKey { input: input.string()?, output, cached, cache_write, running_total })
}

pub fn read_serving(table: &Table<'_>) -> Serving {
    let mut bindings = table.each("bindings", |field| field.choice(&BINDINGS));
    if bindings.is_empty() {
        bindings = vec![Binding::JsonRpc, Binding::Rest, Binding::Grpc];
    }
    let mut versions = table.each("protocols", |field| match field.choice(&VERSIONS)? {
        Version::V03 if !bindings.contains(&Binding::JsonRpc) => {
            field.refuse("0.3 is served over JSON-RPC only", "add \"jsonrpc\" to `bindings`")
        }
        version => Some(version),
    });
    if versions.is_empty() {
        // Strands and pydantic-ai still call with 0.3.
        versions =
            if bindings.contains(&Binding::JsonRpc) { vec![Version::V1, Version::V03] } else { vec![Version::V1] };
    }
    let require = table.read("require", |field| {
        let table = field.table()?;
        Some(Require {
            api_keys: table.each("api_key", secret),
            bearers: table.each("bearer", secret),
            certificate: table.flag("certificate", false),
        })
    });
    let require = require.unwrap_or_default();
    let usage_key = match table.get("report_usage") {
        Some(field) if field.json().is_string() => field.string(),
        field => field.and_then(|field| field.flag()).unwrap_or(true).then(|| "adk_usage_metadata".to_owned()),
    };
    Serving {
        description: table.read("description", Field::string),
        skills: table.each("skills", read_skill),
        extended_skills: table.get("extended_skills").map(|_| table.each("extended_skills", read_skill)),
        bindings,
        bare_grpc_address: table.has("bindings"),
        versions,
        original_errors: table
            .read("errors", |field| field.choice(&[("1.0.1", false), ("1.0.0", true)]))
            .unwrap_or(false),
        close_on_interrupt: table.flag("close_on_interrupt", true),
        streaming: table.flag("streaming", true),
        push: table.flag("push", true),
        required_extensions: table.each("required_extensions", Field::string),
        usage_key,
        tls: table.flag("tls", false) || require.certificate,
        require,
    }
}

fn read_skill(field: &Field<'_>) -> Option<Skill> {
    let table = field.table()?;
    let [name, description] = ["name", "description"].map(|key| table.read(key, Field::string));
    let (mut tags, examples) = (table.each("tags", Field::string), table.each("examples", Field::string));
    let id = table.require("id", "\"search\"", Field::string)?;
    // The protocol requires all of these.
    let name = name.unwrap_or_else(|| id.clone());
    if tags.is_empty() {
        tags.push(id.clone());
    }
    Some(Skill { description: description.unwrap_or_else(|| name.clone()), id, name, tags, examples })
}

pub fn read_server(root: &Table<'_>, agents: &[Agent]) -> Server {
    let mut server =
        Server { identity: None, client_ca: None, signing_key: None, keep_tasks: 100_000, keep_for: 10 * MINUTE };
    if let Some(table) = root.read("server", Field::table) {
        server = Server {
            identity: read_identity(&table),
            client_ca: table.read("client_ca", Field::file),
            signing_key: table.read("signing_key", Field::file),
            keep_tasks: table.read("keep_tasks", |field| field.whole(1..=10_000_000)).unwrap_or(server.keep_tasks),
            keep_for: table.read("keep_for", Field::positive_time).unwrap_or(server.keep_for),
        };
    }
    if let Some(agent) = agents.iter().find(|agent| agent.serving.require.certificate && server.client_ca.is_none()) {
        let what = format!("`{}` requires a client certificate, but no authority is named", agent.name);
        root.get("server").unwrap_or(root.field.clone()).complain(what, "add client_ca = \"ca.pem\" under [server]");
    }
    server
}
