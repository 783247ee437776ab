//! Scores each verdict on a grid of agents whose truth is known. `docs/accuracy.md` has the method and the scores.

mod capacity;
mod stability;
mod throughput;

use std::fmt::{self, Display};

const LATENCIES_S: [f64; 4] = [0.01, 1.0, 8.0, 60.0];
const SLOTS: [Option<u32>; 5] = [Some(1), Some(4), Some(16), Some(64), None];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Constant,
    /// Lognormal, with a p99 of ten times the median.
    LongTailed,
    /// A tenth of the requests fail at once, and the others take an exponential time.
    Mixed,
}

#[derive(Clone, Copy, Debug)]
struct Agent {
    /// The mean, of requests that complete.
    latency_s: f64,
    work: Work,
    slots: Option<u32>,
}

impl Agent {
    fn grid() -> impl Iterator<Item = Self> {
        let works = [Work::Constant, Work::LongTailed, Work::Mixed];
        works.into_iter().flat_map(|work| {
            SLOTS.into_iter().flat_map(move |slots| LATENCIES_S.map(|latency_s| Self { latency_s, work, slots }))
        })
    }

    fn success(self) -> f64 {
        if self.work == Work::Mixed { 0.9 } else { 1.0 }
    }

    /// The offered rate that fills its slots. One with no limit is loaded as if it had 200.
    fn full_rate(self) -> f64 {
        f64::from(self.slots.unwrap_or(200)) / self.latency_s / self.success()
    }

    fn scenario(self, seed: u64, load: &str) -> String {
        format!("seed = {seed}\nload = {{ target = 'a', drain = '100d', {load} }}\n{self}")
    }
}

impl Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mean = self.latency_s;
        let sigma = 10_f64.ln() / 2.326_348;
        let median = mean / (sigma * sigma / 2.0).exp();
        let steps = match self.work {
            Work::Constant => format!("{{ work = '{mean}s' }}"),
            Work::LongTailed => {
                format!("{{ work = {{ lognormal = {{ p50 = '{median:.7}s', p99 = '{:.7}s' }} }} }}", 10.0 * median)
            }
            Work::Mixed => format!("{{ fail = 'failed', chance = 0.1 }}, {{ work = {{ exp = '{mean}s' }} }}"),
        };
        let slots = self.slots.map_or(String::new(), |slots| format!("slots = {slots}, "));
        write!(f, "agents.a = {{ {slots}steps = [{steps}] }}")
    }
}

/// How many of some cases a thing was true of.
#[derive(Default)]
struct Score {
    hits: u32,
    cases: u32,
}

impl Score {
    fn add(&mut self, hit: bool) {
        self.cases += 1;
        if hit {
            self.hits += 1;
        }
    }

    fn share(&self) -> f64 {
        f64::from(self.hits) / f64::from(self.cases)
    }
}

impl Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} ({:.1}%)", self.hits, self.cases, 100.0 * self.share())
    }
}

/// A new seed for each run, so that no two cases share their luck.
fn seeds() -> impl FnMut() -> u64 {
    let mut seed = 0;
    move || {
        seed += 1;
        seed
    }
}

fn figures(scenario: &str) -> hopmeter::RunResult {
    hopmeter::sim::Simulation::new(&crate::support::plan(scenario))
        .figures_only()
        .run(|_| std::ops::ControlFlow::Continue(()))
}
