//! A task whose message id is known takes no steps. It shares the questions and the result of the first that had it.

use super::{
    Host,
    task::{Phase, TurnState},
};
use crate::{
    base::{random::Key, units::Picos},
    engine::{Ending, ResponseMetadata, Sink, TaskId, arena::TaskIndex, context::Context, shared::Original},
    scenario::Question,
};

/// A task's part in the sharing of one message.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// With the message's id.
    Original(Key),
    /// With its original.
    Duplicate(TaskId),
}

impl<T> Host<T> {
    pub(super) fn sharing(&self, index: TaskIndex) -> Option<Sharing> {
        self.find_extra(index)?.sharing
    }

    /// Returns whether the task is the first with this message. If not, it now follows that one, or has its result.
    pub(super) fn is_first_with<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        message: Key,
    ) -> bool {
        let task = &self.tasks[index];
        let Some(original) = self.dedupe.arrive((task.agent, message), self.tasks.id(index), task.lineage.key, cx.now)
        else {
            self.extra(index).sharing = Some(Sharing::Original(message));
            return true;
        };
        cx.recorder.count(&task.lineage, |attempts| attempts.deduplicated += 1);
        if let Some(tracer) = cx.recorder.tracer() {
            let (Original::Running(key, ..) | Original::Completed(key, ..)) = original;
            tracer.duplicate(index, key);
        }
        self.tasks[index].phase = Phase::Hung;
        match original {
            Original::Running(_, original, question) => {
                self.extra(index).sharing = Some(Sharing::Duplicate(original));
                self.announce(cx, index);
                if let Some(question) = question.filter(|_| self.tasks[original.index()].turn == TurnState::Paused) {
                    self.pause(cx, index, question);
                }
            }
            Original::Completed(_, spent, response) => {
                self.end_duplicate(cx, index, Ending::Completed, spent, response)
            }
        }
        false
    }

    /// The original's own caller may have given up, so its duplicates ask theirs.
    pub(super) fn share_question<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        message: Key,
        question: Question,
    ) {
        for duplicate in self.dedupe.ask((self.tasks[index].agent, message), question) {
            if self.tasks.get(duplicate).is_some_and(|task| task.turn != TurnState::Paused) {
                self.pause(cx, duplicate.index(), question);
            }
        }
    }

    /// Only a success is remembered, so that a retry after a failure runs afresh.
    pub(super) fn share_result<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        message: Key,
        ending: Ending,
        response: ResponseMetadata,
    ) {
        let (agent, spent) = (self.tasks[index].agent, self.tasks[index].spent);
        let memory = cx.plan.agent(agent).dedupe.filter(|_| ending == Ending::Completed);
        let keep_until = memory.map(|memory| cx.now.saturating_add(memory));
        for duplicate in self.dedupe.end((agent, message), (spent, response), keep_until) {
            if self.tasks.contains(duplicate) {
                self.end_duplicate(cx, duplicate.index(), ending, spent, response);
            }
        }
    }

    fn end_duplicate<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        ending: Ending,
        spent: Picos,
        response: ResponseMetadata,
    ) {
        self.tasks[index].spent = spent;
        self.extra(index).response = response;
        self.end_task(cx, index, ending);
    }
}
