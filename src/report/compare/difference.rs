//! Judges one figure of B against A's.

use serde::Serialize;

use super::{
    noise::{Measurement, Run},
    slices::{self, Shift},
};
use crate::{record::Percentiles, result::RunResult};

pub const SUCCESS: &str = "success_rate";
pub const THROUGHPUT: &str = "throughput_per_s";
pub const MEAN: &str = "latency_ms.mean";
pub const TOKENS: &str = "cost.tokens_per_completed";
const P99: &str = "latency_ms.p99";
const COST: &str = "cost.usd_per_completed";

/// How much worse than the tolerance a figure might be for all that two runs show, and still count as held. For the
/// success rate it is a share of all requests.
const DOUBT: f64 = 0.25;
const DOUBT_OF_P99: f64 = 0.5;
const DOUBT_OF_SUCCESS: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub key: &'static str,
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// Whether A's and B's figures are only lower bounds.
    pub partial: [bool; 2],
    /// B − A, as a share of A.
    pub change: Option<f64>,
    /// The most that chance would move the figure in that direction, in its own unit.
    pub noise: Option<f64>,
    pub verdict: Change,
    pub regression: bool,
    /// It is no regression, but the runs can't rule out a large one.
    pub inconclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Same,
    WithinNoise,
    Better,
    Worse,
    /// It favours the run that completed fewer of its requests, by no more than that can explain.
    Survivors,
    /// A figure is unknown or partial, or there are too few samples to tell its noise.
    Unknown,
}

/// The success rate comes first.
pub fn all(runs: &[Run; 2], tolerance: f64) -> Vec<Difference> {
    let results = runs.each_ref().map(|run| run.result);
    let judge = |key, partial: fn(&RunResult) -> bool, read: &dyn Fn(&Run) -> Option<Measurement>| {
        Difference::new(key, runs.each_ref().map(read), results.map(partial), tolerance)
    };
    let success = judge(SUCCESS, |_| false, &|run| run.success_rate());
    let success =
        success.sharpened(slices::shift(results, |rows| slices::failure_rate(rows).map(|rate| -rate)), tolerance);
    let survival = survival(results, &success);
    // `read` gives the figure over a share of a run's completed requests, those that favour it most.
    let of_completed = |key, partial: fn(&RunResult) -> bool, read: &dyn Fn(&Run, f64) -> Option<Measurement>| {
        let plain = judge(key, partial, &|run| read(run, 1.0));
        let Some((fewer, shares)) = survival else { return plain };
        let alike = [0, 1].map(|side| read(&runs[side], shares[side]));
        plain.allowing_for_survivors(fewer, &Difference::new(key, alike, results.map(partial), tolerance))
    };
    let percentile = |key, quantile: f64, stored: fn(&Percentiles) -> Option<f64>| {
        of_completed(key, |_| false, &|run, share| {
            run.percentile(quantile * share, stored(&run.result.latency_ms).filter(|_| share == 1.0))
        })
    };
    // The requests that only one run completed may have been the dear ones, so a total may grow as their number does.
    let spending = |key, partial, read: fn(&Run) -> Option<Measurement>| {
        of_completed(key, partial, &|run, share| read(run).map(|all| Measurement { value: all.value * share, ..all }))
    };
    // A result doesn't say how these vary from one request to the next.
    let unjudged = |key, partial, value: fn(&RunResult) -> Option<f64>| Difference {
        inconclusive: false,
        ..judge(key, partial, &|run| value(run.result).map(Measurement::unbounded))
    };
    let tokens = spending(TOKENS, |run| run.cost.bill.tokens_partial, |run| run.tokens_per_completed());
    let mut mean = of_completed(MEAN, |_| false, &|run, share| run.mean_latency(share));
    if survival.is_none() {
        mean = mean.sharpened(slices::shift(results, |rows| slices::mean_latency(rows).map(f64::ln)), tolerance);
    }
    let mut all = vec![
        success,
        judge(THROUGHPUT, |run| run.partial, &|run| run.throughput()),
        mean,
        percentile("latency_ms.p50", 0.5, |all| all.p50),
        percentile("latency_ms.p90", 0.9, |all| all.p90),
        percentile(P99, 0.99, |all| all.p99),
        spending(COST, |run| run.cost.bill.usd_partial, |run| run.cost_per_completed()),
    ];
    all.extend(Some(tokens).filter(|tokens| tokens.a > Some(0.0) || tokens.b > Some(0.0)));
    all.extend([
        unjudged("multipliers.calls", |_| false, |run| run.multipliers.calls),
        unjudged("multipliers.cost", |run| run.cost.bill.usd_partial, |run| run.multipliers.cost),
        unjudged("multipliers.latency", |_| false, |run| run.multipliers.latency),
    ]);
    all
}

