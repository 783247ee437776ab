//! Finds the highest steady rate that meets a scenario's thresholds.

use std::ops::ControlFlow;

use serde_json::{Value, json};

use super::repeats::{Effort, Reading, variant};
use crate::{
    Fleet, Options, Plan, Problems, Source,
    metrics::{FORMAT, Mode, StopCause, StudyKind, StudyResult, Threshold, Variant},
    scenario::{Analysis, Budget, Flaw, Shape},
    text::{counted, number},
    units::{Nanos, SECOND, picos, seconds},
};

const KEY: &str = "load.rate";
const THROUGHPUT: &str = "throughput_per_s";
const FLAG: &str = "capacity";

/// The search's own load replaces the pace and length of the scenario's, and success must be high unless
/// a threshold already speaks of it.
fn prepare(source: &Source) -> Result<(Source, Plan, Option<f64>), Problems> {
    let mut source = source.clone();
    let written = source.compile_with_load()?;
    if written.thresholds.iter().all(|threshold| threshold.key() != "success_rate") {
        source.append(FLAG, &["thresholds"], &json!("success_rate >= 0.99"))?;
    }
    let load = written.load.as_ref();
    let is_conversation = source.get(&["load", "turns"]).is_some();
    for key in ["users", "stages", "trace", "speed", "requests", "warmup"]
        .into_iter()
        .chain((!is_conversation).then_some("think"))
    {
        source.remove(&["load"], key);
    }
    let plan = at_rate(&source, 1.0, 1.0).map_err(|problems| match load.map(|load| &load.shape) {
        Some(Shape::Trace(..)) => Problems::one(
            FLAG,
            "",
            Flaw::new(
                "the search replaces the load's `trace` with a steady rate, so steps can't take their tokens from it",
                "give `tokens_in` and `tokens_out` a number or a distribution",
            ),
        ),
        _ => problems,
    })?;
    Ok((source, plan, load.and_then(crate::scenario::Load::peak_rate)))
}

/// The first fifth is warm-up. Trials differ in length, so only the faults that last throughout stay.
fn at_rate(source: &Source, rate: f64, length_s: f64) -> Result<Plan, Problems> {
    let mut source = source.clone();
    for (key, value) in [
        ("rate", json!(rate)),
        ("duration", json!(format!("{length_s}s"))),
        ("warmup", json!(format!("{}s", length_s / 5.0))),
    ] {
        source.set_json(FLAG, &["load", key], &value)?;
    }
    let mut plan = source.compile()?;
    plan.agents
        .iter_mut()
        .for_each(|agent| agent.faults.retain(|fault| fault.from == 0 && fault.to >= crate::units::YEAR));
    Ok(plan)
}

/// Doubles or halves the rate until the answer changes, and then bisects.
struct Search<'a> {
    precision: f64,
    thresholds: &'a [Threshold],
    trials: Vec<(f64, Variant, Vec<Reading>)>,
}

