//! Where a threshold begins to fail, as a distribution over rates.
//!
//! Near the limit a trial passes or fails by luck, so bisecting would follow the luck. Instead every trial weighs
//! on every candidate rate, by how likely its misses are if that rate is the limit.

use super::{
    evidence::{Misses, Trial},
    service::Service,
};

const CANDIDATES: usize = 300;
/// The ways in which misses may rise with the rate. They start from a floor, which is a share of those allowed, round
/// a bend of some width, and then rise as fast as the excess load, or faster where one wait delays many requests.
const FLOORS: [(f64, f64); 3] = [(0.0, 0.75), (0.45, 0.2), (0.75, 0.05)];
const BENDS: [f64; 5] = [0.004, 0.02, 0.05, 0.1, 0.2];
const SLOPES: [f64; 2] = [1.0, 4.0];
/// Misses come in clusters of about this many, since requests that meet a full agent follow each other.
const CLUSTER: f64 = 3.0;

pub struct Limit {
    /// Rising, each with the chance that the limit is above it.
    rates: Vec<(f64, f64)>,
}

impl Limit {
    /// `None` if no threshold is in doubt. The limit is also below the service rate, if that is known.
    pub fn locate(trials: &[Trial], service: Option<Service>, latency_s: f64) -> Option<Self> {
        let failed = || trials.iter().filter(|trial| trial.fails());
        // Near the service rate waits grow without bound, so a limit on the latency binds before it.
        let is_in_doubt = |threshold: &usize| {
            service.is_some() && trials[0].on_latency[*threshold] || failed().any(|trial| trial.missed[*threshold])
        };
        let in_doubt: Vec<_> = (0..trials.first()?.missed.len()).filter(is_in_doubt).collect();
        let bounds = failed().map(|trial| trial.rate).chain(service.map(|service| service.rate));
        let top = 2.0 * bounds.reduce(f64::min).filter(|_| !in_doubt.is_empty())?;
        let met = trials.iter().filter(|trial| trial.meets).map(|trial| trial.rate);
        let (bottom, top) = ((top / 24.0).min(met.clone().fold(top, f64::min)), met.fold(top, f64::max));
        let rate = |place: usize| bottom * (top / bottom).powf(place as f64 / (CANDIDATES - 1) as f64);
        let below_service = |rate: f64| {
            service.map_or(1.0, |service| logistic(3.7 * (service.stable() / rate).ln() / service.margin.ln_1p()))
        };
        let mut rates: Vec<_> = (0..CANDIDATES).map(rate).map(|rate| (rate, below_service(rate))).collect();
        let service_rate = service.map_or(f64::INFINITY, |service| service.rate);
        for threshold in in_doubt {
            let fit = Fit { trials, threshold, service_rate, latency_s };
            let logs: Vec<_> = rates.iter().map(|(rate, _)| fit.log_likelihood(*rate)).collect();
            let (whole, mut rest) = (log_of_sum(logs.iter().copied()), 1.0);
            for ((_, chance), log) in rates.iter_mut().zip(logs) {
                rest -= (log - whole).exp();
                *chance *= rest;
            }
        }
        Some(Self { rates })
    }

    /// The rate that the limit is below with this chance.
    pub fn quantile(&self, chance: f64) -> f64 {
        let above = self.rates.iter().take_while(|(_, above)| *above > 1.0 - chance).count();
        self.rates[above.min(CANDIDATES - 1)].0
    }
}

struct Fit<'a> {
    trials: &'a [Trial],
    threshold: usize,
    service_rate: f64,
    latency_s: f64,
}

impl Fit<'_> {
    fn log_likelihood(&self, limit: f64) -> f64 {
        let (mut counted, mut of_verdicts) = (Vec::new(), 0.0);
        for trial in self.trials {
            let (missed, is_overload) = (trial.missed[self.threshold], trial.rate > self.service_rate);
            match trial.misses[self.threshold] {
                Some(misses) if !is_overload => counted.push((trial.rate, misses)),
                // An overload that passed would have failed had it gone on.
                _ if is_overload && !missed => {}
                _ => {
                    let passes = logistic((limit / trial.rate).ln() * (trial.requests as f64).sqrt() / 2.0);
                    of_verdicts += (0.01 + if missed { 1.0 - passes } else { passes }).ln();
                }
            }
        }
        let mut of_curves = Vec::new();
        for (floor, prior) in FLOORS {
            for (bend, slope) in BENDS.into_iter().flat_map(|bend| SLOPES.map(|slope| (bend, slope))) {
                let curve = Curve { limit, floor, bend, slope };
                let each = counted.iter().map(|(rate, misses)| self.log_chance(curve, *rate, *misses));
                of_curves.push(prior.ln() + each.sum::<f64>());
            }
        }
        of_verdicts + log_of_sum(of_curves.into_iter())
    }

    fn log_chance(&self, curve: Curve, rate: f64, misses: Misses) -> f64 {
        let share = curve.share(rate, misses.allowed.max(1e-4));
        let (count, of) = (misses.count as f64, misses.of as f64);
        // A queue near its service rate keeps its length for many requests, which then all miss or none do.
        let is_unknown = self.service_rate.is_infinite() && self.trials[0].on_latency[self.threshold];
        let load = if is_unknown { 0.7 } else { (rate / self.service_rate).min(0.99) };
        let cluster = CLUSTER + (2.0 * load / (1.0 - load).powi(2)).min(of / 6.0);
        // A trial starts on an idle agent, so its first requests can't meet a full one.
        let exposed = (of - 2.5 * rate * self.latency_s - 2.0 * cluster).max(0.4 * of).max(count);
        // No curve is exact, so many misses place it little better than some dozens do.
        (count * share.ln() + (exposed - count) * (1.0 - share).ln()) / (cluster + count.min(of - count) / 15.0)
    }
}

#[derive(Clone, Copy)]
struct Curve {
    limit: f64,
    floor: f64,
    bend: f64,
    slope: f64,
}

impl Curve {
    /// The share of requests that miss at a rate. At the limit it is `allowed`.
    fn share(self, rate: f64, allowed: f64) -> f64 {
        let (floor, scale) = (self.floor * allowed, self.slope * self.bend);
        let rise = (allowed - floor) / scale;
        let at_limit = if rise > 30.0 { rise } else { rise.exp_m1().ln() };
        let knee = self.limit * (1.0 - self.bend * at_limit).max(0.01);
        let excess = (1.0 - knee / rate) / self.bend;
        (floor + scale * (excess.max(0.0) + (-excess.abs()).exp().ln_1p())).clamp(1e-6, 0.95)
    }
}

fn logistic(value: f64) -> f64 {
    1.0 / (1.0 + (-value).exp())
}

/// The logarithm of the sum of numbers that are given by their logarithms.
fn log_of_sum(logs: impl Iterator<Item = f64> + Clone) -> f64 {
    let most = logs.clone().fold(f64::MIN, f64::max);
    most + logs.map(|log| (log - most).exp()).sum::<f64>().ln()
}
