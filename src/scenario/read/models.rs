//! Reads `[models]` and `[tools]`.

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    access::address,
    agents::{Names, read_price},
    dist::{self, Unit},
    field::{Field, Table},
    load::read_budget,
    policy::positive_rate,
    sizing::read_server,
};
use crate::{
    base::{
        limits,
        text::{shorten, suggest},
        units::{MINUTE, SECOND, picos, seconds},
    },
    import::quantity,
    scenario::{Faults, Model, ModelRule, RateLimit, Tool, Upstream},
};

/// The place of the model or tool that a field names.
pub fn find_named<'n>(field: &Field<'_>, kind: &str, known: impl Iterator<Item = &'n str> + Clone) -> Option<u32> {
    let name = field.text()?;
    let place = known.clone().position(|known| known == name);
    let place = place.or_else(|| known.clone().position(|known| known.eq_ignore_ascii_case(name)));
    place.map(|place| place as u32).or_else(|| {
        let name = shorten(name, 60);
        let hint = match known.clone().next() {
            Some(_) => suggest(&name, known.clone()),
            None => format!("add a table [{kind}s.{name}]"),
        };
        field.refuse(format!("there is no {kind} `{name}`"), hint)
    })
}

pub fn read_models(root: &Table<'_>, names: &Names) -> Vec<Model> {
    let entries = root.read("models", Field::entries).unwrap_or_default();
    entries.iter().filter_map(|(name, field)| Some(read_model(name, &field.table()?, names))).collect()
}

fn read_model(name: &str, table: &Table<'_>, names: &Names) -> Model {
    let tokens = |key| table.read(key, |field| dist::read(field, Unit::Count(limits::TOKENS)));
    let mut model = Model {
        name: name.to_owned(),
        pattern: table.read("match", Field::pattern),
        price: table.read("price", |field| Some(read_price(&field.table()?, true))),
        first_token: table.read("first_token", dist::time).unwrap_or_default(),
        token_time: table
            .read("tokens_per_s", |field| field.number(1e-3..=1e9))
            .map_or(0.0, |speed| SECOND as f64 / speed),
        server: table.read("server", |field| read_server(&field.table()?)),
        tokens_in: tokens("tokens_in"),
        tokens_out: tokens("tokens_out"),
        cached: table.read("cached", Field::share),
        cache_ttl: table.read("cache_ttl", Field::time).unwrap_or(5 * MINUTE),
        requests: None,
        tokens: None,
        rejects: false,
        faults: Faults::default(),
        budget: table.read("budget", read_budget).unwrap_or_default(),
        tool_rounds: table.read("tool_rounds", |field| field.whole(0..=1000)).unwrap_or(1),
        rules: table.each("rules", |field| read_rule(&field.table()?, names)),
        upstream: read_upstream(table),
    };
    if model.upstream.is_some() {
        table.forbid("rules", "a mock model, which has no `url`");
    }
    for field in
        ["first_token", "tokens_per_s"].into_iter().filter_map(|key| table.get(key)).filter(|_| table.has("server"))
    {
        field.complain("a `server` sets the model's times", "remove this, or the `server`");
    }
    if let Some(limits) = table.read("limits", Field::table) {
        let burst = limits.read("burst", Field::positive_time);
        let read_limit = |field: &Field<'_>| {
            let per_s = positive_rate(field)?;
            // A provider's limit for a minute may all be used at once.
            let period = field.json().as_str().and_then(|text| quantity::parse_rate_and_period(text).ok());
            Some(RateLimit {
                per_s,
                burst: per_s * seconds(burst.or(period.map(|(_, period)| period)).unwrap_or(SECOND)),
            })
        };
        [model.requests, model.tokens] = ["requests", "tokens"].map(|key| limits.read(key, read_limit));
        model.rejects =
            limits.read("on_limit", |field| field.choice(&[("wait", false), ("reject", true)])).unwrap_or(false);
    }
    model
}

fn read_upstream(table: &Table<'_>) -> Option<Upstream> {
    let ca = table.read("ca", Field::file);
    if !table.has("url") {
        table.forbid("ca", "`url`");
    }
    Some(Upstream { url: table.read("url", address)?, ca })
}

/// A table, or JSON in a string.
fn read_object(field: &Field<'_>) -> Option<serde_json::Map<String, Value>> {
    let value = field.json();
    match value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value) {
        Value::Object(entries) => Some(entries),
        _ => field.refuse("this is not a table", "write it as in { city = \"Lisbon\" }"),
    }
}

fn read_rule(table: &Table<'_>, names: &Names) -> Option<ModelRule> {
    let rule = ModelRule {
        agent: table.read("agent", |field| names.resolve(field.text()?, field)),
        text: table.read("text", Field::pattern),
        tool: table.read("tool", Field::string),
        arguments: table.read("arguments", read_object).unwrap_or_default(),
        reply: table.read("reply", read_reply),
    };
    if !table.has("tool") && !table.has("reply") && !table.has("arguments") {
        return table.field.refuse("the rule does nothing", "add `tool`, `arguments` or `reply`");
    }
    Some(rule)
}

/// Anything but text is sent as JSON.
fn read_reply(field: &Field<'_>) -> Option<String> {
    let value = field.json();
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

pub fn read_tools(root: &Table<'_>) -> IndexMap<String, Tool> {
    let entries = root.read("tools", Field::entries).unwrap_or_default();
    entries.iter().filter_map(|(name, field)| Some(((*name).to_owned(), read_tool(name, &field.table()?)))).collect()
}

fn read_tool(name: &str, table: &Table<'_>) -> Tool {
    let tool = Tool {
        name: name.to_owned(),
        is_served: true,
        work: table.read("work", dist::time).unwrap_or_default(),
        price: picos(table.read("usd", Field::usd).unwrap_or(0.0)),
        reply: table.read("reply", read_reply),
        description: table.read("description", Field::string),
        schema: table.read("schema", read_object).map(Value::Object),
        faults: Faults::default(),
        upstream: read_upstream(table),
    };
    if tool.upstream.is_some() {
        for key in ["reply", "description", "schema"] {
            table.forbid(key, "a mock tool, which has no `url`");
        }
    }
    tool
}
