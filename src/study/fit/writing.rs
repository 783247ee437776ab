//! Writes a fitted scenario as TOML.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::Value;

use super::Slots;
use crate::{
    base::{
        diagnostic::Diagnostic,
        limits,
        text::{printable, suggest},
        units::{YEAR, millis},
    },
    scenario::{Dist, Quantiles},
};

/// A scenario whose values are already TOML.
#[derive(Default)]
pub struct Draft {
    /// What could not be inferred.
    pub gaps: Vec<String>,
    pub top: Table,
    pub load: Table,
    pub models: IndexMap<String, Table>,
    pub tools: IndexMap<String, Table>,
    pub agents: IndexMap<String, Table>,
}

pub type Table = IndexMap<String, String>;

pub fn quoted(text: &str) -> String {
    // JSON's escapes are TOML's too, but for one control character that JSON leaves bare.
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn key(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        name.to_owned()
    } else {
        quoted(name)
    }
}

pub fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => format!(
            "{{ {} }}",
            entries
                .iter()
                .map(|(name, value)| format!("{} = {}", key(name), inline(value)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Value::String(text) => quoted(text),
        plain => plain.to_string(),
    }
}

/// Each step is the inside of its braces.
pub fn step_list(steps: &[String]) -> String {
    format!("[\n{}]", steps.iter().map(|step| ["  { ", step, " },\n"].concat()).collect::<String>())
}

/// Four significant digits.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

pub fn chance(share: f64) -> String {
    if share < 1.0 { format!(", chance = {}", rounded(share)) } else { String::new() }
}

/// `step` as often as it was taken. `taken` has a count for each task that took it, out of `tasks`.
pub fn repeated(step: &str, taken: Vec<u64>, tasks: usize) -> String {
    let sometimes = chance(taken.len() as f64 / tasks as f64);
    if taken.iter().all(|&count| count == 1) {
        format!("{step}{sometimes}")
    } else {
        format!("repeat = {}{sometimes}, steps = [{{ {step} }}]", counts(taken))
    }
}

/// With digits enough to give the same whole tokens back.
pub fn cached_share(cached: u64, input: u64) -> String {
    if cached == 0 || input == 0 {
        return String::new();
    }
    format!(", cached = {}", (cached.min(input) as f64 / input as f64 * 1e7).round() / 1e7)
}

fn time(ms: f64) -> String {
    // Rounding must not carry it past the longest time that a scenario can state.
    let ms = ms.min(0.999 * millis(YEAR));
    if ms >= 1000.0 { format!("\"{}s\"", rounded(ms / 1000.0)) } else { format!("\"{}ms\"", rounded(ms)) }
}

/// A constant, or as many percentiles as `count` samples can bear.
pub fn time_distribution(count: u64, mean_ms: f64, at: impl Fn(f64) -> f64) -> String {
    const POINTS: [(&str, f64); 9] = [
        ("p1", 0.01),
        ("p10", 0.1),
        ("p25", 0.25),
        ("p50", 0.5),
        ("p75", 0.75),
        ("p90", 0.9),
        ("p95", 0.95),
        ("p99", 0.99),
        ("p999", 0.999),
    ];
    let has_samples_beyond = |share: f64| count as f64 * share.min(1.0 - share) >= 2.0;
    let points: Vec<_> = POINTS
        .into_iter()
        .filter(|(_, share)| has_samples_beyond(*share))
        .map(|(name, share)| (name, share, at(share)))
        .collect();
    let (min, max) = (at(0.0), at(1.0));
    if points.len() < 3 || max - min <= 0.01 * max {
        return time(mean_ms);
    }
    // Queues are most sensitive to the mean, so the curve is scaled to have the measured one.
    let curve: Vec<_> = points.iter().map(|&(_, share, value)| (share, value)).collect();
    let scale = mean_ms / Dist::Quantiles(Quantiles::new(&curve, min, max).into()).mean().max(f64::MIN_POSITIVE);
    let all =
        [("min", min)].into_iter().chain(points.iter().map(|&(name, _, value)| (name, value))).chain([("max", max)]);
    format!(
        "{{ percentiles = {{ {} }} }}",
        all.map(|(name, value)| format!("{name} = {}", time(value * scale))).collect::<Vec<_>>().join(", ")
    )
}

/// A mix of two distributions if the samples fall in two groups, since percentiles would fill the gap between them.
pub fn times(mut samples_ms: Vec<f64>) -> String {
    const ENOUGH_SAMPLES: usize = 8;
    samples_ms.sort_by(f64::total_cmp);
    let count = samples_ms.len();
    let range = samples_ms[count - 1] - samples_ms[0];
    let has_spread = count >= ENOUGH_SAMPLES && range > 0.1 * samples_ms[count - 1];
    let is_gap = |&split: &usize| has_spread && samples_ms[split] - samples_ms[split - 1] > range / 2.0;
    let Some(split) = (1..count).find(is_gap) else { return sorted_times(&samples_ms) };
    let part = |group: &[f64]| format!("{{ weight = {}, value = {} }}", group.len(), sorted_times(group));
    format!("{{ mix = [{}, {}] }}", part(&samples_ms[..split]), part(&samples_ms[split..]))
}

fn sorted_times(samples_ms: &[f64]) -> String {
    let count = samples_ms.len();
    time_distribution(count as u64, samples_ms.iter().sum::<f64>() / count as f64, |share| {
        samples_ms[((share * count as f64) as usize).min(count - 1)]
    })
}

/// A constant, or a mix of a few values with the same mean.
pub fn counts(mut samples: Vec<u64>) -> String {
    const MOST_GROUPS: usize = 5;
    /// Rounding a mean below this could put it out by more than half a percent.
    const SMALL: u64 = 100;
    samples.sort_unstable();
    let mut groups: Vec<&[u64]> = samples.chunk_by(u64::eq).collect();
    if groups.len() > MOST_GROUPS {
        groups = samples.chunks(samples.len().div_ceil(MOST_GROUPS)).collect();
    }
    let mut weights: BTreeMap<u64, u64> = BTreeMap::new();
    for group in groups {
        let (sum, size) = (group.iter().sum::<u64>(), group.len() as u64);
        if sum / size < SMALL {
            *weights.entry(sum / size).or_default() += size - sum % size;
            *weights.entry(sum / size + 1).or_default() += sum % size;
        } else {
            *weights.entry(((sum + size / 2) / size).min(limits::TOKENS)).or_default() += size;
        }
    }
    weights.retain(|_, weight| *weight > 0);
    if let Some((only, _)) = weights.first_key_value().filter(|_| weights.len() == 1) {
        return only.to_string();
    }
    let parts: Vec<_> =
        weights.iter().map(|(value, weight)| format!("{{ weight = {weight}, value = {value} }}")).collect();
    format!("{{ mix = [{}] }}", parts.join(", "))
}

fn lines(table: &Table) -> String {
    table.iter().map(|(name, value)| [&key(name), " = ", value, "\n"].concat()).collect()
}

impl Draft {
    pub fn finish(mut self, slots: &Slots) -> Result<(String, Vec<String>), Diagnostic> {
        for (name, count) in slots {
            if let Some(name) = name.as_ref().filter(|name| !self.agents.contains_key(*name)) {
                return Err(Diagnostic::new(
                    format!("--slots: there is no agent `{name}`"),
                    suggest(name, self.agents.keys().map(String::as_str)),
                ));
            }
            let named = self.agents.iter_mut().filter(|(agent, _)| name.as_ref().is_none_or(|name| name == *agent));
            for (_, keys) in named {
                // The count is over all replicas. If they can't share it evenly, they become one.
                let replicas = keys
                    .get("replicas")
                    .and_then(|text| text.parse().ok())
                    .filter(|&replicas| count.is_multiple_of(replicas));
                keys.retain(|key, _| key != "replicas" || replicas.is_some());
                keys.insert_before(0, "slots".to_owned(), (count / replicas.unwrap_or(1)).to_string());
            }
        }
        if self.agents.values().any(|keys| !keys.contains_key("slots")) {
            self.gaps.push(
                "Slots and replicas can't be seen from outside, so nothing queues. Give them with --slots.".to_owned(),
            );
        }
        if self.agents.values().chain(self.models.values()).all(|keys| !keys.contains_key("price")) {
            let priced = if self.models.is_empty() { "agent" } else { "model" };
            self.gaps
                .push(format!("Prices are unknown, and so is cost: it shows as $0 until each {priced} has a `price`."));
        }
        let mut text = "# Fitted by `hopmeter fit`. What it could not infer:\n".to_owned();
        text.extend(self.gaps.iter().map(|gap| format!("#   - {}\n", printable(gap))));
        Ok((text + &self.toml(&self.load), self.gaps))
    }

    /// The scenario under a given load.
    pub fn toml(&self, load: &Table) -> String {
        let mut text = if self.top.is_empty() { String::new() } else { format!("\n{}", lines(&self.top)) };
        text += &format!("\n[load]\n{}", lines(load));
        for (name, keys) in &self.models {
            text += &format!("\n[models.{}]\n{}", key(name), lines(keys));
            if keys.is_empty() {
                text += "# price = { input = ?, output = ?, cached = ? }  # US dollars for a million tokens\n";
            }
        }
        for (kind, tables) in [("tools", &self.tools), ("agents", &self.agents)] {
            text.extend(tables.iter().map(|(name, keys)| format!("\n[{kind}.{}]\n{}", key(name), lines(keys))));
        }
        text
    }

    pub fn use_placeholder_load(&mut self) {
        self.load.extend([("users", "1"), ("requests", "1")].map(|(key, value)| (key.to_owned(), value.to_owned())));
        self.gaps
            .push("There is too little to show a rate, so [load] is a placeholder that sends one request.".to_owned());
    }
}
