//! The measured requests in the order of their numbers, with what became of each. It is all that a caller can see.
//!
//! A request keeps its number in any shard, so the cohorts of shards add up to those of one run.

use derive_more::AddAssign;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Batch, Outcome};
use crate::base::units::{MICROSECOND, MILLISECOND, Nanos, SECOND};

const MOST_COHORTS: u64 = 256;
const MOST_BATCHES: u64 = 16;
/// The unit of [`log2`].
const OCTAVE: f64 = 65_536.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cohorts {
    /// Row `i` has the requests whose number, shifted right by `shift`, is `first + i`.
    shift: u32,
    first: u64,
    rows: Vec<Cohort>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, AddAssign)]
struct Cohort {
    ended: u64,
    timed_out: u64,
    /// Turned away, as by an agent that is full.
    refused: u64,
    completed: u64,
    #[serde(default)]
    tokens: u64,
    /// These sums are over the completed requests.
    #[serde(with = "As::<DisplayFromStr>")]
    dues: u128,
    #[serde(with = "As::<DisplayFromStr>")]
    latencies: u128,
    #[serde(with = "As::<DisplayFromStr>")]
    logs: u128,
    #[serde(with = "As::<DisplayFromStr>")]
    log_squares: u128,
}

/// The logarithm of a time in microseconds, to within a tenth of an octave. A float's bits give it at no cost,
/// and as an integer, so that sums don't depend on their order.
#[inline]
fn log2(time: Nanos) -> u64 {
    u64::from((((time / MICROSECOND + 1) as f32).to_bits() - 1_f32.to_bits()) >> 7)
}

impl Cohort {
    fn batch(&self) -> Batch {
        let mean = |sum: u128| sum as f64 / self.completed as f64;
        Batch {
            ended: self.ended,
            completed: self.completed,
            due_s: mean(self.dues) / SECOND as f64,
            latency_ms: mean(self.latencies) / MILLISECOND as f64,
            log2_mean: mean(self.logs) / OCTAVE,
            log2_variance: (mean(self.log_squares) - mean(self.logs).powi(2)).max(0.0) / OCTAVE.powi(2),
        }
    }
}

impl Cohorts {
    #[inline]
    pub fn record(&mut self, number: u64, due: Nanos, outcome: Outcome, latency: Nanos) {
        let row = self.row(number);
        row.ended += 1;
        match outcome {
            Outcome::Completed => {
                let log = log2(latency);
                row.completed += 1;
                row.dues += u128::from(due);
                row.latencies += u128::from(latency);
                row.logs += u128::from(log);
                row.log_squares += u128::from(log * log);
            }
            Outcome::TimedOut => row.timed_out += 1,
            _ => {}
        }
    }

    pub fn record_refusal(&mut self, number: u64) {
        self.row(number).refused += 1;
    }

    #[inline]
    pub fn record_tokens(&mut self, number: u64, tokens: u64) {
        self.row(number).tokens += tokens;
    }

    /// The standard deviation of a request's tokens, by the method of batch means.
    pub fn tokens_deviation(&self) -> Option<f64> {
        let sum = |count: fn(&Cohort) -> u64| self.rows.iter().map(count).sum::<u64>() as f64;
        let (tokens, ended, rows) = (sum(|row| row.tokens), sum(|row| row.ended), sum(|row| row.ended.min(1)));
        let squares: f64 =
            self.rows.iter().map(|row| (row.tokens as f64 - tokens / ended * row.ended as f64).powi(2)).sum();
        (tokens > 0.0 && rows > 1.0).then(|| (squares / ended * rows / (rows - 1.0)).sqrt())
    }

    #[inline]
    fn row(&mut self, number: u64) -> &mut Cohort {
        if (number >> self.shift).wrapping_sub(self.first) >= self.rows.len() as u64 {
            self.extend_to(number);
        }
        &mut self.rows[((number >> self.shift) - self.first) as usize]
    }

    #[cold]
    fn extend_to(&mut self, number: u64) {
        if self.rows.is_empty() {
            self.first = number >> self.shift;
            self.rows.push(Cohort::default());
        }
        loop {
            let place = number >> self.shift;
            let (first, last) = (self.first.min(place), (self.first + self.rows.len() as u64 - 1).max(place));
            if last - first < MOST_COHORTS {
                self.rows.splice(..0, (first..self.first).map(|_| Cohort::default()));
                self.rows.resize((last - first + 1) as usize, Cohort::default());
                self.first = first;
                return;
            }
            self.double();
        }
    }

    fn double(&mut self) {
        let (halves, first) = (std::mem::take(&mut self.rows), self.first);
        (self.shift, self.first) = (self.shift + 1, first / 2);
        for (place, half) in (first..).zip(halves) {
            match self.rows.get_mut((place / 2 - self.first) as usize) {
                Some(row) => *row += half,
                None => self.rows.push(half),
            }
        }
    }

