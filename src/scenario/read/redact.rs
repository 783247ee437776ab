//! Takes out of a scenario what must not reach a result.

use serde_json::Value;

use crate::scenario::Secret;

const REDACTED: &str = "REDACTED";

/// Secrets proper are only ever named in a scenario. Written-out headers and queries may hold one too.
pub fn without_secrets(mut scenario: Value) -> Value {
    let agents = entries(&mut scenario, "agents").filter_map(Value::as_object_mut).flat_map(|all| all.values_mut());
    for agent in agents {
        let headers = entries(agent, "headers").filter_map(Value::as_object_mut).flat_map(|all| all.values_mut());
        for value in headers.filter(|value| !value.is_object()) {
            *value = REDACTED.into();
        }
        for (key, value) in agent.as_object_mut().into_iter().flatten() {
            if ["headers", "auth", "require"].iter().any(|holder| key.eq_ignore_ascii_case(holder)) {
                hide_false_names(value);
            }
        }
        for url in entries(agent, "url") {
            hide_query(url);
        }
        // Any word of a command may be a key.
        for command in entries(agent, "command") {
            *command = REDACTED.into();
        }
        let oauth = entries(agent, "auth").flat_map(|auth| entries(auth, "oauth"));
        for url in oauth.flat_map(|oauth| entries(oauth, "token_url")) {
            hide_query(url);
        }
    }
    for kind in ["models", "tools"] {
        let tables = entries(&mut scenario, kind).filter_map(Value::as_object_mut).flat_map(|all| all.values_mut());
        for url in tables.flat_map(|table| entries(table, "url")) {
            hide_query(url);
            hide_keys_in_path(url);
        }
    }
    scenario
}

/// A secret's value is sometimes typed where its variable's name belongs.
fn hide_false_names(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items.iter_mut() {
                hide_false_names(item);
            }
        }
        Value::Object(table) => {
            for (key, value) in table {
                let may_show = |name: &str| match key.to_ascii_lowercase().as_str() {
                    "env" => Secret::may_show(name),
                    "file" => Secret::may_show_path(name.as_ref()),
                    _ => true,
                };
                if !value.as_str().is_none_or(may_show) {
                    *value = REDACTED.into();
                }
                hide_false_names(value);
            }
        }
        _ => {}
    }
}

fn hide_query(url: &mut Value) {
    if let Some((address, _query)) = url.as_str().and_then(|url| url.split_once('?')) {
        *url = format!("{address}?{REDACTED}").into();
    }
}

/// Hosted tools and gateways put keys in their paths, so only short, plain words are kept.
fn hide_keys_in_path(url: &mut Value) {
    let Some(mut parsed) = url.as_str().and_then(|url| url::Url::parse(url).ok()) else { return };
    let is_word = |part: &str| {
        let rest = part.strip_prefix("v1").unwrap_or(part);
        part.len() <= 11 && rest.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let parts: Vec<_> = parsed.path().split('/').map(|part| if is_word(part) { part } else { REDACTED }).collect();
    if parts.contains(&REDACTED) {
        let path = parts.join("/");
        parsed.set_path(&path);
        *url = parsed.as_str().into();
    }
}

fn entries<'a>(table: &'a mut Value, key: &'a str) -> impl Iterator<Item = &'a mut Value> {
    let all = table.as_object_mut().into_iter().flatten();
    all.filter(move |(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}
