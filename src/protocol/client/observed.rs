//! What a caller knows of one task, from the events that it has seen, by whichever channel they came.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{answer::Answer, usage::Meter};
use crate::{
    a2a::{Event, Fault, TaskState, TaskStatus, Timestamp},
    base::{limits, units::Nanos},
    engine::{RealUpdate, ResponseMetadata, State, Status},
    protocol::metadata::{self, Receipt},
    record::Outcome,
    scenario::{Question, UsageKey},
};

/// One failed poll says nothing of a real agent's task, so only this many in a row end the attempt.
const MOST_FAILED_POLLS: u8 = 3;

/// What is to be done about a webhook.
#[derive(Debug, PartialEq, Eq)]
pub enum WebhookEffect {
    OfAnotherTask,
    Nothing,
    /// Tell the engine how the task stands.
    Report,
}

/// How an event came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventSource {
    /// In a reply that waited for the turn to end, or that answers a poll or a cancel.
    Reply,
    /// First in a stream, or in a reply that came at once. After an answer it may still show the question.
    Opening,
    Stream,
    Webhook,
}

/// Give it each event with [`Self::see`], and then ask for the [`Self::take_status`].
#[derive(Default)]
pub struct ObservedTask {
    pub task_id: String,
    pub context_id: String,
    state: TaskState,
    chunks: u32,
    /// The parts of all artifacts so far.
    parts: usize,
    failed_polls: u8,
    /// Set while a real agent's stream is read, since its first message may not be its last.
    pub awaits_more_messages: bool,
    has_messages: bool,
    /// Set while a task that has ended is fetched for its usage.
    pub awaits_usage: bool,
    receipt: Option<Receipt>,
    /// From the head of a reply, or from a receipt.
    pub response: ResponseMetadata,
    details: Option<Box<Details>>,
    /// Tells the last question from a new one. It is zero if that status had no time or message.
    question: Option<u64>,
    /// The opening event showed a question that could be the old one.
    doubt: Option<TaskState>,
}

/// What only real agents and checks need, so that a mock's call stays small.
#[derive(Default)]
struct Details {
    meter: Meter,
    answer: Answer,
    /// The time of the latest status.
    latest: Option<(i64, i32)>,
    /// Hashes of the webhooks so far.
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

impl ObservedTask {
    /// Only a real agent's events are read for their usage, and only a checked reply's text is kept.
    pub fn new(is_real: bool, keeps_text: bool) -> Self {
        let mut task = Self::default();
        if is_real || keeps_text {
            task.details.insert(Box::default()).answer.keeps_text = keeps_text;
        }
        task
    }

