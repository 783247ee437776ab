//! What passes between the engine and its driver.

use std::{ops::Deref, sync::Arc};

use super::{AttemptId, Limits, RealTaskId, TaskId, Timer};
use crate::{
    base::{
        random::Key,
        units::{MICROSECOND, Nanos, Picos},
    },
    record::Outcome,
    scenario::{AgentId, Break, CallId, Plan, Program, Question, Reply, Via},
};

/// Where the engine puts its effects. No method may call back into the engine.
pub trait Sink {
    /// A cheap handle on the plan.
    type Plan: Deref<Target = Plan> + Clone;
    /// How the driver's client knows a task. The engine keeps it from a [`ClientEvent`], and puts it in later commands.
    type ClientHandle: Clone;
    /// How the driver's server knows a mock's task. The engine shows it with each [`Update`].
    type ServerHandle;

    /// Asks for `Engine::on_timer` at the timer's time.
    fn set_timer(&mut self, timer: Timer);
    /// Asks for a caller's message to be delivered.
    fn send(&mut self, command: ClientCommand<Self::ClientHandle>);
    /// Tells what a mock's task has done.
    fn update(&mut self, now: Nanos, task: TaskInfo<'_, Self::ServerHandle>, update: Update<'_>);

    /// The memory taken by what it has yet to deliver.
    fn held_bytes(&self) -> usize {
        0
    }
}

/// All that differs from one driver to another.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether agents with a `url` are played by their steps, and not called.
    pub uses_stand_ins: bool,
    /// How long open tasks are waited for after the last arrival, unless the scenario says.
    pub drain: Nanos,
    /// How long after its end a real task's spans may come. It is zero if none can.
    pub span_delay: Nanos,
    /// How many entries a table makes room for once it is large. Pages that are never touched cost nothing.
    pub reserved_entries: usize,
    /// The share of requests whose spans are recorded.
    pub traced_share: f64,
    pub limits: Limits,
}

/// A task's place in the run. It travels down with each call.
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
    pub attribution: Attribution,
    pub via: Via,
}

impl Lineage {
    /// Whether it counts in the result.
    #[inline]
    pub fn is_measured(&self) -> bool {
        self.attribution != Attribution::Warmup
    }

    /// A call from outside that brought no lineage has a number of its own, which is no request's.
    pub(super) fn known_request(&self) -> Option<u64> {
        (self.attribution != Attribution::Unattributed).then_some(self.request)
    }
}

/// Which figures a task counts in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attribution {
    /// Its request arrived during the warm-up, so it counts in no figure.
    Warmup,
    /// It is a request's first task, and so the base of the multipliers.
    First,
    #[default]
    Later,
    /// It belongs to a request, at an unknown depth.
    Unplaced,
    /// It came from outside with no lineage.
    Unattributed,
}

impl Attribution {
    pub const ALL: [Self; 5] = [Self::Warmup, Self::First, Self::Later, Self::Unplaced, Self::Unattributed];

    /// That of a task which this one causes.
    #[inline]
    pub(super) fn below(self) -> Self {
        if self == Self::First { Self::Later } else { self }
    }
}

/// What travels down only with calls that use a deadline, a forwarded context or deduplication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestMetadata {
    pub deadline: Option<Nanos>,
    /// Tokens of the caller's context.
    pub context: u64,
    /// The message's id, which is the same for every attempt of one call.
    pub message: Option<Key>,
}

/// What travels up only from tasks that use a model or hit a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseMetadata {
    /// The output tokens of its last model step.
    pub answer_tokens: u32,
    /// In microseconds, rounded up.
    pub retry_after: u32,
}

impl ResponseMetadata {
    pub fn retry_after(wait: Nanos) -> Self {
        Self { answer_tokens: 0, retry_after: wait.div_ceil(MICROSECOND).min(u32::MAX.into()) as u32 }
    }
}

/// Who sends a command, to whom, and by which of the scenario's calls.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub attempt: AttemptId,
    pub agent: AgentId,
    pub call: CallId,
    /// That of the task which it starts or is about.
    pub lineage: Lineage,
    /// The caller is the load, whose view of the reply is measured.
    pub from_load: bool,
}

/// A caller's message to an agent.
#[derive(Debug)]
pub struct ClientCommand<H> {
    pub envelope: Envelope,
    pub kind: CommandKind<H>,
}

#[derive(Debug)]
pub enum CommandKind<H> {
    /// Starts a task, in the context of an earlier one if it is given.
    Send(Option<H>, Option<Box<RequestMetadata>>),
    /// Answers the task's question with this number, from 0.
    Answer(H, u16),
    Poll(H),
    Cancel(H),
}

/// What a caller learns of its task.
#[derive(Debug)]
pub struct ClientEvent<H> {
    pub attempt: AttemptId,
    /// `None` while the task's id is unknown.
    pub handle: Option<H>,
    pub status: Status,
}

/// A task as its caller sees it.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub state: State,
    /// Artifact chunks so far.
    pub chunks: u32,
    /// The first words have come. A real agent's may come in a status, and its chunks may hold none.
    pub has_spoken: bool,
    /// It errored because the agent had no room for it, as HTTP 429 says.
    pub found_it_full: bool,
    /// What was spent on the result, by the task and by those whose results it used.
    pub spent: Picos,
    /// When the task came to this state, if that is known on our clock.
    pub since: Option<Nanos>,
    pub metadata: ResponseMetadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Asking(Question),
    Ended(Outcome),
}

impl Status {
    pub fn of(state: State, chunks: u32) -> Self {
        Self {
            state,
            chunks,
            has_spoken: chunks > 0,
            found_it_full: false,
            spent: 0,
            since: None,
            metadata: ResponseMetadata::default(),
        }
    }
}

/// A message that starts a task at a mock.
#[derive(Clone, Copy, Debug)]
pub struct NewTask {
    pub agent: AgentId,
    /// `None` leaves the choice to the agent's `balance`.
    pub replica: Option<u32>,
    pub lineage: Lineage,
    /// The steps of a rule that the message matched.
    pub program: Option<Program>,
    pub metadata: Option<RequestMetadata>,
}

/// Who gets the result of a task that was called from outside.
#[derive(Clone, Copy, Debug)]
pub enum Parent {
    Nobody,
    RealTask(RealTaskId),
    /// When only serving, each such task is a request of its own.
    Request,
}

/// The task that an update is about.
pub struct TaskInfo<'a, H> {
    pub id: TaskId,
    pub handle: &'a H,
    pub via: Via,
    /// Artifact chunks so far.
    pub chunks: u32,
    /// False if the task ends before it was ever shown. The end is then the direct reply, on any channel.
    pub is_announced: bool,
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
        metadata: ResponseMetadata,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Failed,
    Rejected,
    Canceled,
    /// The exchange breaks, and no state is sent.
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