impl Search<'_> {
    /// A floor under the throughput is missed by too low a rate, so it doesn't steer the search.
    fn is_borne(&self, variant: &Variant) -> bool {
        let is_floor = |text: &String| {
            self.thresholds
                .iter()
                .any(|one| one.key() == THROUGHPUT && !one.is_upper_limit() && one.to_string() == *text)
        };
        !variant.unstable && variant.failed.iter().all(is_floor)
    }

    fn highest_borne(&self) -> Option<&(f64, Variant, Vec<Reading>)> {
        self.trials.iter().filter(|(_, variant, _)| self.is_borne(variant)).max_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn best(&self) -> Option<f64> {
        self.highest_borne().map(|(rate, ..)| *rate)
    }

    fn first_failure(&self) -> Option<&(f64, Variant, Vec<Reading>)> {
        self.trials.iter().filter(|(_, variant, _)| !self.is_borne(variant)).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn next(&self, start: f64) -> Option<f64> {
        const MOST_HALVINGS: usize = 10;
        let rate = match (self.best(), self.first_failure().map(|(rate, ..)| *rate)) {
            (None, None) => start,
            (Some(good), None) => good * 2.0,
            (None, Some(bad)) => Some(bad / 2.0).filter(|_| self.trials.len() <= MOST_HALVINGS)?,
            (Some(good), Some(bad)) => Some((good * bad).sqrt()).filter(|_| bad / good > 1.0 + self.precision)?,
        };
        format!("{rate:.3e}").parse().ok()
    }

    fn add(&mut self, rate: f64, readings: Vec<Reading>) {
        self.trials.push((
            rate,
            variant([(KEY.to_owned(), Value::from(rate))].into(), &readings, self.thresholds),
            readings,
        ));
        // A short trial can't see a slight overload. An overloaded one that kept up its throughput shows the most
        // that can be served, and any rate above that is unstable too.
        let mean = |variant: &Variant, key: &str| variant.metrics[key].map_or(0.0, |found| found.mean);
        let most = self.trials.iter().map(|(_, variant, _)| mean(variant, THROUGHPUT)).fold(0.0, f64::max);
        if self.trials.iter().any(|(_, variant, _)| variant.unstable && mean(variant, THROUGHPUT) > 0.9 * most) {
            for (_, summed, readings) in
                self.trials.iter_mut().filter(|(rate, variant, _)| rate * mean(variant, "success_rate") > 1.02 * most)
            {
                readings.iter_mut().for_each(|reading| reading.unstable = true);
                *summed = variant(summed.values.clone(), readings, self.thresholds);
            }
        }
    }

    fn bottleneck(&self, plan: &Plan) -> Option<String> {
        let reading = self.first_failure()?.2.first()?;
        let limit = Analysis::new(plan).tightest_limit.filter(|_| reading.throttled).map(|(limit, _)| limit);
        let real = || plan.agents.iter().find(|agent| agent.remote.is_some()).map(|agent| agent.name.clone());
        limit.or_else(|| reading.fullest.clone().filter(|_| self.best().is_some())).or_else(real)
    }

    fn result(
        mut self,
        source: &Source,
        plan: &Plan,
        mode: Mode,
        repeats: u32,
        cut_short: Option<String>,
    ) -> StudyResult {
        let nothing = self.highest_borne().or(self.first_failure()).filter(|(_, variant, _)| !variant.passed);
        let nothing = nothing.map(|(rate, variant, _)| {
            format!("No rate passes. Even at {}/s it misses: {}.", number(*rate), variant.failed.join(", "))
        });
        let best = self.best().filter(|_| nothing.is_none());
        let (capacity_per_s, bottleneck) = (self.first_failure().and(best), self.bottleneck(plan));
        let written = source.get(&["faults"]).and_then(|faults| faults.as_array().map(Vec::len)).unwrap_or(0);
        let left_out = (written > plan.agents.iter().map(|agent| agent.faults.len()).sum())
            .then(|| "Faults with a `from` or a `to` were left out: this is the capacity without them.".to_owned());
        let at_least = best
            .filter(|_| capacity_per_s.is_none())
            .map(|rate| format!("No limit was found: the capacity is at least {}/s.", number(rate)));
        self.trials.sort_by(|a, b| a.0.total_cmp(&b.0));
        StudyResult {
            format: FORMAT,
            study: StudyKind::Capacity,
            mode,
            seed: plan.seed,
            repeats,
            keys: vec![KEY.to_owned()],
            thresholds: plan.thresholds.iter().map(Threshold::to_string).collect(),
            variants: self.trials.into_iter().map(|(_, variant, _)| variant).collect(),
            capacity_per_s,
            bottleneck,
            notes: [cut_short, nothing, at_least, left_out].into_iter().flatten().collect(),
            scenario: source.redacted(),
            partial: false,
            piece: None,
        }
    }
}

/// In virtual time, to within 1%. Each trial is long enough for its queues to settle.
pub fn capacity(source: &Source, effort: Effort<'_>) -> Result<StudyResult, Problems> {
    const TASKS: f64 = 500_000.0;
    const MOST_TASKS: f64 = 5e6;
    const LATENCIES: f64 = 25.0;
    let (source, plan, written_rate) = prepare(source)?;
    let analysis = Analysis::new(&plan);
    let requests = (TASKS / analysis.tasks).clamp(2_000.0, 200_000.0);
    let start = analysis.most_rate().map(|rate| rate * 0.7).filter(|&rate| rate > 0.0).or(written_rate).unwrap_or(1.0);
    let (mut search, mut cut_short) =
        (Search { precision: 0.01, thresholds: &plan.thresholds, trials: Vec::new() }, None);
    while let Some(rate) = search.next(start) {
        let settling =
            Some(LATENCIES * analysis.latency / SECOND as f64).filter(|time| time.is_finite()).unwrap_or(0.0);
        let length_s = (requests / rate).max(settling).min(seconds(crate::units::YEAR));
        let is_climbing = search.first_failure().is_none() && !search.trials.is_empty();
        if is_climbing
            && (rate * length_s * analysis.tasks > MOST_TASKS || rate > crate::limits::RATE_PER_S)
            && analysis.most_rate().is_none_or(|most| rate > 2.0 * most)
        {
            break;
        }
        let make = |_| at_rate(&source, rate, length_s);
        let Some(readings) = effort.run(1, &[], make)?.pop() else {
            cut_short = Some("Interrupted, so the capacity is only roughly placed.".to_owned());
            break;
        };
        search.add(rate, readings);
    }
    Ok(search.result(&source, &plan, Mode::Sim, effort.repeats, cut_short))
}

/// The bounds of a search on sockets. The scenario's `budget` holds for all of its trials together.
pub struct LiveSearch<'a> {
    pub options: &'a Options,
    /// The length of each trial.
    pub step: Nanos,
    pub most_requests: u64,
}