    pub fn start_turn(&mut self) {
        if self.state.is_interrupted() {
            self.state = TaskState::Working;
        }
        self.doubt = None;
        if let Some(details) = &mut self.details {
            details.meter.start_turn();
            details.answer.start_turn();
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

    pub fn state(&self) -> TaskState {
        self.state
    }

    /// Whether the caller has what it needs to ask for the task or to cancel it, or has no more need to.
    pub fn is_named(&self) -> bool {
        !self.task_id.is_empty() || self.state.is_terminal()
    }

    /// A task that goes on must have a known state, and an id to be asked for by.
    pub fn check_followable(&self) -> Result<(), Fault> {
        if self.state == TaskState::Unspecified {
            Err(Fault::new("unknown task state", "the task's state is missing, or is none that A2A defines"))
        } else if self.is_named() {
            Ok(())
        } else {
            Err(Fault::malformed("the task has no id"))
        }
    }

    /// How a mock's task stands. `read_time` puts its receipt's time on our clock.
    pub fn take_status(&mut self, state: State, read_time: impl FnOnce(Nanos) -> Nanos) -> Status {
        let mut status = Status { metadata: self.response, ..Status::of(state, self.chunks) };
        if let Some(receipt) = self.receipt.take() {
            (status.spent, status.since) = (receipt.spent, Some(read_time(receipt.time)));
        }
        status
    }

    /// The same for a real agent's, whose receipts aren't believed, with what is new of its bill.
    pub fn take_real_status(&mut self, state: State) -> (Status, RealUpdate) {
        let details = self.details.get_or_insert_default();
        let update = RealUpdate {
            state,
            has_started: self.state != TaskState::Unspecified,
            was_refused: false,
            usage: details.meter.take_new(),
            shortfall: details.meter.shortfall(state != State::Running),
            awaits_usage: self.awaits_usage,
        };
        (
            Status { metadata: self.response, has_spoken: details.answer.has_begun, ..Status::of(state, self.chunks) },
            update,
        )
    }

    /// The text of the latest status message, or of a lone message.
    pub fn last_words(&self) -> &str {
        self.details.as_ref().map_or("", |details| &details.answer.said)
    }

    /// The texts in which the answer may be, if they were kept.
    pub fn answer_texts(&self) -> Option<Vec<String>> {
        self.details.as_ref().filter(|details| details.answer.keeps_text).map(|details| details.answer.texts())
    }

    /// How many chunks have been appended to an artifact that was never started, since the last call.
    pub fn take_stray_appends(&mut self) -> u64 {
        self.details.as_mut().map_or(0, |details| std::mem::take(&mut details.answer.stray_appends))
    }

    /// The stream was cut, and what came in the meantime is lost.
    pub fn miss_events(&mut self) {
        if let Some(details) = &mut self.details {
            details.meter.miss_events();
        }
    }

    /// Whether it has ended with no usage, which the stored task may yet have. Mastra keeps usage only there.
    pub fn lacks_usage(&self) -> bool {
        let has_none = self.details.as_ref().is_some_and(|details| !details.meter.has_report());
        self.state.is_terminal() && !self.task_id.is_empty() && has_none
    }

    /// Reads only the usage of a task that has ended.
    pub fn see_stored_usage(&mut self, task: &Event, usage: Option<&UsageKey>) {
        if let Some(details) = &mut self.details {
            details.meter.see(task, usage);
        }
    }

    pub fn is_failing_polls(&self) -> bool {
        self.failed_polls > 0
    }

    pub fn on_poll_success(&mut self) {
        self.failed_polls = 0;
    }

    /// Returns whether to poll again. A poll that the agent has put off, as with HTTP 429, counts as no failure.
    pub fn on_poll_failure(&mut self, fault: &Fault, is_put_off: bool) -> bool {
        if !is_put_off {
            self.failed_polls += 1;
        }
        let may_pass = fault.kind.is_none_or(|kind| kind == crate::a2a::ErrorKind::Internal);
        self.failed_polls < MOST_FAILED_POLLS && may_pass && self.check_followable().is_ok()
    }

    /// Webhooks may be repeated, and may overtake each other and the reply to the send.
    pub fn see_webhook(
        &mut self,
        event: &Event,
        body: &[u8],
        usage: Option<&UsageKey>,
        is_real: bool,
    ) -> WebhookEffect {
        if !self.task_id.is_empty() && self.task_id != event.ids().0 {
            return WebhookEffect::OfAnotherTask;
        }
        // Appended chunks can be alike and yet distinct.
        let may_recur = matches!(event, Event::ArtifactUpdate(update) if update.append && !update.last_chunk);
        let seen = &mut self.details.get_or_insert_default().webhooks;
        let is_new = may_recur || seen.len() > limits::COUNT as usize || seen.insert(FxBuildHasher.hash_one(body));
        if !is_new || self.state.is_terminal() {
            return WebhookEffect::Nothing;
        }
        let (state, chunks) = (self.state, self.chunks);
        self.see(event, EventSource::Webhook, usage);
        // The engine must not be told of one question twice, since its answer may be on the way.
        let is_news = if self.state.ends_turn() { self.state != state } else { is_real || self.chunks != chunks };
        if is_news { WebhookEffect::Report } else { WebhookEffect::Nothing }
    }

    pub fn see(&mut self, event: &Event, source: EventSource, usage: Option<&UsageKey>) {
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
            Event::Message(_) if had_task && matches!(source, EventSource::Stream | EventSource::Webhook) => {}
            // Some agents stream their answer as messages. Only the stream's end says that one was the last.
            Event::Message(_) if source != EventSource::Reply && self.awaits_more_messages && !had_task => {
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
            self.receipt = metadata::read_receipt(event.metadata());
            if let Some(receipt) = self.receipt {
                self.response = receipt.response;
            }
        }
        if let Some(details) = &mut self.details {
            details.answer.see(event, is_current);
            // A late update is still a report, but an old snapshot only repeats one.
            if is_current || !matches!(event, Event::Task(_)) {
                details.meter.see(event, usage);
            }
        }
    }

    /// Returns whether it is the task's state now, and not one from before.
    fn see_status(&mut self, status: &TaskStatus, source: EventSource, is_snapshot: bool) -> bool {
        let state = status.state();
        let time = status.timestamp.map(|Timestamp { seconds, nanos }| (seconds, nanos));
        if let (Some(details), Some(_)) = (&mut self.details, time) {
            if source == EventSource::Webhook && time < details.latest && !state.is_terminal() {
                return false;
            }
            details.latest = details.latest.max(time);
        }
        self.doubt = None;
        if state.is_interrupted() {
            let print = fingerprint(status);
            let is_old = self.question == Some(print)
                && (print != 0 || source == EventSource::Opening)
                && (is_snapshot || source == EventSource::Webhook);
            if is_old {
                self.doubt = Some(state);
                return false;
            }
            self.question = Some(print);
        } else if self.state.is_interrupted() && !state.is_terminal() && source != EventSource::Stream {
            // Webhooks can overtake the reply to the send, and each other.
            return false;
        }
        self.state = state;
        true
    }
}
