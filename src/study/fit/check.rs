//! Simulates a fitted scenario, and sets its figures beside those of the traces.

use std::{fmt, ops::ControlFlow};

use super::{
    trace::Traces,
    writing::{Draft, Table},
};
use crate::{
    RunResult, Source,
    base::{
        text::{counted, duration_ms, number, percent},
        units::millis,
        usage::Usage,
    },
    report::table,
    sim::Simulation,
};

/// About how many steps are simulated, which takes a fraction of a second.
const STEPS: usize = 1_000_000;
const MOST_REQUESTS: usize = 50_000;

#[derive(Debug)]
pub struct Check {
    requests: u64,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    pub figure: &'static str,
    pub traced: f64,
    pub simulated: f64,
    show: fn(f64) -> String,
    /// The share by which the two may differ with no remark.
    tolerance: f64,
}

impl Row {
    pub fn is_off(&self) -> bool {
        (self.simulated - self.traced).abs() > self.tolerance * self.traced
    }
}

impl Check {
    /// The draft must have no slots yet, since the traces' times already hold their queueing.
    pub fn new(draft: &Draft, traces: &Traces) -> Option<Self> {
        let requests = traces.requests().count();
        let steps: usize = traces.tasks.iter().map(|task| 2 + task.activities.len()).sum();
        let result = simulate(draft, (STEPS * requests / steps).clamp(1, MOST_REQUESTS))?;
        let (traced, simulated) = (requests as f64, result.requests.offered as f64);
        let mut rows = Vec::new();
        let mut add_mean = |figure, of_traces: u64, of_result: u64, show| {
            let (traced, simulated) = (of_traces as f64 / traced, of_result as f64 / simulated);
            rows.push(Row { figure, traced, simulated, show, tolerance: 0.05 });
        };
        let mut latencies: Vec<_> =
            traces.requests().filter(|task| !task.failed).map(|task| task.end - task.start).collect();
        add_mean("Tasks", traces.tasks.len() as u64, result.tasks, number as fn(f64) -> String);
        let usage = traces.tasks.iter().fold(Usage::default(), |sum, task| sum + task.usage());
        if usage != Usage::default() {
            add_mean("Tokens in", usage.input, result.cost.bill.tokens_in.unwrap_or(0), number);
            if usage.cached > 0 {
                add_mean("Tokens cached", usage.cached, result.cost.tokens_cached, number);
            }
            add_mean("Tokens out", usage.output, result.cost.bill.tokens_out.unwrap_or(0), number);
        }
        add_mean("Completed", latencies.len() as u64, result.requests.outcomes.completed, percent);

        latencies.sort_unstable();
        let count = latencies.len();
        let at =
            |share: f64| latencies.get(((share * count as f64).ceil() as usize).saturating_sub(1)).copied().map(millis);
        let mean = (count > 0).then(|| latencies.iter().copied().map(millis).sum::<f64>() / count as f64);
        // A percentile is shown only with ten requests beyond it.
        for (figure, traced, simulated, tolerance) in [
            ("Latency, mean", mean, result.latency_ms.mean, 0.1),
            ("Latency, p50", at(0.5).filter(|_| count >= 20), result.latency_ms.p50, 0.2),
            ("Latency, p90", at(0.9).filter(|_| count >= 100), result.latency_ms.p90, 0.2),
            ("Latency, p99", at(0.99).filter(|_| count >= 1000), result.latency_ms.p99, 0.2),
        ] {
            if let Some((traced, simulated)) = traced.zip(simulated) {
                rows.push(Row { figure, traced, simulated, show: duration_ms, tolerance });
            }
        }
        Some(Self { requests: requests as u64, rows })
    }

    /// What the scenario's reader should know if it doesn't match the traces.
    pub fn warning(&self) -> Option<String> {
        let off = self.rows.iter().filter(|row| row.is_off());
        let off: Vec<_> = off
            .map(|row| {
                let figure = row.figure.to_lowercase().replace(',', "");
                format!("{figure} {} against {}", (row.show)(row.simulated), (row.show)(row.traced))
            })
            .collect();
        (!off.is_empty()).then(|| format!("This scenario differs from the traces: {}.", off.join("; ")))
    }
}

fn simulate(draft: &Draft, requests: usize) -> Option<RunResult> {
    /// Looks at the run, after which a scenario that recurses far more than its traces did is stopped.
    const MOST_LOOKS: u32 = 200;
    let load = [("target", draft.load["target"].clone()), ("rate", "1".to_owned()), ("requests", requests.to_string())];
    let load: Table = load.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let plan = Source::parse("fitted", &draft.toml(&load)).ok()?.compile().ok()?;
    let mut looks = 0;
    let result = Simulation::new(&plan).figures_only().run(|_| {
        looks += 1;
        if looks < MOST_LOOKS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    result.stopped.is_none().then_some(result)
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows.iter().map(|row| {
            let remark = if row.is_off() { "differs" } else { "" };
            vec![row.figure.to_owned(), (row.show)(row.traced), (row.show)(row.simulated), remark.to_owned()]
        });
        let traces = format!("Traces ({})", counted(self.requests, "request"));
        // The table is styled for standard output, which is not where this goes.
        let table = table(&["For a request", &traces, "Simulated", ""], rows);
        f.write_str(console::strip_ansi_codes(&table).trim_end())
    }
}
