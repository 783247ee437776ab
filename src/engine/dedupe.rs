//! Lets a task with a known message id share the questions and the result of the first that had it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Ending, Engine, Id, Remarks, Sink,
    runaway::table_bytes,
    task::{Phase, Turn},
};
use crate::{
    base::{
        random::Key,
        units::{Nanos, Picos},
    },
    scenario::{AgentId, Question},
};

#[derive(Default)]
pub struct Dedupe {
    /// By agent and message.
    messages: FxHashMap<(AgentId, Key), Seen>,
    /// The completed ones of those, with when to forget each.
    forget: VecDeque<(Nanos, (AgentId, Key))>,
}

enum Seen {
    Running(Box<Running>),
    Completed(Key, Picos, Remarks),
}

struct Running {
    key: Key,
    original: Id,
    duplicates: Vec<Id>,
    /// The last that the original asked.
    question: Option<Question>,
}

/// A task's part in the sharing of one message.
#[derive(Clone, Copy)]
pub enum Role {
    Original(Key),
    Duplicate(Id),
}

impl Dedupe {
    pub fn bytes(&self) -> usize {
        table_bytes(&self.messages) + self.forget.len() * size_of::<(Nanos, (AgentId, Key))>()
    }
}

impl<S: Sink> Engine<S> {
    pub(super) fn is_first_of(&mut self, index: u32, message: Key) -> bool {
        let dedupe = &mut self.gates.dedupe;
        while let Some((_, old)) = dedupe.forget.front().filter(|(at, _)| *at <= self.now) {
            dedupe.messages.remove(old);
            dedupe.forget.pop_front();
        }
        let (id, task) = (self.tasks.id(index), &mut self.tasks[index]);
        match dedupe.messages.get_mut(&(task.agent, message)) {
            None => {
                let running = Running { key: task.lineage.key, original: id, duplicates: Vec::new(), question: None };
                dedupe.messages.insert((task.agent, message), Seen::Running(Box::new(running)));
                self.extra(index).dedupe = Some(Role::Original(message));
                return true;
            }
            Some(Seen::Running(running)) => {
                running.duplicates.push(id);
                let Running { key, original, question, .. } = **running;
                self.extra(index).dedupe = Some(Role::Duplicate(original));
                self.start_duplicate(index, key);
                self.announce(index);
                if let Some(question) = question.filter(|_| self.tasks[original.index()].turn == Turn::Paused) {
                    self.pause(index, question);
                }
            }
            Some(&mut Seen::Completed(key, spent, remarks)) => {
                self.start_duplicate(index, key);
                self.end_as(index, Ending::Completed, spent, remarks);
            }
        }
        false
    }

    fn start_duplicate(&mut self, index: u32, original: Key) {
        self.tasks[index].phase = Phase::Hung;
        self.note_task(index, |attempts| attempts.deduplicated += 1);
        self.traced(|tracer, _| tracer.stand_in(index, original));
    }

    /// Ends a duplicate with the result of its original.
    fn end_as(&mut self, index: u32, ending: Ending, spent: Picos, remarks: Remarks) {
        self.tasks[index].spent = spent;
        self.extra(index).remarks = remarks;
        self.end_task(index, ending);
    }

    pub(super) fn dedupe_role(&self, index: u32) -> Option<Role> {
        self.gates.extras.get(&index)?.dedupe
    }

    /// The original's own caller may have given up, so its duplicates ask theirs.
    pub(super) fn share_question(&mut self, index: u32, message: Key, question: Question) {
        let Some(Seen::Running(running)) = self.gates.dedupe.messages.get_mut(&(self.tasks[index].agent, message))
        else {
            return;
        };
        running.question = Some(question);
        for duplicate in running.duplicates.clone() {
            if self.tasks.get(duplicate).is_some_and(|task| task.turn != Turn::Paused) {
                self.pause(duplicate.index(), question);
            }
        }
    }

    /// Only a success is remembered, so that a retry after a failure runs afresh.
    pub(super) fn share_result(&mut self, index: u32, message: Key, ending: Ending, remarks: Remarks) {
        let (agent, spent) = (self.tasks[index].agent, self.tasks[index].spent);
        let Some(Seen::Running(running)) = self.gates.dedupe.messages.remove(&(agent, message)) else { return };
        if let (Ending::Completed, Some(memory)) = (ending, self.plan.agent(agent).dedupe) {
            self.gates.dedupe.messages.insert((agent, message), Seen::Completed(running.key, spent, remarks));
            self.gates.dedupe.forget.push_back((self.now.saturating_add(memory), (agent, message)));
        }
        for duplicate in running.duplicates {
            if self.tasks.get(duplicate).is_some() {
                self.end_as(duplicate.index(), ending, spent, remarks);
            }
        }
    }
}
