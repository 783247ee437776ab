//! The search in virtual time, where requests cost nothing: it doubles the rate and then bisects.

use serde_json::{Value, json};

use super::{
    INTERRUPTED, KEY, THROUGHPUT, blank_result, bottleneck, is_floor, prepare, rounded, say_no_limit, say_none_passes,
    with_load,
};
use crate::{
    Plan, Problems, Source,
    base::units::{SECOND, seconds},
    result::{Mode, StudyResult, Threshold, Variant},
    scenario::Analysis,
    study::repeats::{RunOptions, RunSummary, variant},
};

/// The first fifth is warm-up.
fn at_rate(source: &Source, rate: f64, length_s: f64) -> Result<Plan, Problems> {
    let time = |seconds: f64| json!(format!("{seconds}s"));
    let mut plan =
        with_load(source, &[("rate", json!(rate)), ("duration", time(length_s)), ("warmup", time(length_s / 5.0))])?;
    // A steady load soon uses up a limit's burst. One that lasted through a trial would pass for capacity.
    let of_models = plan.models.iter_mut().flat_map(|model| [&mut model.requests, &mut model.tokens]);
    for limit in of_models.chain(plan.agents.iter_mut().map(|agent| &mut agent.rate_limit)).flatten() {
        limit.burst = limit.burst.min(limit.per_s * length_s / 100.0).max(limit.burst.min(1.0));
    }
    Ok(plan)
}

/// Doubles or halves the rate until the answer changes, and then bisects.
struct Search<'a> {
    thresholds: &'a [Threshold],
    trials: Vec<(f64, Variant, Vec<RunSummary>)>,
}

impl Search<'_> {
    fn is_borne(&self, variant: &Variant) -> bool {
        let is_floor = |text: &String| self.thresholds.iter().any(|one| is_floor(one) && one.to_string() == *text);
        !variant.unstable && variant.failed.iter().all(is_floor)
    }

    fn highest_borne(&self) -> Option<&(f64, Variant, Vec<RunSummary>)> {
        self.trials.iter().filter(|(_, variant, _)| self.is_borne(variant)).max_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn best(&self) -> Option<f64> {
        self.highest_borne().map(|(rate, ..)| *rate)
    }

    fn first_failure(&self) -> Option<&(f64, Variant, Vec<RunSummary>)> {
        self.trials.iter().filter(|(_, variant, _)| !self.is_borne(variant)).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn next(&self, start: f64) -> Option<f64> {
        const MOST_HALVINGS: usize = 10;
        let rate = match (self.best(), self.first_failure().map(|(rate, ..)| *rate)) {
            (None, None) => start,
            (Some(good), None) => good * 2.0,
            (None, Some(bad)) => Some(bad / 2.0).filter(|_| self.trials.len() <= MOST_HALVINGS)?,
            (Some(good), Some(bad)) => Some((good * bad).sqrt()).filter(|_| bad / good > 1.01)?,
        };
        Some(rounded(rate))
    }

    fn add(&mut self, rate: f64, runs: Vec<RunSummary>) {
        self.trials.push((rate, variant([(KEY.to_owned(), Value::from(rate))].into(), &runs, self.thresholds), runs));
        // A short trial can't see a slight overload. An overloaded one that kept up its throughput shows the most
        // that can be served, and any rate above that is unstable too.
        let mean = |variant: &Variant, key: &str| variant.metrics[key].map_or(0.0, |found| found.mean);
        let most = self.trials.iter().map(|(_, variant, _)| mean(variant, THROUGHPUT)).fold(0.0, f64::max);
        if self.trials.iter().any(|(_, variant, _)| variant.unstable && mean(variant, THROUGHPUT) > 0.9 * most) {
            for (_, summed, runs) in
                self.trials.iter_mut().filter(|(rate, variant, _)| rate * mean(variant, "success_rate") > 1.02 * most)
            {
                for run in runs.iter_mut() {
                    run.unstable = true;
                }
                *summed = variant(summed.values.clone(), runs, self.thresholds);
            }
        }
    }

    fn result(mut self, source: &Source, plan: &Plan, repeats: u32, cut_short: Option<String>) -> StudyResult {
        let nothing = self.highest_borne().or(self.first_failure()).filter(|(_, variant, _)| !variant.passed);
        let nothing = nothing.map(|(rate, variant, _)| say_none_passes(*rate, &variant.failed));
        let best = self.best().filter(|_| nothing.is_none());
        let capacity_per_s = self.first_failure().and(best);
        let failed = self.first_failure().and_then(|(.., runs)| runs.first());
        let bottleneck = failed.and_then(|run| bottleneck(plan, run, self.best().is_some()));
        let at_least = best.filter(|_| capacity_per_s.is_none()).map(say_no_limit);
        let notes = [cut_short, nothing, at_least].into_iter().flatten().collect();
        self.trials.sort_by(|a, b| a.0.total_cmp(&b.0));
        let variants = self.trials.into_iter().map(|(_, variant, _)| variant).collect();
        StudyResult { repeats, variants, capacity_per_s, bottleneck, ..blank_result(source, plan, Mode::Sim, notes) }
    }
}

/// In virtual time, to within 1%. Each trial is long enough for its queues to settle.
pub fn capacity(source: &Source, options: RunOptions<'_>) -> Result<StudyResult, Problems> {
    const TASKS: f64 = 500_000.0;
    const MOST_TASKS: f64 = 5e6;
    const LATENCIES: f64 = 25.0;
    let (source, plan, written_rate) = prepare(source)?;
    let analysis = Analysis::new(&plan);
    let requests = (TASKS / analysis.tasks).clamp(2_000.0, 200_000.0);
    let start = analysis.most_rate().map(|rate| rate * 0.7).filter(|&rate| rate > 0.0).or(written_rate).unwrap_or(1.0);
    let (mut search, mut cut_short) = (Search { thresholds: &plan.thresholds, trials: Vec::new() }, None);
    while let Some(rate) = search.next(start) {
        let settling =
            Some(LATENCIES * analysis.latency / SECOND as f64).filter(|time| time.is_finite()).unwrap_or(0.0);
        let length_s = (requests / rate).max(settling).min(seconds(crate::base::units::YEAR));
        let is_climbing = search.first_failure().is_none() && !search.trials.is_empty();
        if is_climbing
            && (rate * length_s * analysis.tasks > MOST_TASKS || rate > crate::base::limits::RATE_PER_S)
            && analysis.most_rate().is_none_or(|most| rate > 2.0 * most)
        {
            break;
        }
        let make = |_| at_rate(&source, rate, length_s);
        let Some(runs) = options.run(1, &[], make)?.pop() else {
            cut_short = Some(INTERRUPTED.to_owned());
            break;
        };
        search.add(rate, runs);
    }
    Ok(search.result(&source, &plan, options.repeats, cut_short))
}
