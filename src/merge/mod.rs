//! Makes one result of those of a run's processes, or of a sweep's shards.
//!
//! What doesn't belong together is refused. What is missing is named, and makes the result partial.

mod found;
mod runs;
mod sweeps;

use std::collections::BTreeMap;

pub use found::results_in;
pub use runs::merge_runs;
use serde_json::Value;
pub use sweeps::merge_sweeps;

use crate::{
    Plan,
    base::{
        diagnostic::Diagnostic,
        shard::Shard,
        text::{count, shorten},
    },
    report::compare::differing_settings,
};

const LISTED: usize = 20;

/// A result, with where it was read from.
pub struct Named<T> {
    pub name: String,
    pub result: T,
}

fn not_a_piece(name: &str) -> Diagnostic {
    Diagnostic::new(
        format!("{name} is not the result of a shard or a part, so it lacks the exact totals that merge adds"),
        "give results that were made with --shard, --fleet or --part; to hold two runs against each other, use compare",
    )
}

/// Each is a name, a fingerprint and a scenario.
fn check_same_scenario<'a>(mut all: impl Iterator<Item = (&'a str, &'a str, &'a Value)>) -> Result<(), Diagnostic> {
    let Some(first) = all.next() else { return Ok(()) };
    let Some(other) = all.find(|other| other.1 != first.1) else { return Ok(()) };
    let settings = [first.2, other.2].map(Plan::settings);
    let shown = |value: Option<String>| shorten(value.as_deref().unwrap_or("not set"), 60);
    let difference = differing_settings([&settings[0], &settings[1]]).pop_first().map_or_else(
        || "their data files, their other flags or their versions of hopmeter differ".to_owned(),
        |(key, [a, b])| format!("`{key}` is {} in one and {} in the other", shown(a), shown(b)),
    );
    Err(Diagnostic::new(
        format!("{} and {} are from different scenarios: {difference}", first.0, other.0),
        "merge the results of one run",
    ))
}

/// The indexes of the shards that are missing from these, of `count` if none is there.
fn missing_shards<'a>(shards: impl Iterator<Item = (&'a str, Shard)>, mut count: u32) -> Result<Vec<u32>, Diagnostic> {
    let mut seen = BTreeMap::new();
    for (name, shard) in shards {
        if let Some(other) = seen.values().next().filter(|_| shard.count() != count) {
            return Err(Diagnostic::new(
                format!("{name} is one of {} shards, and {other} one of {count}", shard.count()),
                "merge the results of one run",
            ));
        }
        count = shard.count();
        if let Some(other) = seen.insert(shard.index(), name) {
            return Err(Diagnostic::new(
                format!("shard {shard} is there twice: in {other} and in {name}"),
                "give it once",
            ));
        }
    }
    Ok((0..count).filter(|index| !seen.contains_key(index)).collect())
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let hidden = items.len().saturating_sub(LISTED);
    let shown = items.take(LISTED).collect::<Vec<_>>().join(", ");
    if hidden > 0 { format!("{shown} and {} more", count(hidden as u64)) } else { shown }
}

/// Such as `Shard 2/4 is missing.`
fn say_missing(shards: &[u32], count: u32) -> Option<String> {
    let names = listed(shards.iter().map(|index| format!("{index}/{count}")));
    match shards {
        [] => None,
        [_] => Some(format!("Shard {names} is missing.")),
        _ => Some(format!("Shards {names} are missing.")),
    }
}
