//! How a request or a task ended.

use std::ops::{AddAssign, Index, IndexMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Rejected,
    Canceled,
    TimedOut,
    /// A transport or protocol error.
    Errored,
    /// Left at an interrupt.
    Abandoned,
    /// Never sent.
    Dropped,
    Unfinished,
}

impl Outcome {
    pub const NAMES: [(&str, Self); 9] = [
        ("completed", Self::Completed),
        ("failed", Self::Failed),
        ("rejected", Self::Rejected),
        ("canceled", Self::Canceled),
        ("timed_out", Self::TimedOut),
        ("errored", Self::Errored),
        ("abandoned", Self::Abandoned),
        ("dropped", Self::Dropped),
        ("unfinished", Self::Unfinished),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// A count of each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcomes {
    pub completed: u64,
    pub failed: u64,
    pub rejected: u64,
    pub canceled: u64,
    pub timed_out: u64,
    pub errored: u64,
    pub abandoned: u64,
    pub dropped: u64,
    pub unfinished: u64,
}

macro_rules! count_of {
    ($outcome:expr, $($counts:tt)+) => {
        match $outcome {
            Outcome::Completed => $($counts)+.completed,
            Outcome::Failed => $($counts)+.failed,
            Outcome::Rejected => $($counts)+.rejected,
            Outcome::Canceled => $($counts)+.canceled,
            Outcome::TimedOut => $($counts)+.timed_out,
            Outcome::Errored => $($counts)+.errored,
            Outcome::Abandoned => $($counts)+.abandoned,
            Outcome::Dropped => $($counts)+.dropped,
            Outcome::Unfinished => $($counts)+.unfinished,
        }
    };
}

impl Index<Outcome> for Outcomes {
    type Output = u64;

    fn index(&self, outcome: Outcome) -> &u64 {
        count_of!(outcome, &self)
    }
}

impl IndexMut<Outcome> for Outcomes {
    #[inline]
    fn index_mut(&mut self, outcome: Outcome) -> &mut u64 {
        count_of!(outcome, &mut self)
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        for (outcome, count) in other.iter() {
            self[outcome] += count;
        }
    }
}

impl Outcomes {
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u64)> {
        Outcome::NAMES.into_iter().map(|(_, outcome)| (outcome, self[outcome]))
    }

    /// For `started` ones of which the open can't be counted.
    pub fn count_rest_as_unfinished(&mut self, started: u64) {
        self.unfinished += started.saturating_sub(self.total());
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }
}
