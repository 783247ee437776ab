//! What a report says first, in any format: the verdict, the finding and the headline figures.

use super::{
    figures::{self, UNKNOWN, or_unknown, per_second, times},
    finding,
};
use crate::{
    base::text::{count, counted, duration_ms, percent},
    result::{Mode, RunResult, StudyKind, StudyResult},
};

const PARTIAL: &str = "Partial result";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Bad,
    Plain,
}

impl Tone {
    pub fn of(passed: bool) -> Self {
        if passed { Self::Good } else { Self::Bad }
    }
}

pub struct Overview {
    /// How it was run.
    pub facts: Vec<String>,
    pub tone: Tone,
    pub verdict: String,
    /// One sentence.
    pub finding: String,
    pub headlines: Vec<Headline>,
    pub notes: Vec<String>,
}

pub struct Headline {
    /// The result key that it shows.
    pub key: &'static str,
    pub figure: String,
    pub context: String,
}

pub fn mode(mode: Mode) -> &'static str {
    if mode == Mode::Sim { "simulated" } else { "live" }
}

/// How long a run was, and of what.
pub fn facts(result: &RunResult) -> Vec<String> {
    let agents = |real| result.agents.values().filter(move |agent| agent.real == real);
    let mocks = agents(false)
        .map(|agent| u64::from(agent.compute.map_or(agent.replicas, |compute| compute.peak_replicas)))
        .sum();
    let sizes =
        [(mocks, "mock agent"), (agents(true).count() as u64, "real agent"), (result.requests.offered, "request")];
    let mut facts = vec![format!("{} {}", duration_ms(result.elapsed_s * 1e3), mode(result.mode))];
    facts.extend(sizes.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| counted(number, noun)));
    facts.extend(merged_from(result));
    facts.push(format!("seed {}", result.seed));
    facts
}

/// Such as `merged from 4 shards and 1 part`.
fn merged_from(result: &RunResult) -> Option<String> {
    let merged = result.merged.as_ref()?;
    let shards = u64::from(merged.shards).saturating_sub(merged.missing_shards.len() as u64);
    let some = [(shards, "shard"), (merged.parts as u64, "part")].into_iter().filter(|(number, _)| *number > 0);
    Some(format!("merged from {}", some.map(|(number, noun)| counted(number, noun)).collect::<Vec<_>>().join(" and ")))
}

/// Why the figures may not be what they seem.
pub fn caveats(result: &RunResult) -> Vec<String> {
    let stopped = result.stopped.iter().map(|stop| format!("Stopped: {} The result is partial.", stop.message));
    stopped.chain(result.notes.iter().cloned()).collect()
}

impl Overview {
    pub fn of_run(result: &RunResult) -> Self {
        let total = result.thresholds.len() as u64;
        let failed = result.thresholds.iter().filter(|verdict| !verdict.passed).count() as u64;
        let (tone, verdict) = match (failed, total) {
            _ if result.partial => (Tone::Bad, PARTIAL.to_owned()),
            (1.., _) => (Tone::Bad, format!("{failed} of {} failed", counted(total, "threshold"))),
            _ if result.stopped.is_some() => (Tone::Bad, "Stopped early".to_owned()),
            (_, 0) => (Tone::Plain, "No thresholds set".to_owned()),
            _ => (Tone::Good, format!("{} passed", counted(total, "threshold"))),
        };
        let (finding, headlines) = (finding::of_run(result), headlines(result));
        Self { facts: facts(result), tone, verdict, finding, headlines, notes: caveats(result) }
    }

    pub fn of_study(study: &StudyResult) -> Self {
        let total = study.variants.len() as u64;
        let passed = study.variants.iter().filter(|variant| variant.passed).count() as u64;
        let (tone, verdict) = match study.study {
            StudyKind::Capacity => match study.capacity_per_s {
                Some(rate) => (Tone::Good, format!("Capacity {}", per_second(Some(rate)))),
                None if passed > 0 || study.variants.iter().any(|variant| variant.undecided) => {
                    (Tone::Plain, "Capacity not found".to_owned())
                }
                None => (Tone::Bad, "No rate passed".to_owned()),
            },
            StudyKind::Sweep if study.partial => (Tone::Bad, PARTIAL.to_owned()),
            StudyKind::Sweep if study.thresholds.is_empty() => (Tone::Plain, "No thresholds set".to_owned()),
            StudyKind::Sweep => (Tone::of(passed > 0), format!("{passed} of {} passed", counted(total, "variant"))),
        };
        let facts = vec![
            mode(study.mode).to_owned(),
            counted(total, "variant"),
            format!("{} of each", counted(study.repeats.into(), "run")),
            format!("seed {}", study.seed),
        ];
        let finding = finding::of_study(study);
        Self { facts, tone, verdict, finding, headlines: Vec::new(), notes: study.notes.clone() }
    }
}

fn headlines(result: &RunResult) -> Vec<Headline> {
    let (cost, bill, multipliers) = (&result.cost, &result.cost.bill, &result.multipliers);
    let latency = match result.latency_ms.p50.zip(result.latency_ms.max) {
        _ if result.unstable => "still growing when the run ended".to_owned(),
        Some((p50, max)) => format!("p50 {} · max {}", duration_ms(p50), duration_ms(max)),
        None => "no request completed".to_owned(),
    };
    let waste = match cost.wasted_usd.zip(bill.usd) {
        Some((_, 0.0)) => "nothing was spent".to_owned(),
        Some(_) if cost.wasted_partial => "some of the unattributed cost may be waste too".to_owned(),
        Some((wasted, total)) => format!("{} of the bill", percent(wasted / total)),
        None => format!("the bill is {UNKNOWN}"),
    };
    let of_waste = crate::result::Bill { usd_partial: bill.usd_partial || cost.wasted_partial, ..*bill };
    let completed =
        format!("{} of {} completed", count(result.requests.outcomes.completed), count(result.requests.offered));
    let rows = [
        ("success_rate", or_unknown(result.success_rate, percent), completed),
        (
            "throughput_per_s",
            per_second(result.throughput_per_s),
            format!("{} in flight at the end", count(result.backlog)),
        ),
        ("latency_ms.p99", or_unknown(result.latency_ms.p99, duration_ms), latency),
        (
            "cost.usd_per_completed",
            figures::usd(cost.usd_per_completed, bill),
            format!("total {}", figures::usd(bill.usd, bill)),
        ),
        ("multipliers.calls", times(multipliers.calls, false), format!("{} in all", counted(result.tasks, "task"))),
        (
            "multipliers.cost",
            times(multipliers.cost, bill.usd_partial),
            format!("tokens {}", times(multipliers.tokens, bill.tokens_partial)),
        ),
        ("multipliers.latency", times(multipliers.latency, false), "over the first agent alone".to_owned()),
        ("cost.wasted_usd", figures::usd(cost.wasted_usd, &of_waste), waste),
    ];
    rows.into_iter().map(|(key, figure, context)| Headline { key, figure, context }).collect()
}
