//! Writes a fitted scenario as TOML.

use indexmap::IndexMap;
use serde_json::Value;

use super::Slots;
use crate::{
    scenario::{Dist, Flaw, Quantiles},
    text::{printable, suggest},
};

/// A scenario whose values are already TOML.
#[derive(Default)]
pub struct Draft {
    /// What could not be inferred.
    pub gaps: Vec<String>,
    pub top: IndexMap<String, String>,
    pub load: IndexMap<String, String>,
    pub agents: IndexMap<String, IndexMap<String, String>>,
}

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

fn time(ms: f64) -> String {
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

pub fn times(mut samples_ms: Vec<f64>) -> String {
    samples_ms.sort_by(f64::total_cmp);
    let count = samples_ms.len();
    time_distribution(count as u64, samples_ms.iter().sum::<f64>() / count as f64, |share| {
        samples_ms[((share * count as f64) as usize).min(count - 1)]
    })
}

/// A constant, or a mix of a few values with the same mean.
pub fn counts(mut samples: Vec<u64>) -> String {
    const MOST_VALUES: usize = 5;
    samples.sort_unstable();
    let mut groups: Vec<&[u64]> = samples.chunk_by(u64::eq).collect();
    if groups.len() > MOST_VALUES {
        groups = samples.chunks(samples.len().div_ceil(MOST_VALUES)).collect();
    }
    let mean = |group: &[u64]| (group.iter().sum::<u64>() as f64 / group.len() as f64).round();
    match groups[..] {
        [only] => mean(only).to_string(),
        _ => format!(
            "{{ mix = [{}] }}",
            groups
                .iter()
                .map(|group| format!("{{ weight = {}, value = {} }}", group.len(), mean(group)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    }
}

impl Draft {
    pub fn finish(mut self, slots: &Slots) -> Result<(String, Vec<String>), Flaw> {
        for (name, count) in slots {
            if let Some(name) = name.as_ref().filter(|name| !self.agents.contains_key(*name)) {
                return Err(Flaw::new(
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
        if self.agents.values().all(|keys| !keys.contains_key("price")) {
            self.gaps.push("Prices are unknown. Add `price` to each agent to see costs.".to_owned());
        }
        let table = |keys: &IndexMap<String, String>| {
            keys.iter().map(|(name, value)| [&key(name), " = ", value, "\n"].concat()).collect::<String>()
        };
        let mut text = "# Fitted by `hopmeter fit`. What it could not infer:\n".to_owned();
        text.extend(self.gaps.iter().map(|gap| format!("#   - {}\n", printable(gap))));
        text.extend((!self.top.is_empty()).then(|| format!("\n{}", table(&self.top))));
        text.extend([format!("\n[load]\n{}", table(&self.load))]);
        text.extend(self.agents.iter().map(|(name, keys)| format!("\n[agents.{}]\n{}", key(name), table(keys))));
        Ok((text, self.gaps))
    }

    pub fn use_placeholder_load(&mut self) {
        self.load.extend([("users", "1"), ("requests", "1")].map(|(key, value)| (key.to_owned(), value.to_owned())));
        self.gaps
            .push("There is too little to show a rate, so [load] is a placeholder that sends one request.".to_owned());
    }
}
