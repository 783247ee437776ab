//! The calling side of every hop, for the load and for mocks alike.
//!
//! A *call* is a sequence of tries, each of which may be hedged. Each try and each hedge is an *attempt*, which starts
//! one task at the other end. A call never ends while it is being started, so its [`Owner`] learns of its end only
//! from a [`Notice`], which a later event or timer returns.

mod attempt;
mod call;
mod network;
mod policy;
mod transit;

use rustc_hash::FxHashMap;

pub use self::network::network_delay;
use self::{attempt::Attempt, call::Call, network::Network, policy::Policies};
use super::{
    AttemptId, Envelope, Lineage,
    arena::{Arena, AttemptIndex, CallIndex, RequestIndex, SecondaryMap, TaskIndex, tag},
    guard::{Footprint, table_bytes},
    timer::TimerHandle,
};
use crate::{
    base::units::{Nanos, Picos, SECOND},
    record::Outcome,
    scenario::Question,
};

/// Who made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Task(TaskIndex),
    Request(RequestIndex),
}

/// What a call needs to know of its owner. It is passed in with each input, so that calls stay small.
pub(super) struct CallOrigin<'a, H> {
    pub owner: Owner,
    pub lineage: Lineage,
    /// A task's own deadline, which its calls inherit.
    pub deadline: Option<Nanos>,
    /// The size of a task's context, a share of which a call may forward.
    pub context_tokens: u64,
    /// When a request was due.
    pub due: Nanos,
    /// The task of the conversation's previous request.
    pub previous: Option<&'a H>,
}

/// What a call has to tell its owner.
pub(super) enum Notice<H> {
    Ended(CallResult<H>),
    /// The callee's question is to be passed up.
    Question(AttemptId, Question),
    /// The call ran into its owner's own deadline.
    OwnerIsLate,
}

pub(super) struct CallResult<H> {
    pub outcome: Outcome,
    /// The callee turned it away, as one that is full does.
    pub was_refused: bool,
    pub spent: Picos,
    /// The tokens of the answer that join the owner's context.
    pub answer_tokens: u32,
    /// For a request: the time in which it only waited for the load's own answers.
    pub waited: Nanos,
    /// The task, for a conversation to go on from.
    pub handle: Option<H>,
}

/// `H` is the driver's client handle.
pub(super) struct Caller<H> {
    calls: Arena<tag::Call, Call>,
    attempts: Arena<tag::Attempt, Attempt<H>>,
    network: Network<H>,
    policies: Policies,
    deadlines: FxHashMap<CallIndex, Nanos>,
    /// When a call's hedge is due or, during a question, how long it has left.
    hedges: SecondaryMap<tag::Call, Nanos>,
    /// [`CallResult::waited`] so far. A wait takes off its start and adds its end, so this wraps in between.
    waits: SecondaryMap<tag::Call, Nanos>,
    /// Cancels that wait for a first event to name the task.
    owed_cancels: FxHashMap<AttemptId, Envelope>,
    /// How many poll timers are set.
    polls: usize,
    /// The longest poll interval or round trip so far.
    poll_cycle: Nanos,
}

/// With nothing else going on, polls that bring no news for this long show that their tasks hang.
pub fn futile_polling_time(poll_cycle: Nanos) -> Nanos {
    poll_cycle.saturating_mul(2).saturating_add(SECOND)
}

impl<H: Clone> Caller<H> {
    pub fn new(reserved_entries: usize) -> Self {
        Self {
            calls: Arena::new(reserved_entries),
            attempts: Arena::new(reserved_entries),
            network: Network::new(reserved_entries),
            policies: Policies::default(),
            deadlines: FxHashMap::default(),
            hedges: SecondaryMap::default(),
            waits: SecondaryMap::default(),
            owed_cancels: FxHashMap::default(),
            polls: 0,
            poll_cycle: 0,
        }
    }

