//! Runs plans on several seeds and all cores, and sums the runs up with intervals.
//!
//! Every variant gets the same seeds. Draws are keyed, so variants then see the same arrivals and the
//! same luck, and differ only by what was changed.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use indexmap::IndexMap;
use rayon::{ThreadPoolBuilder, prelude::*};
use serde_json::Value;

use crate::{
    Plan, Problems, RunResult,
    result::{Estimate, ModelRow, StopCause, Threshold, Variant, lookup, mean_and_deviation, student_quantile},
    scenario::{AgentId, Analysis, Budget, Load, Shape},
    sim::Simulation,
};

const ALWAYS_MEASURED: [&str; 6] = [
    "success_rate",
    "throughput_per_s",
    "latency_ms.p50",
    "latency_ms.p99",
    "cost.usd_per_completed",
    "multipliers.cost",
];

/// How hard a study works, and how it is watched.
#[derive(Clone, Copy)]
pub struct RunOptions<'a> {
    pub repeats: u32,
    pub threads: usize,
    pub interrupted: &'a AtomicBool,
    /// Called as each run ends, with how many of the batch have and how many there are.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

/// What is kept of one run.
#[derive(Clone)]
pub struct RunSummary {
    /// By result key.
    pub figures: IndexMap<String, Option<f64>>,
    /// Its queues grew without end, or it was cut short by a limit.
    pub unstable: bool,
    /// Thresholds that a lower bound can't prove.
    unproven: Vec<String>,
    /// The agent that is shortest of slots.
    pub fullest: Option<String>,
    pub throttled: bool,
}

impl RunSummary {
    pub fn new(mut result: RunResult, plan: &Plan, extra: &[String]) -> Self {
        let (thresholds, analysis) = (&plan.thresholds, Analysis::new(plan));
        (result.histograms, result.timeline, result.batches) = Default::default();
        let json: Value = serde_json::to_value(&result).expect("a result has only string keys");
        let keys = ALWAYS_MEASURED
            .into_iter()
            .chain(plan.load.as_ref().and_then(|load| load.slo).map(|_| "goodput_per_s"))
            .chain(thresholds.iter().map(Threshold::key))
            .chain(extra.iter().map(String::as_str));
        let figure = |value: &Value| value.as_f64().or_else(|| value.as_bool().map(f64::from));
        Self {
            figures: keys.map(|key| (key.to_owned(), lookup(&json, key).and_then(figure))).collect(),
            unstable: result.unstable
                || is_saturated(&result, plan, &analysis)
                || result.stopped.as_ref().is_some_and(|stop| stop.cause == StopCause::Limit),
            unproven: thresholds
                .iter()
                .map(|threshold| threshold.judge(&json))
                .filter(|verdict| verdict.partial && !verdict.passed)
                .map(|verdict| verdict.threshold)
                .collect(),
            fullest: fullest(&result, plan, &analysis),
            throttled: result.attempts.rate_limited as f64 > 0.005 * result.requests.offered as f64
                || is_bound_by_a_server(&result, &analysis),
        }
    }
}

fn utilization(result: &RunResult, plan: &Plan, agent: AgentId) -> Option<f64> {
    let row = result.agents.get(&plan.agent(agent).name)?;
    row.utilization.into_iter().chain(row.compute.and_then(|compute| compute.utilization)).reduce(f64::max)
}

/// A server slows long before its batch is full.
fn is_bound_by_a_server(result: &RunResult, analysis: &Analysis) -> bool {
    analysis.tightest_limit.as_ref().is_some_and(|(limit, rate)| {
        let is_it =
            |(name, model): (&String, &ModelRow)| model.compute.is_some() && limit.ends_with(&format!(" {name}"));
        analysis.most_rate() == Some(*rate) && result.models.iter().any(is_it)
    })
}

/// Agents that hold their slots fill up above the one that is really short, so a full one with none below it is taken.
fn fullest(result: &RunResult, plan: &Plan, analysis: &Analysis) -> Option<String> {
    let most = plan.agent_ids().filter_map(|agent| utilization(result, plan, agent)).reduce(f64::max)?;
    let is_full = |agent: &AgentId| utilization(result, plan, *agent).is_some_and(|share| share > most - 0.02);
    let lowest = plan
        .agent_ids()
        .filter(is_full)
        .min_by_key(|&agent| analysis.reachable(agent).iter().filter(|agent| is_full(agent)).count());
    lowest.map(|agent| plan.agent(agent).name.clone())
}

