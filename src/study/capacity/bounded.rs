//! A search whose requests are bounded, over any way of running a trial.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    INTERRUPTED, KEY, blank_result, bottleneck,
    evidence::Trial,
    prepare, rounded, say_no_limit, say_none_passes,
    search::{Finding, Search},
    with_load,
};
use crate::{
    Plan, Problems, RunResult, Source,
    base::{
        text::{count, counted, dollars, number},
        units::{MINUTE, Nanos, SECOND, picos, seconds},
    },
    result::{Bill, CapacityInterval, Mode, StopCause, StudyResult, Variant},
    scenario::{Budget, Shape},
    study::repeats::variant,
};

const CHECKPOINT: &str = "This is a checkpoint of a search that had not ended.";
/// Requests that are sent one at a time, to learn the latency.
const ALONE: u64 = 5;
/// An interval whose ends are further apart than this gives no capacity.
const WIDEST: f64 = 1.4;
/// One this narrow is within a tenth of its middle.
const NARROW: f64 = 1.22;

/// Each `budget` in the scenario also holds for all trials together.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub most_requests: u64,
    /// The length of each trial, if the search is not to choose it.
    pub step: Option<Nanos>,
}

/// One trial to run.
pub struct Step {
    pub plan: Plan,
    /// `None` for the first requests, which go one at a time.
    pub rate: Option<f64>,
    pub requests: u64,
    /// How long to wait first, while the agent works off the requests that the trial before gave up on.
    pub rest: Nanos,
    /// What the trials before it show, in case the search is killed.
    pub so_far: Option<StudyResult>,
}

/// What the trials so far have used up.
struct Account {
    sent: u64,
    /// What real agents have cost.
    usd: f64,
    whole: Budget,
    left: Budget,
    /// What is left of each model's own.
    of_models: BTreeMap<String, Budget>,
}

fn less(budget: Budget, bill: Bill) -> Budget {
    let tokens = bill.tokens_in.unwrap_or(0) + bill.tokens_out.unwrap_or(0);
    Budget {
        picos: budget.picos.map(|left| left.saturating_sub(picos(bill.usd.unwrap_or(0.0)))),
        tokens: budget.tokens.map(|left| left.saturating_sub(tokens)),
    }
}

impl Account {
    fn charge(&mut self, result: &RunResult) {
        self.sent += result.requests.offered;
        self.usd +=
            result.agents.values().filter(|agent| agent.real).filter_map(|agent| agent.row.bill.usd).sum::<f64>();
        self.left = less(self.left, result.cost.bill);
        for (name, left) in &mut self.of_models {
            if let Some(model) = result.models.get(name) {
                *left = less(*left, model.bill);
            }
        }
    }

    /// The requests that the whole budget buys, at the price of those so far.
    fn affordable(&self) -> u64 {
        let buys = |whole: Option<u64>, left: Option<u64>| match whole.zip(left) {
            Some((whole, left)) if whole > left => (self.sent as f64 * whole as f64 / (whole - left) as f64) as u64,
            _ => u64::MAX,
        };
        buys(self.whole.picos, self.left.picos).min(buys(self.whole.tokens, self.left.tokens))
    }
}

/// Each trial has draws of its own. Its arrivals are stretched to come at just the rate, and not at one near it by chance.
fn plan_trial(source: &Source, rate: f64, requests: u64, seed: u64) -> Result<Plan, Problems> {
    let mut plan = with_load(source, &[("rate", json!(rate)), ("requests", json!(requests))])?;
    plan.seed = seed;
    if let Some(load) = &mut plan.load {
        let drawn = load.drawn_rate(seed).unwrap_or(rate);
        if let Shape::Rate { stages, .. } = &mut load.shape {
            (stages[0].from, stages[0].to) = (rate * rate / drawn, rate * rate / drawn);
        }
    }
    Ok(plan)
}

fn plan_alone(source: &Source, requests: u64) -> Result<Plan, Problems> {
    let mut source = source.clone();
    for key in ["rate", "arrivals", "burst", "max_in_flight"] {
        source.remove(&["load"], key);
    }
    with_load(&source, &[("users", json!(1)), ("requests", json!(requests))])
}