    /// Adds those of a process whose clock started `offset` later.
    pub(crate) fn merge(&mut self, other: &Self, offset: Nanos) {
        while self.shift < other.shift {
            self.double();
        }
        for (place, row) in (other.first..).zip(&other.rows) {
            let dues = row.dues + u128::from(offset) * u128::from(row.completed);
            *self.row(place << other.shift) += Cohort { dues, ..*row };
        }
    }

    /// Whether ones that were read from a file can be added to others.
    pub(crate) fn are_sound(&self, offered: u64) -> bool {
        let fits = |row: &Cohort| {
            row.completed.max(row.timed_out).max(row.refused).max(row.ended) <= offered
                && row.tokens < 1 << 48
                && row.dues.max(row.latencies).max(row.logs).max(row.log_squares) < 1 << 100
        };
        self.shift < 56
            && self.first < 1 << (56 - self.shift)
            && self.rows.len() as u64 <= MOST_COHORTS
            && self.rows.iter().all(fits)
    }

    /// Batches with about as many completed requests each, and two at least where there are as many.
    pub fn batches(&self) -> Vec<Batch> {
        let completed: u64 = self.rows.iter().map(|row| row.completed).sum();
        let count = (completed / 2).clamp(1, MOST_BATCHES);
        let (mut batches, mut open, mut so_far) = (Vec::new(), Cohort::default(), 0);
        for row in &self.rows {
            open += *row;
            so_far += row.completed;
            if open.completed > 0 && so_far * count >= (batches.len() as u64 + 1) * completed {
                batches.push(std::mem::take(&mut open).batch());
            }
        }
        batches
    }

    /// If many requests were refused: about when the first of them was due, in seconds, and how many of the later
    /// requests completed.
    pub fn once_full(&self) -> Option<(f64, u64)> {
        // The row with the first refusal also has requests that found room.
        let (before, after) = self.rows.split_at(self.rows.iter().position(|row| row.refused > 0)? + 1);
        let last_due_s = before.iter().rfind(|row| row.completed > 0)?.batch().due_s;
        let sum = |count: fn(&Cohort) -> u64| after.iter().map(count).sum::<u64>();
        (sum(|row| row.refused) >= 10).then(|| (last_due_s, sum(|row| row.completed)))
    }

    /// Whether the first requests completed, and nearly all of the last eighth timed out.
    pub fn end_in_timeouts(&self) -> bool {
        let awaited = || self.rows.iter().filter(|row| row.completed + row.timed_out > 0);
        let mut last = Cohort::default();
        for row in awaited().rev().take(awaited().count().div_ceil(8)) {
            last += *row;
        }
        // After a warm-up, only the last few that got through may be left to see.
        let completed_from = |row| awaited().skip(row).map(|row| row.completed).sum::<u64>();
        let began_well = awaited().next().is_some_and(|first| first.completed > first.timed_out)
            || completed_from(0) >= 5 && completed_from(awaited().count().div_ceil(4)) == 0;
        began_well && last.timed_out >= 10 && last.timed_out > 9 * last.completed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(numbers: impl Iterator<Item = u64>, clock: Nanos) -> Cohorts {
        let mut cohorts = Cohorts::default();
        for number in numbers {
            let outcome = if number % 7 == 0 { Outcome::Failed } else { Outcome::Completed };
            cohorts.record(number, number * SECOND - clock, outcome, number * number % 9973 * MILLISECOND);
        }
        cohorts
    }

    #[test]
    fn timeouts_show_a_queue_only_if_they_take_over() {
        let ends_in_timeouts = |times_out: fn(u64) -> bool| {
            let mut cohorts = Cohorts::default();
            for number in 0..1000 {
                cohorts.record(number, 0, if times_out(number) { Outcome::TimedOut } else { Outcome::Completed }, 0);
            }
            cohorts.end_in_timeouts()
        };
        assert!(ends_in_timeouts(|number| number > 50));
        assert!(
            !ends_in_timeouts(|number| number % 3 == 2) && !ends_in_timeouts(|number| (300..600).contains(&number))
        );
    }

    #[test]
    fn shards_add_up_to_the_whole_in_any_order_and_on_any_clock() {
        for numbers in [3..9, 1001..1500, 77..20_000] {
            let mut merged = Cohorts::default();
            merged.merge(&of(numbers.clone().filter(|number| *number < 100).rev(), 0), 0);
            for shard in 0..3 {
                let own = numbers.clone().filter(|number| *number >= 100 && number % 3 == shard);
                merged.merge(&of(own.rev(), shard * SECOND), shard * SECOND);
            }
            let whole = of(numbers.clone(), 0).batches();
            assert_eq!(merged.batches(), whole);
            let completed = numbers.filter(|number| number % 7 != 0).count() as u64;
            assert_eq!(whole.iter().map(|batch| batch.completed).sum::<u64>(), completed);
        }
    }
}