/// An overload too slight to show in a short run: the steady load needs all of an agent's slots, they were in use, and nothing was shed.
fn is_saturated(result: &RunResult, plan: &Plan, analysis: &Analysis) -> bool {
    let rate = plan
        .load
        .as_ref()
        .filter(|load| matches!(&load.shape, Shape::Rate { stages, .. } if stages.len() == 1))
        .and_then(Load::peak_rate);
    analysis.bottleneck().zip(rate).is_some_and(|((agent, most), rate)| {
        rate > most
            && utilization(result, plan, agent) > Some(0.97)
            && result.success_rate == Some(1.0)
            && result.attempts.cancels == 0
    })
}

impl RunOptions<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Runs each of `count` plans once for each seed. An interruption leaves out those that weren't finished.
    pub fn run(
        &self,
        count: usize,
        extra: &[String],
        make: impl Fn(usize) -> Result<Plan, Problems> + Sync,
    ) -> Result<Vec<Vec<RunSummary>>, Problems> {
        let (repeats, done) = (self.repeats as usize, AtomicUsize::new(0));
        let run_one = |job: usize| {
            if self.is_interrupted() {
                return Ok(None);
            }
            let mut plan = make(job / repeats)?;
            (plan.seed, plan.stop_early) = (plan.seed.wrapping_add((job % repeats) as u64), false);
            // Simulated money is no limit, and a run that it cut short would look healthy.
            if let Some(load) = &mut plan.load {
                load.budget = Budget::default();
            }
            let result = Simulation::new(&plan)
                .figures_only()
                .run(|_| if self.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
            (self.progress)(done.fetch_add(1, Ordering::Relaxed) + 1, count * repeats);
            Ok((!self.is_interrupted()).then(|| (job, RunSummary::new(result, &plan, extra))))
        };
        let pool = ThreadPoolBuilder::new().num_threads(self.threads.min(count * repeats).max(1)).build();
        // A bridge hands the jobs out in order, so that an interruption leaves the first plans whole.
        let jobs = (0..count * repeats).par_bridge().map(run_one).filter_map(Result::transpose);
        let mut runs: Vec<_> =
            pool.expect("threads can be started").install(|| jobs.collect::<Result<_, Problems>>())?;
        runs.sort_by_key(|(job, _)| *job);
        let in_order: Vec<_> =
            runs.into_iter().enumerate().map_while(|(place, (job, run))| (place == job).then_some(run)).collect();
        Ok(in_order.chunks_exact(repeats).map(<[_]>::to_vec).collect())
    }
}

/// The mean of independent runs, with Student's 95% interval.
pub fn estimate(values: &[f64]) -> Estimate {
    let count = values.len() as f64;
    let (mean, deviation) = mean_and_deviation(values);
    let error = deviation / count.sqrt();
    let reach = (values.len() > 1).then(|| student_quantile(0.975, count - 1.0) * error);
    Estimate { mean, low: reach.map(|reach| mean - reach), high: reach.map(|reach| mean + reach) }
}

/// A figure that any run lacks is unknown, and so is the latency of queues that never settled.
pub fn variant(values: IndexMap<String, Value>, runs: &[RunSummary], thresholds: &[Threshold]) -> Variant {
    let unstable = 2 * runs.iter().filter(|run| run.unstable).count() >= runs.len();
    let summed = |key: &String| {
        let values: Option<Vec<f64>> = runs.iter().map(|run| run.figures[key]).collect();
        let is_a_wait = key.contains("_ms.") || key == "multipliers.latency";
        (key.clone(), values.filter(|_| !(unstable && is_a_wait)).map(|values| estimate(&values)))
    };
    let metrics: IndexMap<_, _> = runs[0].figures.keys().map(summed).collect();
    let is_proven = |threshold: &Threshold| runs.iter().all(|run| !run.unproven.contains(&threshold.to_string()));
    let missed = |threshold: &&Threshold| {
        !(metrics[threshold.key()].is_some_and(|found| threshold.holds(found.mean)) && is_proven(threshold))
    };
    let failed: Vec<_> = thresholds.iter().filter(missed).map(Threshold::to_string).collect();
    let misses = |run: &RunSummary| {
        run.unstable || thresholds.iter().any(|limit| !run.figures[limit.key()].is_some_and(|value| limit.holds(value)))
    };
    Variant {
        narrow: failed.is_empty() && !unstable && runs.iter().any(misses),
        values,
        metrics,
        unstable,
        passed: failed.is_empty() && !unstable,
        failed,
        cheapest: false,
        undecided: false,
        requests: None,
    }
}