/// Why no trial should follow this one, which counts for nothing.
fn why_stop(result: &RunResult) -> anyhow::Result<Option<String>> {
    Ok(match &result.stopped {
        Some(stop) if stop.cause == StopCause::Target => anyhow::bail!("{}", stop.message),
        Some(stop) if stop.cause == StopCause::Interrupted => Some(INTERRUPTED.to_owned()),
        Some(stop) => Some(format!("The search stopped: {}", stop.message)),
        None => None,
    })
}

/// The generator's limit that a trial ran into. Lateness alone spoils no trial that went well, and no wait far longer.
fn own_limit(result: &RunResult) -> Option<String> {
    let generator = result.generator.as_ref().filter(|generator| !generator.reliable)?;
    let lag = generator.arrival_lag_ms.p99.unwrap_or(0.0);
    let went_badly =
        result.unstable || !result.thresholds_pass() || crate::record::trend::latency_rose(&result.batches);
    let is_to_blame = went_badly && lag > 0.25 * result.latency_all_ms.p99.unwrap_or(0.0);
    (generator.limits.iter().any(|limit| limit != "cpu") || generator.busiest_thread > 0.9 || is_to_blame)
        .then(|| generator.limits.join(", "))
}

pub fn bounded_capacity(
    source: &Source,
    bounds: Bounds,
    mut run: impl FnMut(Step) -> anyhow::Result<RunResult>,
) -> anyhow::Result<StudyResult> {
    let (source, plan, first_rate) = prepare(source)?;
    let Some(load) = &plan.load else { anyhow::bail!("the scenario has no [load]") };
    let of_models = plan.models.iter().map(|model| (model.name.clone(), model.budget)).collect();
    let mut account = Account { sent: 0, usd: 0.0, whole: load.budget, left: load.budget, of_models };
    let mut take = |mut step: Step, account: &mut Account| {
        step.plan.stop_early = false;
        if let Some(load) = &mut step.plan.load {
            load.budget = account.left;
        }
        for model in &mut step.plan.models {
            model.budget = account.of_models[&model.name];
        }
        run(step).inspect(|result| account.charge(result))
    };

    let requests = ALONE.min(bounds.most_requests).max(1);
    let alone =
        take(Step { plan: plan_alone(&source, requests)?, rate: None, requests, rest: 0, so_far: None }, &mut account)?;
    let latency_ms = alone.latency_ms.mean.or(alone.latency_all_ms.mean).unwrap_or(0.0);
    let call = plan.call(load.call);
    let has_real_agent = plan.agents.iter().any(|agent| agent.remote.is_some());
    let timeout = call.timeout.or(has_real_agent.then_some(5 * MINUTE)).into_iter().chain(call.deadline).min();
    let mut search = Search {
        trials: Vec::new(),
        alone: (latency_ms / 1e3, alone.requests.outcomes.completed),
        first_rate,
        turns: load.turns.mean().ceil() as u64,
        burst: if let Shape::Rate { burst, .. } = load.shape { burst } else { 1 },
        timeout_s: timeout.map_or(f64::INFINITY, seconds),
        most_requests: bounds.most_requests,
    };

    let (mut stopped, mut rest) = (why_stop(&alone)?, 0);
    while stopped.is_none() {
        search.most_requests = bounds.most_requests.min(account.affordable());
        let left = search.most_requests.saturating_sub(account.sent);
        let Some((rate, chosen)) = search.next(left) else { break };
        let requests = bounds.step.map_or(chosen, |step| ((rate * seconds(step)).ceil() as u64).max(2));
        if requests > left {
            break;
        }
        let seed = plan.seed.wrapping_add((search.trials.len() as u64 + 1) << 32);
        let checkpoint = || conclude(&search, &source, &plan, account.sent, Some(CHECKPOINT.to_owned()));
        let so_far = (!search.trials.is_empty()).then(checkpoint);
        let step = Step { plan: plan_trial(&source, rate, requests, seed)?, rate: Some(rate), requests, rest, so_far };
        let result = take(step, &mut account)?;
        let hit =
            |limit| format!("The search stopped at {}/s, where hopmeter hit its own limit ({limit}).", number(rate));
        stopped = why_stop(&result)?.or_else(|| own_limit(&result).map(hit));
        if stopped.is_none() {
            let given_up = (result.attempts.timeouts + result.requests.outcomes.unfinished) as f64;
            search.trials.push(Trial::new(rate, result, &plan));
            let backlog_s = search.service().map_or(0.0, |service| given_up / service.rate);
            rest = (backlog_s * SECOND as f64) as Nanos;
        }
    }
    let mut study = conclude(&search, &source, &plan, account.sent, stopped);
    if account.usd > 0.0 {
        study.notes.push(format!("The real agents' known cost over all trials is {}.", dollars(account.usd)));
    }
    Ok(study)
}

