//! Remembers message ids, so that a task with a known one can share the work of the first that had it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{
    base::{
        random::Key,
        units::{Nanos, Picos},
    },
    engine::{ResponseMetadata, TaskId, table_bytes},
    scenario::{AgentId, Question},
};

/// An agent, and the id of a message to it.
type Message = (AgentId, Key);

#[derive(Default)]
pub struct Dedupe {
    messages: FxHashMap<Message, Entry>,
    /// The completed ones, with when to forget each.
    expiries: VecDeque<(Nanos, Message)>,
}

/// The first task that had a message, by its key.
#[derive(Clone, Copy)]
pub enum Original {
    /// With the last question that it asked.
    Running(Key, TaskId, Option<Question>),
    Completed(Key, Picos, ResponseMetadata),
}

enum Entry {
    Running(Box<Running>),
    Completed(Key, Picos, ResponseMetadata),
}

struct Running {
    key: Key,
    original: TaskId,
    duplicates: Vec<TaskId>,
    question: Option<Question>,
}

impl Dedupe {
    pub fn bytes(&self) -> usize {
        table_bytes(&self.messages) + self.expiries.len() * size_of::<(Nanos, Message)>()
    }

    /// `None` makes the task the original. Otherwise it is a duplicate.
    pub fn arrive(&mut self, message: Message, task: TaskId, key: Key, now: Nanos) -> Option<Original> {
        while let Some((_, old)) = self.expiries.front().filter(|(at, _)| *at <= now) {
            self.messages.remove(old);
            self.expiries.pop_front();
        }
        match self.messages.get_mut(&message) {
            None => {
                let running = Running { key, original: task, duplicates: Vec::new(), question: None };
                self.messages.insert(message, Entry::Running(Box::new(running)));
                None
            }
            Some(Entry::Running(running)) => {
                running.duplicates.push(task);
                Some(Original::Running(running.key, running.original, running.question))
            }
            Some(&mut Entry::Completed(key, spent, metadata)) => Some(Original::Completed(key, spent, metadata)),
        }
    }

    /// The original has asked a question. Returns its duplicates, some of which may have ended.
    pub fn ask(&mut self, message: Message, question: Question) -> Vec<TaskId> {
        let Some(Entry::Running(running)) = self.messages.get_mut(&message) else { return Vec::new() };
        running.question = Some(question);
        running.duplicates.clone()
    }

    /// The same for its end. The result is remembered until `keep_until`, if that is given.
    pub fn end(
        &mut self,
        message: Message,
        result: (Picos, ResponseMetadata),
        keep_until: Option<Nanos>,
    ) -> Vec<TaskId> {
        let Some(Entry::Running(running)) = self.messages.remove(&message) else { return Vec::new() };
        if let Some(until) = keep_until {
            self.messages.insert(message, Entry::Completed(running.key, result.0, result.1));
            self.expiries.push_back((until, message));
        }
        running.duplicates
    }
}
