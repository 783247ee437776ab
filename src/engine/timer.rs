//! Timers, and how the engine sets and disowns them.

use super::Sink;
use crate::base::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A task's work, or its next chunk.
    Step,
    /// An attempt's timeout, or its answer.
    Attempt,
    Poll,
    /// A call's hedge, or the end of its backoff.
    Call,
    Transit,
    Arrival,
    Think,
    ArrivalsEnd,
    Deadline,
}

const KINDS: [Kind; 9] = [
    Kind::Step,
    Kind::Attempt,
    Kind::Poll,
    Kind::Call,
    Kind::Transit,
    Kind::Arrival,
    Kind::Think,
    Kind::ArrivalsEnd,
    Kind::Deadline,
];
const INDEX_BITS: u32 = 28;

/// Time, sequence number, kind and index in one integer, so that one comparison orders timers by time
/// and then by when they were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer(u128);

impl Timer {
    /// A timer that nothing owns, for exercising a queue.
    pub fn blank(at: Nanos, sequence: u32) -> Self {
        Self(u128::from(at) << 64 | u128::from(sequence) << 32)
    }

    #[inline]
    pub fn at(self) -> Nanos {
        (self.0 >> 64) as Nanos
    }

    /// Whether it starts a request of the load.
    pub fn is_arrival(self) -> bool {
        matches!(self.kind(), Kind::Arrival | Kind::Think)
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        KINDS[(self.0 as u32 >> INDEX_BITS) as usize]
    }

    #[inline]
    pub(super) fn index(self) -> u32 {
        self.0 as u32 & ((1 << INDEX_BITS) - 1)
    }
}

/// The sequence number of the one timer that its holder wants; zero for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Alarm(u32);

impl Alarm {
    #[inline]
    pub fn rings_for(self, timer: Timer) -> bool {
        self.0 == (timer.0 >> 32) as u32
    }

    #[inline]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

/// Counts the alarms that are set, which tells a driver whether there is anything to wait for.
#[derive(Default)]
pub(super) struct Clock {
    sequence: u32,
    set: usize,
    /// Those of them that are only polls.
    pub polls: usize,
}

impl Clock {
    /// Sets a timer that can't be disowned.
    #[inline(always)]
    pub fn start(&mut self, sink: &mut impl Sink, kind: Kind, index: u32, at: Nanos) -> Alarm {
        self.sequence = self.sequence.checked_add(1).unwrap_or(1);
        let tail = u64::from(self.sequence) << 32 | (kind as u64) << INDEX_BITS | u64::from(index);
        sink.set_timer(Timer(u128::from(at) << 64 | u128::from(tail)));
        Alarm(self.sequence)
    }

    /// Replaces whatever timer `alarm` had.
    #[inline(always)]
    pub fn set(&mut self, alarm: &mut Alarm, sink: &mut impl Sink, kind: Kind, index: u32, at: Nanos) {
        self.set += usize::from(!alarm.is_set());
        *alarm = self.start(sink, kind, index, at);
    }

    /// It doesn't return whether it was set: Rust 1.95 miscompiles a comparison that is both counted and branched on.
    #[inline]
    pub fn clear(&mut self, alarm: &mut Alarm) {
        self.set -= usize::from(std::mem::take(alarm).is_set());
    }

    pub fn is_running(&self) -> bool {
        self.set > 0
    }

    pub fn only_polls(&self) -> bool {
        self.set == self.polls
    }
}
