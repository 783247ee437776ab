//! A `call` step: its fan-out, its quorum, and the questions that its callees send up through the task.

use super::{
    Host,
    task::{Phase, TurnState},
};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
    },
    engine::{
        Sink,
        arena::{CallIndex, TaskIndex},
        caller::{CallResult, Caller, Notice},
        context::Context,
    },
    record::{Activity, Outcome},
    scenario::{Action, Delegate},
};

/// The calls of one step.
#[derive(Clone, Copy)]
pub struct Group {
    /// The head of their list. Ended ones stay in it until the step ends.
    first: CallIndex,
    /// Successes still needed.
    needed: u32,
    open: u32,
}

impl<T> Host<T> {
    /// Returns whether the step goes on. If not, there was nobody to call.
    #[inline]
    pub(super) fn start_calls<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        step: &Delegate,
        key: Key,
    ) -> bool {
        let plan = cx.plan.clone();
        let agent = plan.agent(self.tasks[index].agent);
        let fanout = step.fanout.count(key.to(Purpose::Count), limits::COUNT);
        if step.quorum.is_some_and(|quorum| u64::from(quorum) > fanout * step.targets.len() as u64)
            && !step.tolerant
            && step.targets.iter().any(|&target| agent.resolve(target).is_some())
        {
            // Too few calls were drawn for the quorum to be reached.
            self.tasks[index].phase = Phase::Called { succeeded: false };
            self.ready.push_back(self.tasks.id(index));
            return true;
        }
        let (mut first, mut last, mut open) = (None, None, 0);
        for (place, target) in step.targets.iter().enumerate() {
            let Some(target) = agent.resolve(*target) else { continue };
            for copy in 0..fanout {
                let call =
                    caller.start_call(cx, &self.origin(index), step.call, target, key.at((place as u64) << 32 | copy));
                match last.replace(call) {
                    Some(before) => caller.link(before, call),
                    None => first = Some(call),
                }
                open += 1;
                self.review_if_due(cx, caller);
                if cx.is_halted() {
                    break;
                }
            }
        }
        let Some(first) = first else { return false };
        self.tasks[index].phase = Phase::Calling(Group { first, needed: step.quorum.unwrap_or(open).min(open), open });
        if !agent.hold_slot {
            self.release_slot(cx, index);
        }
        true
    }

    /// Acts on what one of a task's calls has to tell it.
    #[inline(always)]
    pub fn on_notice<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        notice: &Notice<S::ClientHandle>,
    ) {
        match *notice {
            Notice::Ended(ref result) => self.on_call_end(cx, caller, index, result),
            Notice::Question(attempt, question) => {
                self.questions.entry(index).or_default().push_back((attempt, question));
                self.ready.push_back(self.tasks.id(index));
            }
            Notice::OwnerIsLate => self.expire(cx, caller, index),
        }
    }

    #[inline(always)]
    fn on_call_end<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        result: &CallResult<S::ClientHandle>,
    ) {
        if result.answer_tokens > 0 {
            self.extra(index).context.tokens += u64::from(result.answer_tokens);
        }
        let task = &mut self.tasks[index];
        let Phase::Calling(group) = &mut task.phase else { return };
        group.open -= 1;
        if result.outcome == Outcome::Completed {
            group.needed -= 1;
            task.spent = task.spent.saturating_add(result.spent);
        }
        let is_tolerant = || matches!(&cx.plan.op(task.pc).action, Action::Delegate(step) if step.tolerant);
        let succeeded = match *group {
            Group { needed: 0, .. } => true,
            // The quorum can still be reached.
            Group { needed, open, .. } if open >= needed => return,
            _ if !is_tolerant() => false,
            Group { open: 0, .. } => true,
            _ => return,
        };
        self.end_calls(cx, caller, index, succeeded);
        self.ready.push_back(self.tasks.id(index));
    }

    /// Abandons the calls that are still open, and drops their questions.
    #[inline(always)]
    pub(super) fn end_calls<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        succeeded: bool,
    ) {
        let Phase::Calling(group) = self.tasks[index].phase else { return };
        let (origin, mut next) = (self.origin(index), Some(group.first));
        while let Some(call) = next {
            next = caller.remove_call(cx, &origin, call);
        }
        if !self.questions.is_empty() {
            self.questions.remove(&index);
        }
        let task = &mut self.tasks[index];
        task.phase = Phase::Called { succeeded };
        if task.turn == TurnState::Paused {
            cx.recorder.activity(cx.now, index, Activity::Answer);
        }
    }

    /// Passes an answer down to whoever asked, and the next question up. One is open at a time.
    #[inline(never)]
    pub(super) fn relay_questions<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
    ) {
        let is_answered = std::mem::replace(&mut self.tasks[index].turn, TurnState::Open) == TurnState::Answered;
        let Some(mut questions) = self.questions.remove(&index) else { return };
        if is_answered
            && let Some((asker, _)) = questions.pop_front().filter(|(asker, _)| caller.is_wanted(*asker))
            && let Some(notice) = caller.answer(cx, &self.origin(index), asker.index())
        {
            self.on_notice(cx, caller, index, &notice);
        }
        while questions.front().is_some_and(|(asker, _)| !caller.is_wanted(*asker)) {
            questions.pop_front();
        }
        if let Some(&(_, question)) = questions.front() {
            self.questions.insert(index, questions);
            self.pause(cx, index, question);
        }
    }
}