    /// Whether anyone still waits for an attempt.
    #[inline]
    pub fn is_wanted(&self, attempt: AttemptId) -> bool {
        self.attempts.contains(attempt)
    }

    /// `None` if the attempt has ended.
    #[inline(always)]
    pub fn call_of(&self, attempt: AttemptId) -> Option<CallIndex> {
        Some(self.attempts.get(attempt)?.call)
    }

    #[inline(always)]
    pub fn owner(&self, call: CallIndex) -> Owner {
        self.calls[call].owner
    }

    pub fn owner_of_attempt(&self, attempt: AttemptIndex) -> Owner {
        self.owner(self.attempts[attempt].call)
    }

    #[inline]
    pub fn call_timer(&self, call: CallIndex) -> Option<TimerHandle> {
        Some(self.calls.occupant(call)?.timer)
    }

    #[inline]
    pub fn attempt_timer(&self, attempt: AttemptIndex) -> Option<TimerHandle> {
        Some(self.attempts.occupant(attempt)?.timer)
    }

    #[inline]
    pub fn poll_timer(&self, attempt: AttemptIndex) -> Option<TimerHandle> {
        Some(self.attempts.occupant(attempt)?.poll_timer)
    }

    pub fn open_calls(&self) -> usize {
        self.calls.len()
    }

    pub fn open_attempts(&self) -> usize {
        self.attempts.len()
    }

    pub fn delayed_messages(&self) -> usize {
        self.network.len()
    }

    pub fn poll_timers(&self) -> usize {
        self.polls
    }

    pub fn poll_cycle(&self) -> Nanos {
        self.poll_cycle
    }

    pub fn footprint(&self) -> Footprint {
        let tables = table_bytes(&self.owed_cancels) + table_bytes(&self.deadlines);
        Footprint {
            bytes: self.calls.bytes() + self.attempts.bytes() + self.network.bytes() + tables,
            in_flight: self.calls.len().max(self.network.len()),
            exchanges: self.attempts.len(),
        }
    }

    /// The size of each table that is empty once a run is over.
    pub fn table_sizes(&self) -> [(&'static str, usize); 4] {
        [
            ("calls", self.calls.len()),
            ("attempts", self.attempts.len()),
            ("owed_cancels", self.owed_cancels.len()),
            ("deadlines", self.deadlines.len()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{ClientEvent, State, Status, arena::Index, testing::context, timer::TimerTarget};

    #[test]
    fn a_call_retries_after_a_failure_and_ends_with_its_last_attempt() {
        let mut cx = context("load = { target = 'a', users = 1, requests = 1, retries = 1 }\n[agents.a]");
        let (mut caller, owner) = (Caller::new(0), Owner::Request(Index::new(0)));
        let origin = CallOrigin {
            owner,
            lineage: Lineage::default(),
            deadline: None,
            context_tokens: 0,
            due: 0,
            previous: None,
        };
        let (spec, key) = (cx.plan.load.as_ref().unwrap().call, cx.root);
        let call = caller.start_call(&mut cx, &origin, spec, 0, key);
        let mut end = |caller: &mut Caller<()>, outcome| {
            if let Some(timer) = cx.sink.timers.pop() {
                assert_eq!(timer.target(), TimerTarget::Call(call));
                caller.on_call_timer(&mut cx, &origin, call);
            }
            let attempt = cx.sink.commands.pop().unwrap().envelope.attempt;
            let event = ClientEvent { attempt, handle: Some(()), status: Status::of(State::Ended(outcome), 0) };
            caller.on_event(&mut cx, &origin, event)
        };
        assert!(end(&mut caller, Outcome::Errored).is_none());
        let notice = end(&mut caller, Outcome::Completed);
        assert!(matches!(notice, Some(Notice::Ended(CallResult { outcome: Outcome::Completed, .. }))));
        assert_eq!((cx.recorder.ledger().attempts.retries, caller.open_calls()), (1, 0));
    }
}