fn variants(search: &Search, plan: &Plan) -> Vec<Variant> {
    let service = search.service();
    let mut trials: Vec<_> = search.trials.iter().zip(search.passes()).collect();
    trials.sort_by(|a, b| a.0.rate.total_cmp(&b.0.rate));
    let row = |(trial, passes): (&Trial, bool)| {
        let mut run = trial.run.clone();
        run.unstable = trial.is_unstable || service.is_some_and(|service| trial.rate > service.rate);
        let own = variant([(KEY.to_owned(), Value::from(trial.rate))].into(), &[run], &plan.thresholds);
        Variant {
            passed: own.passed && passes,
            undecided: own.passed && !passes,
            requests: Some(trial.requests),
            ..own
        }
    };
    trials.into_iter().map(row).collect()
}

fn conclude(search: &Search, source: &Source, plan: &Plan, sent: u64, stopped: Option<String>) -> StudyResult {
    let (Finding { estimate, low, high }, variants) = (search.finding(), variants(search, plan));
    let [estimate, low, high] = [estimate, low, high].map(|rate| rate.map(rounded));
    let width = low.zip(high).map(|(low, high)| high / low);
    let any_passed = variants.iter().any(|variant| variant.passed);
    let is_borne = |variant: &&Variant| variant.values[KEY].as_f64() <= estimate.or(low);
    // A floor under the throughput may be missed by every rate that is borne.
    let below_floor = variants.iter().rfind(is_borne).filter(|variant| !any_passed && !variant.failed.is_empty());
    let failing = variants.first().filter(|variant| low.is_none() && !variant.failed.is_empty() && high.is_some());
    let hopeless = below_floor.filter(|_| low.is_some()).or(failing);
    let capacity_per_s = estimate.filter(|_| hopeless.is_none() && width.is_some_and(|width| width <= WIDEST));

    // An interval narrows with the root of the requests.
    let times = width.map_or(3.0, |width| (width.ln() / NARROW.ln()).powi(2).clamp(2.0, 10.0));
    let needed = (sent as f64 * times / 100.0).ceil().max(5.0) as u64 * 100;
    let more = format!("about {} (--max-requests, --budget)", counted(needed, "request"));
    let mut notes: Vec<_> = stopped.into_iter().collect();
    match (hopeless, low, high) {
        (Some(variant), ..) => {
            notes.push(say_none_passes(variant.values[KEY].as_f64().unwrap_or(0.0), &variant.failed))
        }
        (None, Some(low), None) => notes.push(format!("{} Three times that would take {more}.", say_no_limit(low))),
        (None, Some(_), Some(_)) if capacity_per_s.is_some() => {
            if width > Some(NARROW) {
                notes.push(format!("To place it within 10% would take {more}."));
            }
        }
        (None, low, high) => {
            let ends = [("at least", low), ("at most", high)];
            let known = ends.into_iter().filter_map(|(side, rate)| Some(format!(" It is {side} {}/s.", number(rate?))));
            let likely = estimate.map(|rate| format!(" The likeliest is {}/s.", number(rate)));
            let known: String = known.chain(likely).collect();
            notes.push(format!(
                "Can't tell the capacity from {} requests.{known} To tell would take {more}.",
                count(sent)
            ));
        }
    }
    let first_failure = search.lowest(|trial| trial.fails() || trial.queued).filter(|_| high.is_some());
    let measured = search.service().map(|service| service.requests as u64);
    StudyResult {
        bottleneck: first_failure.and_then(|trial| bottleneck(plan, &trial.run, any_passed)),
        capacity_per_s,
        capacity_interval: Some(CapacityInterval { low, high, requests: sent, queued_requests: measured.unwrap_or(0) }),
        variants,
        ..blank_result(source, plan, Mode::Live, notes)
    }
}
