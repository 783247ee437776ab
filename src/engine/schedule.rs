//! Decides when each conversation of an open loop is due.
//!
//! Due times depend on the scenario and the seed alone, so a slow target can't thin its own load.

use rand::RngExt;
use rand_distr::Exp1;

use crate::{
    base::{
        random::{Key, Purpose},
        units::{Nanos, SECOND, seconds},
    },
    scenario::{Load, Shape, Stage},
};

/// A cursor over the schedule.
#[derive(Clone, Default)]
pub struct Schedule {
    next: u64,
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
        let (_, first) = schedule.next(self, root).filter(|_| self.requests.is_some())?;
        let (mut before_last, mut last) = (0, first);
        while let Some((number, due)) = schedule.next(self, root) {
            if due > last {
                (before_last, last) = (self.turns.first(number), due);
            }
        }
        (last > first).then(|| before_last as f64 / seconds(last - first))
    }
}

impl Schedule {
    /// The next conversation's number and due time.
    #[inline]
    pub fn next(&mut self, load: &Load, root: Key) -> Option<(u64, Nanos)> {
        let number = self.next;
        self.next += 1;
        let due = match &load.shape {
            Shape::Trace(rows) => rows.get(number as usize)?.at,
            Shape::Rate { stages, poisson, burst } => {
                let size = *burst as f64 * load.turns.mean();
                if !poisson {
                    self.expected = (number / burst) as f64 * size;
                } else if *burst == 1 || number.is_multiple_of(*burst) {
                    self.expected += size * root.to(Purpose::Arrival).at(number).rng().sample::<f64, _>(Exp1);
                }
                self.time_of_expected(stages)?
            }
            Shape::Users(_) => return None,
        };
        let in_time = load.duration.is_none_or(|duration| due < duration);
        (in_time && load.requests.is_none_or(|requests| load.turns.first(number) < requests)).then_some((number, due))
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
