//! The calls of one step: their quorum, and the questions that they send up through their task.

use super::{
    Engine, Id, Sink,
    arena::NONE,
    call::Owner,
    task::{Phase, Turn},
};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::Picos,
    },
    record::{Activity, Outcome},
    scenario::{Action, Delegate, Question},
};

#[derive(Clone, Copy)]
pub struct Group {
    /// The head of the list of its calls. Ended ones stay in it until the group ends.
    first: u32,
    /// Successes still needed, and calls still open.
    needed: u32,
    open: u32,
}

impl<S: Sink> Engine<S> {
    /// Returns whether the step goes on. If not, there was nobody to call.
    #[inline]
    pub(super) fn start_calls(&mut self, index: u32, step: &Delegate, key: Key) -> bool {
        let plan = self.plan.clone();
        let agent = plan.agent(self.tasks[index].agent);
        let fanout = step.fanout.count(key.to(Purpose::Count), limits::COUNT);
        if let Some(quorum) = step.quorum
            && u64::from(quorum) > fanout * step.targets.len() as u64
            && !step.tolerant
            && step.targets.iter().any(|&target| agent.resolve(target).is_some())
        {
            // Too few calls were drawn for the quorum to be reached.
            self.tasks[index].phase = Phase::Called { succeeded: false };
            self.ready.push_back(self.tasks.id(index));
            return true;
        }
        let (mut first, mut last, mut open) = (NONE, NONE, 0);
        for (place, target) in step.targets.iter().enumerate() {
            let Some(target) = agent.resolve(*target) else { continue };
            for copy in 0..fanout {
                let call = self.start_call(Owner::Task(index), step.call, target, key.at((place as u64) << 32 | copy));
                *(if last == NONE { &mut first } else { &mut self.calls[last].next }) = call;
                (last, open) = (call, open + 1);
                if self.halted {
                    break;
                }
            }
        }
        if open > 0 {
            self.tasks[index].phase =
                Phase::Calling(Group { first, needed: step.quorum.unwrap_or(open).min(open), open });
            if !agent.hold_slot {
                self.release_slot(index);
            }
        }
        open > 0
    }

    /// One of a task's calls has ended for good.
    #[inline(always)]
    pub(super) fn count_call(&mut self, index: u32, outcome: Outcome, spent: Picos) {
        let task = &mut self.tasks[index];
        let Phase::Calling(group) = &mut task.phase else { return };
        group.open -= 1;
        if outcome == Outcome::Completed {
            group.needed -= 1;
            task.spent = task.spent.saturating_add(spent);
        }
        let tolerant = || matches!(&self.plan.op(task.pc).action, Action::Delegate(step) if step.tolerant);
        let succeeded = match *group {
            Group { needed: 0, .. } => true,
            Group { needed, open, .. } if open >= needed => return,
            _ if !tolerant() => false,
            Group { open: 0, .. } => true,
            _ => return,
        };
        self.end_calls(index, succeeded);
        self.ready.push_back(self.tasks.id(index));
    }

    /// Gives up the calls that are still open, and drops their questions.
    #[inline(always)]
    pub(super) fn end_calls(&mut self, index: u32, succeeded: bool) {
        let Phase::Calling(Group { first: mut call, .. }) = self.tasks[index].phase else { return };
        while call != NONE {
            call = self.remove_call(call);
        }
        if !self.questions.is_empty() {
            self.questions.remove(&index);
        }
        self.tasks[index].phase = Phase::Called { succeeded };
        if self.tasks[index].turn == Turn::Paused {
            self.mark(index, Activity::Answer);
        }
    }

    pub(super) fn escalate(&mut self, index: u32, asker: Id, question: Question) {
        self.questions.entry(index).or_default().push_back((asker, question));
        self.ready.push_back(self.tasks.id(index));
    }

    /// Passes an answer down to whoever asked, and the next question up. One is open at a time.
    #[inline(never)]
    pub(super) fn relay_questions(&mut self, index: u32) {
        let answered = std::mem::replace(&mut self.tasks[index].turn, Turn::Open) == Turn::Answered;
        let Some(mut questions) = self.questions.remove(&index) else { return };
        if answered && let Some((asker, _)) = questions.pop_front().filter(|(asker, _)| self.is_wanted(*asker)) {
            self.send_answer(asker.index());
        }
        while questions.front().is_some_and(|(asker, _)| !self.is_wanted(*asker)) {
            questions.pop_front();
        }
        if let Some(&(_, question)) = questions.front() {
            self.questions.insert(index, questions);
            self.pause(index, question);
        }
    }
}
