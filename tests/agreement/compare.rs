//! Runs a scenario on sockets, and sets its result beside the simulated one.

use std::{collections::BTreeMap, process::Command};

use hopmeter::RunResult;
use serde_json::Value;

use crate::support::binary::{BINARY, Ran, folder_with};

/// `HOPMETER_BINARY` names another build, such as the release. Nothing may leak.
pub fn live(scenario: &str, threads: usize) -> RunResult {
    let folder = folder_with(&[("s.toml", scenario)]);
    let mut command = Command::new(std::env::var("HOPMETER_BINARY").unwrap_or(BINARY.to_owned()));
    command.current_dir(folder.path()).env("HOPMETER_AUDIT", "1");
    let ran: Ran = command
        .args(["run", "s.toml", "--json", "--sample", "1", "--threads", &threads.to_string()])
        .output()
        .unwrap()
        .into();
    let result: RunResult = serde_json::from_value(ran.json()).unwrap();
    assert!(
        result.notes.iter().any(|note| note == "Audit of what is still held: []"),
        "{:?}\n{scenario}",
        result.notes
    );
    result
}

const BY_THE_CLOCK: [&str; 5] = ["_ms", "utilization", "deviation", "per_month", "mean_replicas"];

/// Every count and amount of money in a result, by its dotted key.
fn counts(result: &RunResult) -> BTreeMap<String, Option<f64>> {
    let json = serde_json::to_value(result).unwrap();
    let roots =
        ["requests", "chunks", "interrupts", "tasks", "attempts", "cost", "depths", "agents", "tools", "channels"];
    let mut open: Vec<_> = roots.iter().map(|key| ((*key).to_owned(), &json[key])).collect();
    let mut found = BTreeMap::new();
    while let Some((key, value)) = open.pop() {
        match value {
            _ if BY_THE_CLOCK.iter().any(|end| key.ends_with(end)) => {}
            Value::Object(members) => open.extend(members.iter().map(|(name, value)| (format!("{key}.{name}"), value))),
            Value::Array(rows) => {
                open.extend(rows.iter().enumerate().map(|(row, value)| (format!("{key}.{row}"), value)))
            }
            _ => _ = found.insert(key, value.as_f64().or(value.as_bool().map(f64::from))),
        }
    }
    found
}

/// `race` is how far counts may differ. Keys that start with one of `timed` are left out.
pub fn count_differences(simulated: &RunResult, live: &RunResult, race: f64, timed: &[&str]) -> Vec<String> {
    let (wanted, measured) = (counts(simulated), counts(live));
    let differs = |key: &&String| match (wanted.get(*key), measured.get(*key)) {
        (Some(Some(wanted)), Some(Some(measured))) => (wanted - measured).abs() > race * wanted,
        (wanted, measured) => wanted != measured,
    };
    let keys = wanted.keys().chain(measured.keys().filter(|key| !wanted.contains_key(*key)));
    let keys = keys.filter(|key| !timed.iter().any(|start| key.starts_with(start))).filter(differs);
    keys.map(|key| format!("{key}: {:?} simulated, {:?} live", wanted.get(key), measured.get(key))).collect()
}

pub fn latency_differences(simulated: &RunResult, live: &RunResult) -> Vec<String> {
    // Each poll, answer or retry is another round trip, and so counts as a hop.
    let trips = simulated.channels.values().map(|channel| channel.requests).sum::<u64>() as f64
        / simulated.requests.offered as f64;
    let latencies = |result: &RunResult| {
        [result.latency_ms, result.latency_all_ms, result.latency_active_ms, result.first_chunk_ms]
            .map(|one| [one.p50, one.p99])
            .concat()
    };
    let mut found = Vec::new();
    for (wanted, measured) in latencies(simulated).into_iter().zip(latencies(live)) {
        let agrees = wanted.zip(measured).map_or(wanted == measured, |(wanted, measured)| {
            (measured - wanted).abs() <= wanted * 0.03 + 0.3 * trips.ceil()
        });
        found.extend((!agrees).then(|| format!("latency {wanted:?} against {measured:?}")));
    }
    found
}
