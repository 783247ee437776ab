//! What a caller knows of one task, from the events that it has seen, by whichever channel they came.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{answer::Answer, cookies::Cookies, usage::Meter};
use crate::{
    a2a::{Event, TaskState, TaskStatus, Timestamp},
    base::{
        limits,
        units::{Nanos, Picos},
    },
    engine::{Remarks, State},
    http::Secrets,
    live::{stamp, terms},
    record::Outcome,
    scenario::{Question, UsageKey},
};

/// How an event came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// In a reply that waited for the turn to end, or that answers a poll or a cancel.
    Reply,
    /// First in a stream, or in a reply that came at once. After an answer it may still show the question.
    Opening,
    Stream,
    Webhook,
}

#[derive(Default)]
pub struct Watch {
    pub task_id: String,
    pub context_id: String,
    pub state: TaskState,
    pub chunks: u32,
    pub failed_polls: u8,
    parts: usize,
    /// Set while a real agent's stream is read, since its first message may not be its last.
    pub awaits_more_messages: bool,
    has_messages: bool,
    /// Set while a task that has ended is fetched for its usage.
    pub awaits_usage: bool,
    /// A mock's cost, and when its turn ended.
    pub receipt: Option<(Picos, Nanos)>,
    pub remarks: Remarks,
    /// What only real agents and checks need, so that a mock's call stays small.
    pub more: Option<Box<More>>,
    /// Tells the question that was last heard from a new one; zero if its status had no time or message.
    question: Option<u64>,
    /// The opening event showed a question that could be the old one.
    doubt: Option<TaskState>,
}

#[derive(Default)]
pub struct More {
    pub meter: Meter,
    pub answer: Answer,
    pub cookies: Cookies,
    /// What a tap's caller sent that no output may show.
    pub secrets: Secrets,
    /// The agent has asked not to be polled before this.
    pub poll_after: Nanos,
    latest: Option<(i64, i32)>,
    webhooks: FxHashSet<u64>,
}

fn fingerprint(status: &TaskStatus) -> u64 {
    let message = status.message.as_ref().map(|message| &message.message_id);
    if message.is_none() && status.timestamp.is_none() {
        0
    } else {
        FxBuildHasher.hash_one((message, status.timestamp))
    }
}

impl Watch {
    pub fn start_turn(&mut self) {
        if self.state.is_interrupted() {
            self.state = TaskState::Working;
        }
        self.doubt = None;
        if let Some(more) = &mut self.more {
            more.meter.start_turn();
            more.answer.start_turn();
        }
    }

    /// The task's state in the engine's terms. One that isn't known counts as running.
    pub fn engine_state(&self) -> State {
        match self.state {
            TaskState::Completed => State::Ended(Outcome::Completed),
            TaskState::Failed => State::Ended(Outcome::Failed),
            TaskState::Canceled => State::Ended(Outcome::Canceled),
            TaskState::Rejected => State::Ended(Outcome::Rejected),
            TaskState::InputRequired => State::Asking(Question::Input),
            TaskState::AuthRequired => State::Asking(Question::Auth),
            TaskState::Unspecified | TaskState::Submitted | TaskState::Working => State::Running,
        }
    }

    /// A stream that ends on a doubtful question was asking it anew, and one of messages alone has given its answer.
    pub fn resolve_doubt(&mut self) {
        self.state = self.doubt.take().unwrap_or(self.state);
        if self.is_only_messages() {
            self.state = TaskState::Completed;
        }
    }

    pub fn is_only_messages(&self) -> bool {
        self.has_messages && self.task_id.is_empty()
    }

    /// The official clients take a first message for the answer.
    pub fn has_answered(&self) -> bool {
        self.state.ends_turn() || self.is_only_messages()
    }

    /// Whether a webhook's body is new. Appended chunks can be alike and yet distinct, so they always are.
    pub fn is_new_webhook(&mut self, event: &Event, body: &[u8]) -> bool {
        let may_recur = matches!(event, Event::ArtifactUpdate(update) if update.append && !update.last_chunk);
        let seen = &mut self.more.get_or_insert_default().webhooks;
        may_recur || seen.len() > limits::COUNT as usize || seen.insert(FxBuildHasher.hash_one(body))
    }

    pub fn see(&mut self, event: &Event, source: Source, usage: Option<&UsageKey>) {
        if self.state.is_terminal() {
            return;
        }
        let (task_id, context_id) = event.ids();
        // A lone message may name the task that it is about, but starts none.
        let had_task = !self.task_id.is_empty();
        if !had_task && !matches!(event, Event::Message(_)) {
            task_id.clone_into(&mut self.task_id);
        }
        if self.context_id.is_empty() {
            context_id.clone_into(&mut self.context_id);
        }
        match event {
            // In the midst of a task's events, a message only tells of progress.
            Event::Message(_) if had_task && matches!(source, Source::Stream | Source::Webhook) => {}
            // Some agents stream their answer as messages. Only the stream's end says that one was the last.
            Event::Message(_) if source != Source::Reply && self.awaits_more_messages && !had_task => {
                (self.state, self.has_messages) = (TaskState::Working, true);
            }
            Event::Message(_) => self.state = TaskState::Completed,
            Event::ArtifactUpdate(update) => {
                self.chunks = self.chunks.saturating_add(1);
                self.parts += update.artifact.parts.len();
                self.doubt = None;
                if self.state == TaskState::Unspecified {
                    self.state = TaskState::Working;
                }
            }
            Event::Task(task) => {
                // A snapshot holds each chunk as a part, those that were streamed among them.
                let parts: usize = task.artifacts.iter().map(|artifact| artifact.parts.len()).sum();
                self.chunks = self.chunks.saturating_add(parts.saturating_sub(self.parts) as u32);
                self.parts = self.parts.max(parts);
            }
            Event::StatusUpdate(_) => {}
        }
        let is_current =
            event.status().is_none_or(|status| self.see_status(status, source, matches!(event, Event::Task(_))));
        if self.state.ends_turn() && is_current {
            self.receipt = stamp::read_receipt(event.metadata());
            if self.receipt.is_some() {
                self.remarks = terms::read_remarks(event.metadata());
            }
        }
        if let Some(more) = &mut self.more {
            more.answer.see(event, is_current);
            // A late update is still a report, but an old snapshot only repeats one.
            if is_current || !matches!(event, Event::Task(_)) {
                more.meter.see(event, usage);
            }
        }
    }

    /// Returns whether it is the task's state now, and not one from before.
    fn see_status(&mut self, status: &TaskStatus, source: Source, is_snapshot: bool) -> bool {
        let state = status.state();
        let time = status.timestamp.map(|Timestamp { seconds, nanos }| (seconds, nanos));
        if let (Some(more), Some(_)) = (&mut self.more, time) {
            if source == Source::Webhook && time < more.latest && !state.is_terminal() {
                return false;
            }
            more.latest = more.latest.max(time);
        }
        self.doubt = None;
        if state.is_interrupted() {
            let print = fingerprint(status);
            let is_old = self.question == Some(print)
                && (print != 0 || source == Source::Opening)
                && (is_snapshot || source == Source::Webhook);
            if is_old {
                self.doubt = Some(state);
                return false;
            }
            self.question = Some(print);
        } else if self.state.is_interrupted() && !state.is_terminal() && source != Source::Stream {
            // Webhooks can overtake the reply to the send, and each other.
            return false;
        }
        self.state = state;
        true
    }
}