/// On sockets, to within 5%. `trying` is told each rate before it is tried.
pub fn live_capacity(
    source: &Source,
    bounds: &LiveSearch<'_>,
    effort: Effort<'_>,
    trying: impl Fn(f64),
) -> anyhow::Result<StudyResult> {
    /// Fewer can't show a rate's tail or its failures.
    const LEAST_REQUESTS: f64 = 20.0;
    let (source, plan, written_rate) = prepare(source)?;
    let mut budget = plan.load.as_ref().map(|load| load.budget).unwrap_or_default();
    let (mut search, mut cut_short, mut sent) =
        (Search { precision: 0.05, thresholds: &plan.thresholds, trials: Vec::new() }, None, 0);
    let step_s = seconds(bounds.step);
    while let Some(rate) = search
        .next(written_rate.unwrap_or(LEAST_REQUESTS / step_s))
        .filter(|rate| rate * step_s >= LEAST_REQUESTS / 4.0)
    {
        if sent as f64 + rate * step_s > bounds.most_requests as f64 {
            cut_short = Some(format!(
                "The search stopped before {}/s, which would pass {} (--max-requests).",
                number(rate),
                counted(bounds.most_requests, "request")
            ));
            break;
        }
        trying(rate);
        let mut trial = at_rate(&source, rate, step_s)?;
        trial
            .load
            .iter_mut()
            .for_each(|load| (load.budget, load.requests) = (budget, Some(bounds.most_requests - sent)));
        let mut last = crate::engine::Progress::default();
        let fleet = Fleet::run(trial, bounds.options)?;
        let result = fleet.wait(|progress| {
            last = progress();
            if effort.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        // These count the warm-up too, which is spent though it is in no figure.
        sent += last.issued;
        budget = Budget {
            picos: budget.picos.map(|left| left.saturating_sub(picos(last.usd))),
            tokens: budget.tokens.map(|left| left.saturating_sub(last.tokens)),
        };
        let unreliable = result
            .generator
            .as_ref()
            .filter(|generator| generator.limits.iter().any(|limit| limit != "cpu") || generator.busiest_thread > 0.9);
        cut_short = match &result.stopped {
            Some(stop) if stop.cause == StopCause::Target => anyhow::bail!("{}", stop.message),
            Some(stop) if stop.cause == StopCause::Budget => {
                Some(format!("The search stopped at {}/s for its budget: {}", number(rate), stop.message))
            }
            Some(stop) if stop.cause == StopCause::Interrupted => {
                Some("Interrupted, so the capacity is only roughly placed.".to_owned())
            }
            _ => unreliable.map(|generator| {
                format!(
                    "The search stopped at {}/s, where hopmeter hit its own limit ({}).",
                    number(rate),
                    generator.limits.join(", ")
                )
            }),
        };
        if cut_short.is_some() {
            break;
        }
        search.add(rate, vec![Reading::new(result, &plan, &[])]);
    }
    Ok(search.result(&source, &plan, Mode::Live, 1, cut_short))
}
