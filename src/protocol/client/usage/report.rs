//! Finds a report of usage in one piece of metadata.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::{
    a2a::{Kind, Struct, Value, value_from_json},
    base::usage::{Usage, token_count},
    scenario::UsageKey,
};

const RUNNING_TOTAL_KEY: &str = "kagent_usage_total";
const ADK_KEY: &str = "adk_usage_metadata";
const KAGENT_KEY: &str = "kagent_usage_metadata";
const KEYS: [&str; 11] = [
    ADK_KEY,
    KAGENT_KEY,
    "usage",
    "usage_metadata",
    "usageMetadata",
    "usage_details",
    "token_usage",
    "tokenUsage",
    "tokens",
    "execution.usage",
    "response_metadata.token_usage",
];
/// On a partial event, usage is a preview of what a later one reports.
const PARTIAL_FLAGS: [&str; 3] = ["kagent_adk_partial", "kagent_partial", "adk_partial"];
const AUTHOR_KEYS: [&str; 2] = ["adk_author", "kagent_author"];
const EVENT_KEYS: [&str; 2] = ["adk_event_id", "kagent_event_id"];
const CUSTOM_KEYS: [&str; 2] = ["adk_custom_metadata", "kagent_custom_metadata"];

#[derive(Clone, Copy)]
pub struct Report {
    pub usage: Usage,
    pub style: Style,
    /// A hash of the name of the agent within ADK that made the call. ADK alone writes one.
    pub author: Option<u64>,
    /// A hash of ADK's id of the event, which all pieces of one model call share.
    pub event: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The task's total so far.
    RunningTotal,
    /// One model call, of which a task's metadata keeps only the last.
    Adk,
    /// The same, and the status that ends the turn repeats the last.
    Kagent,
    Other,
}

impl Report {
    pub fn find(metadata: Option<&Struct>, key: Option<&UsageKey>) -> Option<Self> {
        let metadata = metadata?;
        let get = |key: &str| metadata.fields.get(key)?.kind.as_ref();
        let is_partial = PARTIAL_FLAGS.iter().any(|flag| get(flag).is_some_and(is_true));
        if is_partial || CUSTOM_KEYS.iter().any(|key| get(key).is_some_and(is_relayed)) {
            return None;
        }
        let (usage, style) = match key {
            Some(key) if key.running_total => (at_users_key(metadata, key)?, Style::RunningTotal),
            Some(key) => (at_users_key(metadata, key)?, style_of(&key.input)),
            None => at_usual_key(metadata)?,
        };
        let name_at = |keys: [&str; 2]| {
            keys.iter().find_map(|key| match get(key)? {
                Kind::StringValue(name) => Some(FxBuildHasher.hash_one(name)),
                _ => None,
            })
        };
        Some(Self { usage, style, author: name_at(AUTHOR_KEYS), event: name_at(EVENT_KEYS) })
    }
}

fn is_true(flag: &Kind) -> bool {
    match flag {
        Kind::BoolValue(flag) => *flag,
        Kind::StringValue(text) => text.eq_ignore_ascii_case("true"),
        _ => false,
    }
}

/// ADK passes a remote sub-agent's events on with their usage, which is the sub-agent's to report.
fn is_relayed(custom_metadata: &Kind) -> bool {
    match custom_metadata {
        Kind::StructValue(custom) => custom.fields.keys().any(|key| key.starts_with("a2a:")),
        Kind::StringValue(text) => text.contains("a2a:"),
        _ => false,
    }
}

fn style_of(key: &str) -> Style {
    match key {
        RUNNING_TOTAL_KEY => Style::RunningTotal,
        ADK_KEY => Style::Adk,
        KAGENT_KEY => Style::Kagent,
        _ => Style::Other,
    }
}

fn at_usual_key(metadata: &Struct) -> Option<(Usage, Style)> {
    for key in std::iter::once(RUNNING_TOTAL_KEY).chain(KEYS) {
        if let Some(usage) = at_path(metadata, key).and_then(usage_in) {
            return Some((usage, style_of(key)));
        }
    }
    // Loose among other metadata, a name such as `total` may count anything.
    let loose = metadata.fields.iter().filter(|(name, _)| name.contains("oken"));
    Some((Usage::read(loose.filter_map(|(name, value)| Some((name, number(value)?))))?, Style::Other))
}

fn at_users_key(metadata: &Struct, key: &UsageKey) -> Option<Usage> {
    let Some(output) = &key.output else { return usage_in(at_path(metadata, &key.input)?) };
    let paths = [
        ("input_tokens", Some(&key.input)),
        ("output_tokens", Some(output)),
        ("cached_tokens", key.cached.as_ref()),
        ("cache_write_tokens", key.cache_write.as_ref()),
    ];
    Usage::read(paths.into_iter().filter_map(|(name, path)| Some((name, number(at_path(metadata, path?)?)?))))
}

fn number(value: &Value) -> Option<f64> {
    match value.kind.as_ref()? {
        Kind::NumberValue(number) => Some(*number),
        Kind::StringValue(text) => text.trim().parse().ok(),
        _ => None,
    }
}

fn usage_in(value: &Value) -> Option<Usage> {
    let counts = match value.kind.as_ref()? {
        Kind::StructValue(counts) => counts,
        Kind::StringValue(json) if json.starts_with('{') => {
            return usage_in(&value_from_json(&serde_json::from_str(json).ok()?));
        }
        _ => return token_count(number(value)?).map(Usage::total),
    };
    let mut named = Vec::new();
    for (name, value) in &counts.fields {
        if let Some(Kind::StructValue(details)) = &value.kind {
            for (detail, value) in &details.fields {
                named.extend(number(value).map(|count| (format!("{name}.{detail}"), count)));
            }
        }
        named.extend(number(value).map(|count| (name.clone(), count)));
    }
    Usage::read(named)
}

/// A key may itself hold dots, as `gen_ai.usage.input_tokens` and extension addresses do.
fn at_path<'a>(fields: &'a Struct, path: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| match fields.fields.get(&path[..dot])?.kind.as_ref()? {
        Kind::StructValue(inner) => at_path(inner, &path[dot + 1..]),
        _ => None,
    };
    fields.fields.get(path).or_else(|| path.match_indices('.').find_map(nested))
}
