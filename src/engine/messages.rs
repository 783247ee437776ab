//! What passes between the engine and its driver.

use std::sync::Arc;

use super::Id;
use crate::{
    base::{
        random::Key,
        units::{MICROSECOND, Nanos, Picos},
    },
    record::Outcome,
    scenario::{AgentId, Break, CallId, Program, Question, Reply, Via},
};

/// What travels down with a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// Keys all of the task's draws.
    pub key: Key,
    /// The number of the load's request.
    pub request: u64,
    /// A hash of the conversation, for sticky balancing.
    pub context: u32,
    /// From 1.
    pub depth: u16,
    pub standing: Standing,
    pub via: Via,
}

/// Which figures a task counts in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// In none.
    Warmup,
    /// A request's first task, and so the base of the multipliers.
    First,
    #[default]
    Later,
    /// It belongs to a request, at an unknown depth.
    Unplaced,
    /// It came from outside with no lineage.
    Unattributed,
}

impl Standing {
    pub const ALL: [Self; 5] = [Self::Warmup, Self::First, Self::Later, Self::Unplaced, Self::Unattributed];

    #[inline]
    pub fn is_measured(self) -> bool {
        self != Self::Warmup
    }

    /// The standing of a task that one of this standing causes.
    #[inline]
    pub(super) fn below(self) -> Self {
        if self == Self::First { Self::Later } else { self }
    }
}

/// What travels down only with calls that use a deadline, a forwarded context or deduplication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub deadline: Option<Nanos>,
    /// Tokens of the caller's context.
    pub context: u64,
    /// The same for every attempt of one call.
    pub message: Option<Key>,
}

/// What travels up only from tasks that use a model or hit a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remarks {
    /// The output tokens of its last model step.
    pub answer_tokens: u32,
    /// In microseconds, rounded up.
    pub retry_after: u32,
}

impl Remarks {
    pub fn retry_after(wait: Nanos) -> Self {
        Self { answer_tokens: 0, retry_after: wait.div_ceil(MICROSECOND).min(u32::MAX.into()) as u32 }
    }
}

/// Who sends an order, to whom, and by which rules.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub attempt: Id,
    pub agent: AgentId,
    pub call: CallId,
    pub lineage: Lineage,
    /// The caller is the load, whose view of the reply is measured.
    pub from_load: bool,
}

/// A caller's message to an agent.
#[derive(Debug)]
pub struct Order<H> {
    pub envelope: Envelope,
    pub kind: OrderKind<H>,
}

#[derive(Debug)]
pub enum OrderKind<H> {
    /// Starts a task, in the context of an earlier one if it is given.
    Send(Option<H>, Option<Box<Terms>>),
    /// Answers the task's question with this number, from 0.
    Answer(H, u16),
    Poll(H),
    Cancel(H),
}

/// What a caller hears of its task.
#[derive(Debug)]
pub struct Report<H> {
    pub attempt: Id,
    pub handle: Option<H>,
    pub status: Status,
}

/// A task's state as it is told to a caller.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub state: State,
    /// Artifact chunks so far.
    pub chunks: u32,
    /// The first words have come. A real agent's may come in a status, and its chunks may hold none.
    pub has_spoken: bool,
    /// What was spent on the result, by the task and by those whose results it used.
    pub spent: Picos,
    /// When the task came to this state, if that is known on our clock.
    pub since: Option<Nanos>,
    pub remarks: Remarks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Asking(Question),
    Ended(Outcome),
}

impl Status {
    pub fn of(state: State, chunks: u32) -> Self {
        Self { state, chunks, has_spoken: chunks > 0, spent: 0, since: None, remarks: Remarks::default() }
    }
}

/// A new task for a mock.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub agent: AgentId,
    /// `None` leaves the choice to the agent's `balance`.
    pub replica: Option<u32>,
    pub lineage: Lineage,
    /// The steps of a rule that the message matched.
    pub program: Option<Program>,
    pub terms: Option<Terms>,
}

/// The task that an update is about.
pub struct Reporter<'a, T> {
    pub id: Id,
    pub ticket: &'a T,
    pub via: Via,
    pub chunks: u32,
    /// False if the task ends before it was ever shown: the end is then the direct reply, on any channel.
    pub announced: bool,
}

/// What a mock's task does, whichever channel carries it.
#[derive(Clone, Copy, Debug)]
pub enum Update<'a> {
    /// The task exists and may be shown.
    Announced,
    /// It got a slot for the first time.
    Working,
    Chunk {
        first: bool,
        last: bool,
        bytes: u32,
    },
    Reply(&'a Arc<Reply>),
    Billed {
        tokens_in: u64,
        tokens_out: u64,
    },
    /// This many of the input tokens about to be billed are read from a cache.
    Cached(u64),
    Paused(Question),
    Resumed,
    Ended {
        ending: Ending,
        spent: Picos,
        remarks: Remarks,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Failed,
    Rejected,
    Canceled,
    Broken(Break),
}

impl Ending {
    #[inline]
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Completed => Outcome::Completed,
            Self::Failed => Outcome::Failed,
            Self::Rejected => Outcome::Rejected,
            Self::Canceled => Outcome::Canceled,
            Self::Broken(_) => Outcome::Errored,
        }
    }
}

impl Update<'_> {
    /// Whether a stream or a webhook would carry it as an event.
    #[inline]
    pub fn is_event(&self) -> bool {
        match self {
            Self::Billed { .. } | Self::Cached(_) | Self::Ended { ending: Ending::Broken(_), .. } => false,
            Self::Reply(reply) => matches!(***reply, Reply::Artifact(_)),
            _ => true,
        }
    }
}
