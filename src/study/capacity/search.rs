//! Decides which rate to try next with a bounded number of requests, and what the trials so far prove.
//!
//! It climbs in short trials until requests queue or a threshold fails. It then measures the service rate under a
//! mild overload, or closes in on the threshold's limit. Lengths are in latencies, so a slow agent takes no more
//! requests than a quick one.

use super::{
    evidence::{Misses, Trial},
    limit::Limit,
    rounded,
    service::Service,
};

/// Fewer requests show nothing.
const LEAST: f64 = 16.0;
/// The latencies that a trial must last for a queue to show.
const LATENCIES: f64 = 4.0;
/// The first rate has two requests in flight, unless that takes more than this many a second.
const MOST_FIRST_RATE: f64 = 50.0;
const CLIMB: f64 = 3.0;
const OVERLOAD: f64 = 1.5;
/// The search ends once it has the capacity to within this share.
const PRECISION: f64 = 0.04;
/// A quick agent is watched for this many seconds if the requests allow, since its first moments may not be typical.
const STEADY_S: f64 = 10.0;

pub struct Search {
    pub trials: Vec<Trial>,
    /// The mean latency of some requests that were sent one at a time, and how many completed.
    pub alone: (f64, u64),
    pub first_rate: Option<f64>,
    /// The requests of a conversation, and those that are due at once.
    pub turns: u64,
    pub burst: u64,
    /// How long a request may take before it is given up.
    pub timeout_s: f64,
    pub most_requests: u64,
}

/// Where the capacity lies.
pub struct Finding {
    /// `None` if no limit was found, or no rate met the thresholds.
    pub estimate: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

fn highest(rates: impl Iterator<Item = f64>) -> Option<f64> {
    rates.reduce(f64::max)
}

impl Search {
    /// The mean latency of a request that doesn't wait.
    pub fn latency_s(&self) -> f64 {
        let first_queued = self.lowest(|trial| trial.queued).map_or(f64::INFINITY, |trial| trial.rate);
        let (mut time, mut count) = (self.alone.0 * self.alone.1.max(1) as f64, self.alone.1.max(1));
        for trial in self.trials.iter().filter(|trial| trial.rate * CLIMB <= 1.01 * first_queued) {
            for batch in &trial.batches {
                time += batch.latency_s() * batch.completed as f64;
                count += batch.completed;
            }
        }
        (time / count as f64).max(1e-6)
    }

    pub fn lowest(&self, is_wanted: impl Fn(&Trial) -> bool) -> Option<&Trial> {
        self.trials.iter().filter(|trial| is_wanted(trial)).min_by(|a, b| a.rate.total_cmp(&b.rate))
    }

    pub fn service(&self) -> Option<Service> {
        let latency_s = self.latency_s();
        let sound = || self.trials.iter().filter(|trial| !trial.surely_misses);
        let (completed, sent) = sound().fold((1, 1), |sum, trial| (sum.0 + trial.completed, sum.1 + trial.requests));
        let success = completed as f64 / sent as f64;
        // A queue that came by chance is belied by a longer trial that was served faster.
        let is_belied = |trial: &Trial| {
            let own = Service::measure([trial].into_iter(), latency_s, success).map_or(0.0, |found| found.rate);
            let longer = sound().filter(|other| !other.queued && other.requests >= trial.requests);
            highest(longer.map(|other| other.least_served(latency_s))).is_some_and(|least| least > 1.15 * own)
        };
        Service::measure(self.trials.iter().filter(|trial| trial.queued && !is_belied(trial)), latency_s, success)
    }

    fn limit(&self, service: Option<Service>) -> Option<Limit> {
        Limit::locate(&self.trials, service, self.latency_s())
    }

    /// Whether enough requests met the thresholds at this rate. Those at higher rates count too, as they had it harder.
    fn is_proven(&self, rate: f64) -> bool {
        let mut above: Vec<_> = self.trials.iter().filter(|trial| trial.rate >= rate).collect();
        above.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        let holds = |threshold: usize| {
            let (mut count, mut of) = (0, 0);
            let mut each = above.iter().filter_map(|trial| trial.misses[threshold]).peekable();
            each.peek().is_none()
                || each.any(|misses| {
                    (count, of) = (count + misses.count, of + misses.of);
                    // A search with few requests can ask for no more than a clean share of them.
                    Misses { count, of, ..misses }.are_surely_few() || count == 0 && of >= self.most_requests / 4
                })
        };
        above.iter().any(|trial| trial.meets) && (0..above[0].misses.len()).all(holds)
    }

    /// The highest rate that can't be much above the service rate.
    fn most_stable(&self, service: Option<Service>) -> f64 {
        let latency_s = self.latency_s();
        let calm = self.trials.iter().filter(|trial| !trial.queued && !trial.surely_misses);
        let served = 1.08 * highest(calm.map(|trial| trial.least_served(latency_s))).unwrap_or(0.0);
        service.map_or(served, |service| service.rate.min(served.max(1.08 * service.low())))
    }

