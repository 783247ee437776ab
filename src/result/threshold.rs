//! Pass-or-fail limits on any number in a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentRow, ChannelRow, DepthRow, Generator, ModelRow, ProcessRow, RunResult, ToolRow};
use crate::{
    base::text::suggest,
    record::{Checks, LineageCount, Percentiles, Streaming},
};
use crate::{base::units::millis, import::quantity::parse_time};

const COMPARISONS: [(&str, Compare); 7] = [
    ("<=", f64::le),
    (">=", f64::ge),
    ("==", f64::eq),
    ("!=", f64::ne),
    ("<", f64::lt),
    (">", f64::gt),
    ("=", f64::eq),
];

/// Such as `latency_ms.p99 < 2000`.
#[derive(Clone, Debug)]
pub struct Threshold {
    text: String,
    key: String,
    comparison: usize,
    limit: f64,
}

/// The rows that a result can have.
#[derive(Default)]
pub struct RowNames<'a> {
    pub agents: Vec<&'a str>,
    pub models: Vec<&'a str>,
    pub tools: Vec<&'a str>,
    /// A real server's tools have names of their own.
    pub has_tapped_tools: bool,
}

#[derive(Debug)]
pub struct ThresholdError {
    pub what: String,
    pub hint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub threshold: String,
    /// `None` when there were no samples, which fails.
    pub value: Option<f64>,
    pub passed: bool,
    /// The value is only a lower bound, so it can't prove an upper limit.
    pub partial: bool,
    /// The result lacks a shard or a part, so nothing passes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

type Compare = fn(&f64, &f64) -> bool;

fn error(what: impl Into<String>, hint: impl Into<String>) -> ThresholdError {
    ThresholdError { what: what.into(), hint: hint.into() }
}

/// The value at a dotted key. List items are numbered from 0.
pub fn lookup<'a>(result: &'a Value, key: &str) -> Option<&'a Value> {
    // A model's name may hold dots.
    let ends = key.match_indices('.').map(|(end, _)| end).chain([key.len()]);
    ends.into_iter().find_map(|end| {
        let inner = result.get(&key[..end]).or_else(|| result.get(key[..end].parse::<usize>().ok()?))?;
        key.get(end + 1..).map_or(Some(inner), |rest| lookup(inner, rest))
    })
}