/// If one run completed fewer of its requests: which, and the share of each one's completed requests that makes an
/// equal share of those offered.
fn survival(runs: [&RunResult; 2], success: &Difference) -> Option<(usize, [f64; 2])> {
    let differs = matches!(success.verdict, Change::Better | Change::Worse);
    let is_cut_short = runs.iter().any(|run| run.stopped.is_some() && run.requests.outcomes.unfinished > 0);
    let (a, b) = runs[0].success_rate.zip(runs[1].success_rate).filter(|_| differs || is_cut_short)?;
    // The share is itself unsure, and a few slow requests too many would decide a mean.
    let fewer = (a.min(b) - success.noise.unwrap_or(0.0)).max(a.min(b) / 2.0);
    Some(if a < b { (0, [1.0, fewer / b]) } else { (1, [fewer / a, 1.0]) })
}

/// How much worse than `a` a figure may get. From 100% to 96% is a small change in successes, but not in failures.
fn tolerated(key: &str, a: f64, tolerance: f64) -> f64 {
    tolerance * if key == SUCCESS { a.min(1.0 - a) } else { a }
}

impl Difference {
    fn new(key: &'static str, readings: [Option<Measurement>; 2], partial: [bool; 2], tolerance: f64) -> Self {
        const ROUNDING: f64 = 1e-9;
        let [a, b] = readings.map(|measurement| measurement.map(|measurement| measurement.value));
        let unknown = Self {
            key,
            a,
            b,
            partial,
            change: None,
            noise: None,
            verdict: Change::Unknown,
            regression: false,
            // Many agents never report what they spend.
            inconclusive: a.is_some() || b.is_some() || ![COST, TOKENS].contains(&key),
        };
        let [Some(of_a), Some(of_b)] = readings else { return unknown };
        let (a, b, higher_is_better) = (of_a.value, of_b.value, matches!(key, SUCCESS | THROUGHPUT));
        let is_same = (b - a).abs() <= a * ROUNDING;
        // The sides of the two intervals that face each other, added as Newcombe does.
        let (rise, fall) = (of_a.above.hypot(of_b.below), of_a.below.hypot(of_b.above));
        let margin = if b > a { rise } else { fall };
        let tolerated = tolerated(key, a, tolerance);
        let (noise, is_held) = if key == SUCCESS {
            (margin, a - b + rise <= tolerated + DOUBT_OF_SUCCESS)
        } else {
            let noise = a * if b > a { margin.exp_m1() } else { -(-margin).exp_m1() };
            let limit = 1.0 + tolerance + if key == P99 { DOUBT_OF_P99 } else { DOUBT };
            let is_held = if higher_is_better { a * rise.exp() <= b * limit } else { b * fall.exp() <= a * limit };
            (noise, is_held)
        };
        let is_worse = (b > a) != higher_is_better;
        let verdict = match partial {
            // A lower bound above a whole total proves a rise. Nothing else that is partial proves anything.
            [true, _] => Change::Unknown,
            [_, true] if !(is_worse && b - a > noise) => Change::Unknown,
            _ if is_same => Change::Same,
            _ if !margin.is_finite() => Change::Unknown,
            _ if (b - a).abs() <= noise => Change::WithinNoise,
            _ if is_worse => Change::Worse,
            _ => Change::Better,
        };
        let regression = verdict == Change::Worse && (b - a).abs() > tolerated;
        let is_whole = partial == [false; 2];
        Self {
            change: if is_same { Some(0.0) } else { (a > 0.0).then(|| (b - a) / a) }.filter(|_| is_whole),
            noise: (margin.is_finite() && is_whole && !is_same).then_some(noise),
            verdict,
            regression,
            inconclusive: !(regression || is_held && is_whole),
            ..unknown
        }
    }

    /// A change within the noise of the totals is real all the same if it lasts through the run.
    fn sharpened(self, shift: Option<Shift>, tolerance: f64) -> Self {
        let (Change::WithinNoise, Some(a), Some(b), Some(shift)) = (self.verdict, self.a, self.b, shift) else {
            return self;
        };
        // A latency's shift is that of its logarithm.
        let unit = if self.key == SUCCESS { 1.0 } else { a };
        let (lasting, noise) = ((shift.size.abs() * unit).min((b - a).abs()), shift.noise * unit);
        if (shift.size > 0.0) != (b > a) || lasting <= noise.max(tolerated(self.key, a, tolerance)) {
            return self;
        }
        let regression = (b > a) != (self.key == SUCCESS);
        let verdict = if regression { Change::Worse } else { Change::Better };
        Self { noise: Some(noise), verdict, regression, inconclusive: self.inconclusive && !regression, ..self }
    }

    /// The run that completed `fewer` may have lost just its slowest or dearest requests. So a change in its favour
    /// stands only if it does against as many of the other run's best, which is `alike`. These are Lee's bounds.
    fn allowing_for_survivors(self, fewer: usize, alike: &Self) -> Self {
        let in_its_favour = if fewer == 0 { Change::Worse } else { Change::Better };
        let inconclusive = if fewer == 0 { alike.inconclusive && alike.a.is_some() } else { self.inconclusive };
        if self.verdict != in_its_favour {
            Self { inconclusive, ..self }
        } else if alike.verdict == in_its_favour {
            Self { regression: alike.regression, inconclusive, ..self }
        } else {
            Self { verdict: Change::Survivors, regression: false, inconclusive, ..self }
        }
    }
}