    /// The highest rate that a rate limiter is shown to allow, beyond its usual burst of one second's worth. It is
    /// infinite if the limit is plainly another: a queue, or a threshold that fails with nothing turned away.
    fn sustained(&self, service: Option<Service>, limit: Option<&Limit>) -> f64 {
        let loses_requests = |trial: &Trial| !trial.meets && trial.completed < trial.requests;
        if service.is_some() || limit.is_some() && !self.trials.iter().any(loses_requests) {
            return f64::INFINITY;
        }
        let allowed = |trial: &Trial| {
            (if trial.meets { trial.requests } else { trial.completed }) as f64
                / (trial.requests as f64 / trial.rate + 1.0)
        };
        highest(self.trials.iter().map(allowed)).unwrap_or(0.0)
    }

    /// By trial: whether its rate is shown to be borne.
    pub fn passes(&self) -> Vec<bool> {
        let service = self.service();
        self.passes_below(service, self.limit(service).as_ref())
    }

    fn passes_below(&self, service: Option<Service>, limit: Option<&Limit>) -> Vec<bool> {
        let stable = self.most_stable(service).min(1.1 * self.sustained(service, limit));
        let is_borne = |rate: f64| limit.map_or_else(|| self.is_proven(rate), |limit| rate <= most_borne(limit));
        self.trials.iter().map(|trial| trial.meets && trial.rate <= stable && is_borne(trial.rate)).collect()
    }

    fn highest_pass(&self, service: Option<Service>, limit: Option<&Limit>) -> Option<f64> {
        let passed = self.trials.iter().zip(self.passes_below(service, limit)).filter(|(_, passes)| *passes);
        highest(passed.map(|(trial, _)| trial.rate))
    }

    pub fn finding(&self) -> Finding {
        let service = self.service();
        let limit = self.limit(service);
        let passed = self.highest_pass(service, limit.as_ref());
        let sustained = self.sustained(service, limit.as_ref());
        match (limit, service) {
            // Trials that short may all have lived on a burst.
            (Some(limit), _) if sustained > 0.0 && limit.quantile(0.5) > 1.25 * sustained => {
                Finding { estimate: None, low: passed, high: Some(limit.quantile(0.975)) }
            }
            (Some(limit), _) => {
                // With no trial that met the thresholds, it may be that no rate does.
                let [low, estimate] =
                    [0.025, 0.5].map(|chance| self.lowest(|trial| trial.meets).map(|_| limit.quantile(chance)));
                let low = low.filter(|_| self.lowest(|_| true).is_some_and(|lowest| !lowest.surely_misses));
                Finding { estimate, low, high: Some(limit.quantile(0.975)) }
            }
            (None, Some(service)) if self.is_proven(0.9 * service.rate) => {
                Finding { estimate: Some(service.stable()), low: Some(service.low()), high: Some(service.high()) }
            }
            (None, Some(service)) => Finding { estimate: None, low: passed, high: Some(service.high()) },
            (None, None) => Finding { estimate: None, low: passed, high: None },
        }
    }

    /// The fewest requests in which a rate can show a queue.
    pub fn least_requests(&self, rate: f64) -> f64 {
        (LATENCIES * rate * self.latency_s() * self.turns as f64).max(LEAST).max((4 * self.burst * self.turns) as f64)
    }

    /// The next trial's rate and requests, out of `left`.
    pub fn next(&self, left: u64) -> Option<(f64, u64)> {
        let (service, left) = (self.service(), left as f64);
        let (rate, requests) = match (self.limit(service), service) {
            (Some(limit), _) => self.close_in(&limit, service, left),
            (None, Some(service)) => self.settle(service, left),
            (None, None) => self.climb(left),
        }?;
        let rate = rounded(rate);
        let least = self.least_requests(rate);
        (left >= 0.75 * least && rate <= crate::base::limits::RATE_PER_S)
            .then(|| (rate, requests.max(least).min(left).ceil() as u64))
    }

    fn climb(&self, left: f64) -> Option<(f64, f64)> {
        let affordable = left / (LATENCIES * self.latency_s() * self.turns as f64);
        let Some(top) = highest(self.trials.iter().map(|trial| trial.rate)) else {
            let first = self.first_rate.unwrap_or((2.0 / self.latency_s()).min(MOST_FIRST_RATE));
            return Some((first.min(affordable / 4.0), 0.0));
        };
        // The last trial has twice the length, so that it proves its own rate.
        let rate = if affordable >= CLIMB * top { CLIMB * top } else { (affordable / 2.0).max(top) };
        let is_last = rate < CLIMB * top;
        let is_worthwhile = rate > 1.2 * top || self.highest_pass(None, None) < Some(top);
        (!is_last || is_worthwhile).then_some((rate, if is_last { left } else { 0.0 }))
    }