impl Threshold {
    /// The key must be one that a result with these rows can have.
    pub fn parse(text: &str, rows: &RowNames<'_>) -> Result<Self, ThresholdError> {
        let plain = text.replace('≤', "<=").replace('≥', ">=");
        let split =
            COMPARISONS.iter().enumerate().find_map(|(index, (sign, _))| Some((index, plain.split_once(sign)?)));
        let Some((comparison, (key, limit))) = split else {
            return Err(error("there is no comparison", "write it as in \"latency_ms.p99 < 2000\""));
        };
        let key = canonical_key(key.trim(), rows)?;
        let limit = parse_limit(limit.trim(), &key).ok_or_else(|| {
            error(
                format!("`{}` is not a limit for `{key}`", limit.trim()),
                "use a number; a key in _ms also takes a time such as 2s",
            )
        })?;
        Ok(Self { text: text.trim().to_owned(), key, comparison, limit })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn holds(&self, value: f64) -> bool {
        COMPARISONS[self.comparison].1(&value, &self.limit)
    }

    pub fn is_upper_limit(&self) -> bool {
        COMPARISONS[self.comparison].0.starts_with('<')
    }

    /// `result` is a [`RunResult`] as JSON.
    pub fn judge(&self, result: &Value) -> Verdict {
        let value =
            lookup(result, &self.key).and_then(|value| value.as_f64().or_else(|| value.as_bool().map(f64::from)));
        let (parent, name) = self.key.rsplit_once('.').unwrap_or_default();
        let parent = if parent == "multipliers" { "cost" } else { parent };
        let flag = if name.contains("usd") || name == "cost" {
            "usd_partial"
        } else if name.starts_with("tokens") {
            "tokens_partial"
        } else {
            ""
        };
        let is_set = |flag: &str| lookup(result, &format!("{parent}.{flag}")) == Some(&Value::Bool(true));
        let partial = value.is_some() && (is_set(flag) || name == "wasted_usd" && is_set("wasted_partial"));
        let sign = COMPARISONS[self.comparison].0;
        let incomplete = result["partial"] == true;
        let passed = value.is_some_and(|value| self.holds(value)) && (!partial || sign.starts_with('>')) && !incomplete;
        Verdict { threshold: self.text.clone(), value, passed, partial, incomplete }
    }
}

impl std::fmt::Display for Threshold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl RunResult {
    pub fn judge(&mut self, thresholds: &[Threshold]) {
        if !thresholds.is_empty() {
            let json = serde_json::to_value(&*self).expect("a result has only string keys");
            self.thresholds = thresholds.iter().map(|threshold| threshold.judge(&json)).collect();
        }
    }
}

fn parse_limit(text: &str, key: &str) -> Option<f64> {
    let time = || parse_time(text).ok().filter(|_| key.contains("_ms")).map(millis);
    let time =
        || time().or_else(|| parse_time(text).ok().filter(|_| key == "recovery_s").map(crate::base::units::seconds));
    let limit = match (text.strip_suffix('%'), text.parse::<bool>()) {
        (Some(percent), _) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
        (_, Ok(flag)) => Some(f64::from(flag)),
        _ => text.trim_start_matches('$').trim_end_matches("/s").parse().ok().or_else(time),
    };
    limit.filter(|limit: &f64| limit.is_finite())
}

/// A model's or a tool's name stays whole, dots and all.
fn parts_of<'k>(key: &'k str, rows: &RowNames<'_>) -> Vec<&'k str> {
    let split = |key: &'k str| key.split(['.', '[', ']']).filter(|part| !part.is_empty());
    let (table, rest) = key.split_once('.').unwrap_or((key, ""));
    let starts_rest = |name: &&&str| rest.strip_prefix(**name).is_some_and(|after| after.starts_with('.'));
    match rows.models.iter().chain(&rows.tools).filter(starts_rest).map(|name| name.len()).max() {
        Some(length) => [table, &rest[..length]].into_iter().chain(split(&rest[length..])).collect(),
        None => split(key).collect(),
    }
}

/// Checks a key against the shape of a result, and gives it in the result's own spelling.
fn canonical_key(key: &str, rows: &RowNames<'_>) -> Result<String, ThresholdError> {
    const ANY: &str = "*";
    fn any<T: Default>() -> indexmap::IndexMap<String, T> {
        [(ANY.to_owned(), T::default())].into()
    }
    let (overhead_ms, process) = (Some(Percentiles::default()), Some(ProcessRow::default()));
    let compute = Some(super::Compute::default());
    let agent = AgentRow { overhead_ms, process, compute, ..AgentRow::default() };
    let shape = RunResult {
        depths: vec![DepthRow::default()],
        agents: [(ANY.to_owned(), agent)].into(),
        models: [(ANY.to_owned(), ModelRow { compute, ..ModelRow::default() })].into(),
        worst: Some(super::Worst::default()),
        tools: any::<ToolRow>(),
        channels: any::<ChannelRow>(),
        lineage: any::<LineageCount>(),
        streaming: Some(Streaming::default()),
        checks: Some(Checks::default()),
        generator: Some(Generator::default()),
        ..RunResult::default()
    };
    let shape = serde_json::to_value(shape).expect("a result has only string keys");
    let (mut value, mut path) = (&shape, Vec::new());
    for part in parts_of(&key.replace("p99.9", "p999").replace('"', ""), rows) {
        let unknown = |hint| error(format!("the result has no key `{key}`"), hint);
        let names: Vec<&str> = match (value, path.first().map(String::as_str)) {
            (Value::Array(rows), _) if !rows.is_empty() => {
                part.parse::<usize>()
                    .map_err(|_| unknown("number the rows from 0, as in depths.0.tasks".to_owned()))?;
                path.push(part.to_owned());
                value = &rows[0];
                continue;
            }
            (Value::Object(_), Some("tools")) if path.len() == 1 && rows.has_tapped_tools => vec![part],
            (Value::Object(_), Some("tools")) if path.len() == 1 => rows.tools.clone(),
            (Value::Object(_), Some("models")) if path.len() == 1 => rows.models.clone(),
            (Value::Object(_), Some("agents" | "lineage")) if path.len() == 1 => rows.agents.clone(),
            (Value::Object(_), Some("channels")) if path.len() == 1 => vec!["blocking", "stream", "poll", "push"],
            (Value::Object(keys), _) => keys.keys().map(String::as_str).collect(),
            _ => return Err(unknown(format!("`{}` has no keys below it", path.join(".")))),
        };
        let name = names
            .iter()
            .find(|name| **name == part)
            .or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(part)));
        let name = name.ok_or_else(|| unknown(suggest(part, names.iter().copied())))?;
        value = value.get(ANY).unwrap_or(&value[name]);
        path.push((*name).to_owned());
    }
    let is_number =
        matches!(value, Value::Null | Value::Number(_) | Value::Bool(_)) && !["stopped", "scenario"].contains(&key);
    let example = value
        .as_object()
        .and_then(|keys| keys.keys().next_back())
        .map_or("latency_ms.p99".to_owned(), |last| format!("{key}.{last}"));
    if is_number {
        Ok(path.join("."))
    } else {
        Err(error(format!("`{key}` is not a number"), format!("name one figure, such as {example}")))
    }
}
