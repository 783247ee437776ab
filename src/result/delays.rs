//! How much the generator's own lateness adds to a latency.

use super::RunResult;
use crate::base::units::ratio;

/// Timers are this late on an idle machine.
const PRECISION_MS: f64 = 0.1;
const NOTICEABLE_MS: f64 = 5.0;
const NOTICEABLE_SHARE: f64 = 0.05;

/// The lateness that a request meets, on average.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Delays {
    /// In being sent, and in having its reply read.
    pub ends_ms: f64,
    /// Of each timer, and how many timers there were along the longest path of a request.
    pub timer_ms: f64,
    pub timers: f64,
    pub stalled_share: f64,
}

impl Delays {
    pub fn added_ms(&self) -> f64 {
        self.ends_ms + (self.timer_ms - PRECISION_MS).max(0.0) * self.timers
    }

    /// A quick agent's closed loop loses the time of every stall, though no request is delayed by much.
    pub fn distort(&self, mean_latency_ms: f64) -> bool {
        self.added_ms() > NOTICEABLE_SHARE * mean_latency_ms
            && (self.added_ms() > NOTICEABLE_MS || self.stalled_share > 2.0 * NOTICEABLE_SHARE)
    }
}

/// How many of a run's `timers` follow each other in one request. Those of tasks that run side by side don't add up.
pub(super) fn timers_in_series(result: &RunResult, timers: u64) -> f64 {
    let requests = (result.requests.offered - result.requests.outcomes.dropped) as f64;
    let request_time = requests * result.latency_all_ms.mean.unwrap_or(0.0);
    let task_times = result
        .depths
        .iter()
        .map(|depth| depth.row.outcomes.completed as f64 * depth.row.latency_ms.mean.unwrap_or(0.0));
    let abreast = ratio(task_times.fold(0.0, f64::max), request_time).unwrap_or(1.0).max(1.0);
    ratio(timers as f64, requests * abreast).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, simulate};

    #[test]
    fn lateness_adds_up_along_a_chain_but_not_across_a_fan_out() {
        let distorts = |agents: &str, timer_ms: f64| {
            let scenario = format!("load = {{ target = 'a', users = 1, requests = 10 }}\n{agents}");
            let result = simulate(&Source::parse("s", &scenario).unwrap().compile().unwrap());
            let delays = Delays { timer_ms, timers: timers_in_series(&result, 300), ..Delays::default() };
            delays.distort(result.latency_ms.mean.unwrap())
        };
        let chain = "agents.a = { layers = 30, steps = [{ work = '25ms' }, { call = 'next' }] }";
        let fan = "agents.a.steps = [{ call = 'b', fanout = 30 }]\nagents.b.steps = [{ work = '750ms' }]";
        assert_eq!([distorts(chain, 3.0), distorts(chain, 0.5), distorts(fan, 3.0)], [true, false, false]);
    }

    #[test]
    fn a_starved_loop_is_distorted_only_if_its_agent_is_quick() {
        let delays = Delays { ends_ms: 2.0, stalled_share: 0.4, ..Delays::default() };
        assert_eq!([delays.distort(3.0), delays.distort(8000.0)], [true, false]);
    }
}