    /// An overload that measures the service rate further, if `spare` requests are enough for one.
    fn overload(&self, service: Service, spare: f64) -> Option<(f64, f64)> {
        let rate = OVERLOAD * service.rate;
        // The queue must stay short enough for its last request not to time out.
        let most = (service.rate * self.timeout_s / 2.0 / (1.0 - 1.0 / OVERLOAD)).max(2.0 * LEAST);
        let wanted = (3.0 * service.requests).max(2.0 * self.least_requests(rate)).max(100.0).min(most);
        // What would be too little for another trial goes into this one.
        (spare >= self.least_requests(rate))
            .then(|| (rate, if spare < 1.5 * wanted { spare.min(most) } else { wanted }))
    }

    /// No threshold is in doubt. It measures the service rate, and then tries a rate just below it.
    fn settle(&self, service: Service, left: f64) -> Option<(f64, f64)> {
        let last_trial = self.least_requests(service.rate).max(40.0);
        let is_known = service.margin <= PRECISION && service.requests >= 100.0 && service.seconds >= STEADY_S;
        if !(is_known && self.is_proven(service.rate))
            && let Some(overload) = self.overload(service, left - last_trial)
        {
            return Some(overload);
        }
        let rate = (0.99 * service.stable()).min(0.995 * self.most_stable(Some(service)));
        let tries = self.trials.iter().filter(|trial| (0.95 * rate..=service.rate).contains(&trial.rate)).count();
        let is_unproven = self.highest_pass(Some(service), None) < Some(0.95 * rate) && tries < 3;
        is_unproven.then_some((rate, last_trial.max(rate * STEADY_S)))
    }

    /// A threshold may be the limit. It tries the likeliest limit, in longer trials as that gets clearer.
    fn close_in(&self, limit: &Limit, service: Option<Service>, left: f64) -> Option<(f64, f64)> {
        let lowest = self.lowest(|_| true)?;
        if lowest.surely_misses {
            return self.descend(lowest);
        }
        let [low, middle, high] = [0.025, 0.5, 0.975].map(|chance| limit.quantile(chance));
        let share = self.most_requests as f64 / if high > 3.0 * low { 20.0 } else { 8.0 };
        // A generous bound is no reason for one trial to outweigh all before it.
        let so_far: u64 = self.trials.iter().map(|trial| trial.requests).sum();
        let mut requests = share.min(so_far.max(250) as f64).max(1.5 * self.least_requests(middle));
        if middle > 1.1 * self.sustained(service, Some(limit)) {
            // Only a long trial tells a rate limiter's rate from its burst.
            requests = requests.max((1.2 * STEADY_S * middle).min(0.45 * left));
        }
        let is_narrow = high < (1.0 + 2.0 * PRECISION) * low;
        if is_narrow || left < 2.0 * requests {
            // The last trial shows a rate that passes.
            let rate = 0.98 * most_borne(limit);
            let is_shown = self.highest_pass(service, Some(limit)) > Some(0.92 * rate);
            return if is_shown { (!is_narrow).then_some((middle, left)) } else { Some((rate, requests)) };
        }
        let is_the_doubt = |service: &Service| service.margin > 2.0 * PRECISION && middle > 0.9 * service.low();
        let overload = service.filter(is_the_doubt).and_then(|service| self.overload(service, left / 3.0));
        // Just above the limit there are more misses to count. Further above, they rule out a slow rise.
        let is_open_above = high / middle > (middle / low).powi(2);
        let rate = (1.03 * middle).max(if is_open_above { (middle * high).sqrt() } else { limit.quantile(0.6) });
        let rate = service.map_or(rate, |service| rate.min(service.stable()));
        overload.or(Some((rate, requests)).filter(|_| rate >= self.least_rate()))
    }

    /// Below this, requests hardly meet each other or any limit on their rate.
    fn least_rate(&self) -> f64 {
        (0.1 / self.latency_s()).min(0.1)
    }

    /// Even the lowest rate has failed.
    fn descend(&self, lowest: &Trial) -> Option<(f64, f64)> {
        let lost = |trial: &Trial| 1.0 - trial.completed as f64 / trial.requests.max(1) as f64;
        // Failures that don't thin out with the load are not its doing, unless nearly all are turned away.
        let is_no_better =
            |higher: &Trial| higher.rate > 3.0 * lowest.rate && lost(lowest) > 0.7 * lost(higher) && lost(higher) < 0.5;
        let rate = lowest.rate / if lost(lowest) > 0.5 { 4.0 } else { 2.0 };
        (rate >= self.least_rate() && !self.trials.iter().any(is_no_better)).then_some((rate, 2.0 * LEAST))
    }
}

/// The highest rate that is likely below the limit, and surely not a tenth above it.
fn most_borne(limit: &Limit) -> f64 {
    limit.quantile(0.5).min(1.1 * limit.quantile(0.02))
}
