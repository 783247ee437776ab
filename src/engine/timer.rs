//! Timers. A driver keeps every timer until it is due. To cancel one, its owner only drops its handle.

use super::arena::{AttemptIndex, CallIndex, Index, MessageIndex, RequestIndex, TaskIndex};
use crate::base::units::Nanos;

/// What a timer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimerTarget {
    /// The end of a task's work or wait, or its next chunk.
    Step(TaskIndex),
    Deadline(TaskIndex),
    /// An attempt's timeout, or its answer to a question.
    Attempt(AttemptIndex),
    Poll(AttemptIndex),
    /// A call's hedge, or the end of its backoff.
    Call(CallIndex),
    /// The end of a message's network delay.
    Message(MessageIndex),
    /// The next arrival of the pacer with this number.
    Arrival(u32),
    /// The end of a user's pause between two requests.
    Think(RequestIndex),
    ArrivalsEnd,
    /// An ended task's spans should have come.
    SpansDue,
    /// The next first token or end on a replica that tasks share.
    Machine(u32),
    ModelTimeout(TaskIndex),
}

const INDEX_BITS: u32 = 28;

impl TimerTarget {
    #[inline(always)]
    fn pack(self) -> u32 {
        let (kind, place) = match self {
            Self::Step(task) => (0, task.place()),
            Self::Deadline(task) => (1, task.place()),
            Self::Attempt(attempt) => (2, attempt.place()),
            Self::Poll(attempt) => (3, attempt.place()),
            Self::Call(call) => (4, call.place()),
            Self::Message(message) => (5, message.place()),
            Self::Arrival(pacer) => (6, pacer as usize),
            Self::Think(request) => (7, request.place()),
            Self::ArrivalsEnd => (8, 0),
            Self::SpansDue => (9, 0),
            Self::Machine(machine) => (10, machine as usize),
            Self::ModelTimeout(task) => (11, task.place()),
        };
        kind << INDEX_BITS | place as u32
    }

    #[inline(always)]
    fn unpack(bits: u32) -> Self {
        let place = bits & ((1 << INDEX_BITS) - 1);
        match bits >> INDEX_BITS {
            0 => Self::Step(Index::new(place)),
            1 => Self::Deadline(Index::new(place)),
            2 => Self::Attempt(Index::new(place)),
            3 => Self::Poll(Index::new(place)),
            4 => Self::Call(Index::new(place)),
            5 => Self::Message(Index::new(place)),
            6 => Self::Arrival(place),
            7 => Self::Think(Index::new(place)),
            8 => Self::ArrivalsEnd,
            9 => Self::SpansDue,
            10 => Self::Machine(place),
            _ => Self::ModelTimeout(Index::new(place)),
        }
    }
}

/// Time, sequence number and target in one integer, so that one comparison orders timers by time and then by when
/// they were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer(u128);

impl Timer {
    /// A timer that nothing owns, for exercising a queue.
    #[inline(always)]
    pub fn blank(at: Nanos, sequence: u32) -> Self {
        Self(u128::from(at) << 64 | u128::from(sequence) << 32)
    }

    #[inline]
    pub fn at(self) -> Nanos {
        (self.0 >> 64) as Nanos
    }

    /// Whether it starts a request of the load.
    pub fn is_arrival(self) -> bool {
        matches!(self.target(), TimerTarget::Arrival(_) | TimerTarget::Think(_))
    }

    #[inline(always)]
    pub(super) fn target(self) -> TimerTarget {
        TimerTarget::unpack(self.0 as u32)
    }
}

/// The sequence number of the one timer that its owner wants, or zero for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TimerHandle(u32);

impl TimerHandle {
    #[inline]
    pub fn is_for(self, timer: Timer) -> bool {
        self.0 == (timer.0 >> 32) as u32
    }

    #[inline]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

/// Numbers the timers, and counts the handles that are set, which tells whether there is anything to wait for.
#[derive(Default)]
pub(super) struct TimerRegistry {
    sequence: u32,
    set: usize,
}

impl TimerRegistry {
    /// A timer with no handle, which can't be canceled.
    #[inline(always)]
    pub fn create(&mut self, target: TimerTarget, at: Nanos) -> Timer {
        self.sequence = self.sequence.checked_add(1).unwrap_or(1);
        Timer(Timer::blank(at, self.sequence).0 | u128::from(target.pack()))
    }

    /// Cancels whatever timer `handle` had.
    #[inline(always)]
    pub fn replace(&mut self, handle: &mut TimerHandle, target: TimerTarget, at: Nanos) -> Timer {
        self.set += usize::from(!handle.is_set());
        let timer = self.create(target, at);
        *handle = TimerHandle(self.sequence);
        timer
    }

    /// It doesn't return whether one was set: Rust 1.95 miscompiles a comparison that is both counted and branched on.
    #[inline]
    pub fn cancel(&mut self, handle: &mut TimerHandle) {
        self.set -= usize::from(std::mem::take(handle).is_set());
    }

    pub fn count(&self) -> usize {
        self.set
    }
}
