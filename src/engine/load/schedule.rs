//! Decides when each conversation of an open loop is due.
//!
//! Due times depend on the scenario and the seed alone, so a slow target can't thin its own load.

use std::collections::VecDeque;

use rand::RngExt;
use rand_distr::Exp1;

use crate::{
    base::{
        random::{Key, Purpose},
        shard::Shard,
        units::{Nanos, SECOND, seconds},
    },
    scenario::{Load, Shape, Stage},
};

/// A conversation's number, and when it is due.
type Arrival = (u64, Nanos);

/// One shard's arrivals, drawn once and dealt to its pacers in turn.
#[derive(Default)]
pub struct Dealer {
    schedule: Schedule,
    shard: Shard,
    dealt: u64,
    /// By pacer: what it has been dealt and not yet asked for.
    hands: Vec<VecDeque<Arrival>>,
    /// The number of the last arrival of any shard, if the load is counted, and when it is due once that is drawn.
    last: Option<(u64, Option<Nanos>)>,
}

impl Dealer {
    /// `bound` is how many requests all shards make at most.
    pub fn new(shard: Shard, pacers: usize, bound: Option<u64>) -> Self {
        let last = bound.and_then(|bound| bound.checked_sub(1)).map(|number| (number, None));
        Self { shard, hands: vec![VecDeque::new(); pacers], last, ..Self::default() }
    }

    pub fn last_due(&self) -> Option<Nanos> {
        self.last?.1
    }

    #[inline]
    pub fn next(&mut self, load: &Load, root: Key, pacer: usize) -> Option<Arrival> {
        if let Some(arrival) = self.hands[pacer].pop_front() {
            return Some(arrival);
        }
        loop {
            let number = self.shard.nth(self.dealt);
            if let Some((last, due @ None)) = &mut self.last
                && *last <= number
            {
                *due = self.schedule.due(load, root, *last);
            }
            let arrival = (number, self.schedule.due(load, root, number)?);
            let hand = if self.hands.len() == 1 { 0 } else { (self.dealt % self.hands.len() as u64) as usize };
            self.dealt += 1;
            if hand == pacer {
                return Some(arrival);
            }
            self.hands[hand].push_back(arrival);
        }
    }
}

/// A cursor over the whole load's arrivals. It only moves forwards.
#[derive(Default)]
struct Schedule {
    /// The first conversation whose gap hasn't been drawn.
    undrawn: u64,
    /// Requests expected so far: the integral of the rate up to the latest arrival.
    expected: f64,
    stage: usize,
    /// The time at which the stage starts, and the requests expected by then.
    stage_start: (Nanos, f64),
}

impl Load {
    /// The rate at which a counted load's requests happen to be due with this seed, from the first to the last.
    pub fn drawn_rate(&self, seed: u64) -> Option<f64> {
        let (mut schedule, root) = (Schedule::default(), Key::seeded(seed));
        let first = schedule.due(self, root, 0).filter(|_| self.requests.is_some())?;
        let (mut before_last, mut last) = (0, first);
        for number in 1.. {
            let Some(due) = schedule.due(self, root, number) else { break };
            if due > last {
                (before_last, last) = (self.turns.first(number), due);
            }
        }
        (last > first).then(|| before_last as f64 / seconds(last - first))
    }
}

impl Schedule {
    /// `None` if the load ends before this conversation. Skipping to it costs one draw for each Poisson arrival in
    /// between, and nothing for any other kind.
    #[inline]
    fn due(&mut self, load: &Load, root: Key, number: u64) -> Option<Nanos> {
        let due = match &load.shape {
            Shape::Trace(rows) => rows.get(number as usize)?.at,
            Shape::Rate { stages, poisson, burst } => {
                let size = *burst as f64 * load.turns.mean();
                if *poisson {
                    let gaps = root.to(Purpose::Arrival);
                    while self.undrawn <= number {
                        self.expected += size * gaps.at(self.undrawn).rng().sample::<f64, _>(Exp1);
                        self.undrawn += burst;
                    }
                } else {
                    self.expected = (number / burst) as f64 * size;
                }
                self.time_of_expected(stages)?
            }
            Shape::Users(_) => return None,
        };
        let in_time = load.duration.is_none_or(|duration| due < duration);
        (in_time && load.requests.is_none_or(|requests| load.turns.first(number) < requests)).then_some(due)
    }

    /// Inverts the integral of the rate. Within a stage it is `from·t + slope·t²/2`.
    #[inline]
    fn time_of_expected(&mut self, stages: &[Stage]) -> Option<Nanos> {
        loop {
            let &Stage { from, to, duration } = stages.get(self.stage)?;
            let (start, before) = self.stage_start;
            let (within, whole) = ((self.expected - before).max(0.0), f64::midpoint(from, to) * seconds(duration));
            // The margin keeps rounding from pulling a stage's first arrival into the one before.
            if within < whole * (1.0 - 1e-12) {
                let time = if from == to {
                    within / from
                } else {
                    let slope = (to - from) / seconds(duration);
                    ((from * from + 2.0 * slope * within).max(0.0).sqrt() - from) / slope
                };
                return Some(start.saturating_add((time * SECOND as f64 + 0.5) as Nanos));
            }
            self.stage += 1;
            self.stage_start = (start.saturating_add(duration), before + whole);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::plan;

    #[test]
    fn the_pacers_of_all_shards_make_up_the_whole_schedule() {
        for arrivals in
            ["rate = 50", "rate = 50, burst = 3", "rate = 50, arrivals = 'constant'", "stages = '9s to 30/s'"]
        {
            let plan = plan(&format!("load = {{ target = 'a', {arrivals}, requests = 100 }}\n[agents.a]"));
            let load = plan.load.as_ref().unwrap();
            let all_of = |shards: u32, pacers: usize| {
                let mut all = Vec::new();
                for shard in 0..shards {
                    let mut dealer = Dealer::new(format!("{shard}/{shards}").parse().unwrap(), pacers, Some(100));
                    for pacer in (0..pacers).rev() {
                        all.extend(std::iter::from_fn(|| dealer.next(load, Key::seeded(1), pacer)));
                    }
                }
                all.sort_unstable();
                all
            };
            assert_eq!(all_of(1, 1).len(), 100);
            assert_eq!(all_of(7, 3), all_of(1, 1), "{arrivals}");
        }
    }
}
