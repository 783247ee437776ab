//! Turns a task's log into the protocol's tasks and events.

use super::log::{Closing, Entry, TaskIdentity, TaskLog, Tokens};
use crate::{
    a2a::{
        Artifact, ArtifactUpdate, Event, Kind, Message, Part, Role, StatusUpdate, Struct, Task, TaskState, TaskStatus,
        Timestamp, Value,
    },
    base::{
        limits,
        random::Key,
        units::{MILLISECOND, Nanos, SECOND},
    },
    protocol::{
        Propagator,
        metadata::{Receipt, write_receipt},
        wire_part,
    },
    scenario::{Reply, filler},
};

/// How much of a task to show.
#[derive(Clone, Copy)]
pub struct View {
    /// At most this many of the latest messages.
    pub history: Option<i32>,
    pub artifacts: bool,
}

impl View {
    pub fn with_history(history: Option<i32>) -> Self {
        Self { history, artifacts: true }
    }
}

pub struct Renderer<'a> {
    pub propagator: &'a Propagator,
    pub task: &'a TaskIdentity,
    /// The metadata key under which callers from outside get the token usage.
    pub usage_key: Option<&'a String>,
    /// The run's start, in Unix time.
    pub unix_start: Nanos,
    /// The time now, if the caller has a clock of its own. A receipt then says how long ago its turn ended.
    pub receipts_age_from: Option<Nanos>,
}

impl Renderer<'_> {
    pub fn task_id(&self) -> String {
        self.propagator.id(&[self.task.number])
    }

    pub fn context_id(&self) -> String {
        if self.task.context_id.is_empty() {
            self.propagator.id(&[self.task.number, 0])
        } else {
            self.task.context_id.clone()
        }
    }

    /// The time of day at an instant of the run, to the millisecond.
    pub fn timestamp(&self, at: Nanos) -> Timestamp {
        let unix = self.unix_start + at;
        Timestamp { seconds: (unix / SECOND) as i64, nanos: (unix % SECOND / MILLISECOND * MILLISECOND) as i32 }
    }

    /// Whether the first `end` entries fit in one message.
    pub fn fits(log: &TaskLog, end: usize) -> bool {
        Self::share_of_message(log, end) < 1.0
    }

    pub fn share_of_message(log: &TaskLog, end: usize) -> f64 {
        const PART_OVERHEAD: usize = 32;
        let size =
            |entry: &Entry| if let Entry::Chunk { bytes, .. } = entry { *bytes as usize + PART_OVERHEAD } else { 0 };
        log.entries[..end].iter().map(size).sum::<usize>() as f64 / (limits::MESSAGE_BYTES - limits::MEGABYTE) as f64
    }

    /// The task as it stood after its first `end` entries, or the lone message that it came to.
    pub fn reply(&self, log: &TaskLog, end: usize, view: View) -> Event {
        match &log.entries[..end] {
            [Entry::Message { .. }] => self.event(log, 0),
            _ => Event::Task(self.task(log, end, view)),
        }
    }

    pub fn task(&self, log: &TaskLog, end: usize, view: View) -> Task {
        let mut task = Task { id: self.task_id(), context_id: self.context_id(), ..Task::default() };
        if let Some(index) = log.entries[..end].iter().rposition(|entry| entry.state().is_some()) {
            (task.status, task.metadata) = self.status(log, index);
        }
        for (artifact, part) in (0..end).filter(|_| view.artifacts).filter_map(|index| self.part_of(log, index)) {
            if task.artifacts.len() < artifact as usize {
                task.artifacts.push(artifact_of(artifact, part));
            } else if let Some(open) = task.artifacts.last_mut() {
                open.parts.push(part);
            }
        }
        let hidden = view.history.map_or(0, |shown| log.history.len().saturating_sub(shown as usize));
        let placed = |message: &Message| Message {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            ..message.clone()
        };
        task.history = log.history[hidden..].iter().map(placed).collect();
        task
    }

    /// The event of one entry.
    pub fn event(&self, log: &TaskLog, index: usize) -> Event {
        let (task_id, context_id) = (self.task_id(), self.context_id());
        let entry = &log.entries[index];
        if let Some((artifact, part)) = self.part_of(log, index) {
            let (first, last) =
                if let Entry::Chunk { first, last, .. } = entry { (*first, *last) } else { (true, true) };
            let artifact = artifact_of(artifact, part);
            return Event::ArtifactUpdate(ArtifactUpdate {
                task_id,
                context_id,
                artifact,
                append: !first,
                last_chunk: last,
                metadata: None,
            });
        }
        match (entry, self.status(log, index)) {
            (Entry::Message { .. }, (TaskStatus { message: Some(message), .. }, metadata)) => {
                Event::Message(Message { task_id: String::new(), metadata, ..*message })
            }
            (_, (status, metadata)) => Event::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata }),
        }
    }

    /// With the metadata that goes beside it.
    fn status(&self, log: &TaskLog, index: usize) -> (TaskStatus, Option<Struct>) {
        let entry = &log.entries[index];
        let state = entry.state().unwrap_or(TaskState::Working);
        let (at, closing) = match entry {
            Entry::Status { at, closing, .. } | Entry::Message { at, closing } => (*at, Some(closing)),
            Entry::Broken { at, .. } => (*at, None),
            Entry::Chunk { .. } | Entry::Literal { .. } => (log.updated, None),
        };
        let words = match (closing.and_then(|closing| closing.words.as_deref()), state) {
            (Some(Reply::Status(text) | Reply::Message(text)), _) => Some(text.as_str()),
            (_, TaskState::InputRequired) => Some("More input is needed."),
            (_, TaskState::AuthRequired) => Some("Authorization is needed."),
            // A real caller expects some text from a task that made no artifact.
            (_, TaskState::Completed)
                if self.task.own_via.is_none() && log.entries.iter().all(|entry| entry.state().is_some()) =>
            {
                Some("Done.")
            }
            _ => None,
        };
        let message = words.map(|text| Message {
            message_id: self.propagator.id(&[self.task.number, 0, index as u64]),
            context_id: self.context_id(),
            task_id: self.task_id(),
            role: Role::Agent.into(),
            parts: vec![Part::text(text)],
            ..Message::default()
        });
        let status =
            TaskStatus { state: state.into(), message: message.map(Box::new), timestamp: Some(self.timestamp(at)) };
        (status, closing.filter(|_| state.ends_turn()).and_then(|closing| self.metadata(closing, at)))
    }

    /// The fleet's own callers get a receipt. Others get the turn's tokens, in the shape that Google's ADK gives them.
    fn metadata(&self, closing: &Closing, at: Nanos) -> Option<Struct> {
        let mut metadata = None;
        let Tokens { input, cached, output } = closing.tokens;
        if self.task.own_via.is_some() {
            let time = self.receipts_age_from.map_or(at, |now| now.saturating_sub(at));
            write_receipt(&mut metadata, Receipt { spent: closing.spent, time, response: closing.metadata });
        } else if let Some(key) = self.usage_key.filter(|_| input + output > 0) {
            let counts =
                [("promptTokenCount", input), ("candidatesTokenCount", output), ("totalTokenCount", input + output)];
            let counts = counts.into_iter().chain((cached > 0).then_some(("cachedContentTokenCount", cached)));
            let fields = counts
                .map(|(name, count)| (name.to_owned(), Value { kind: Some(Kind::NumberValue(count as f64)) }))
                .collect();
            metadata = Some(Struct {
                fields: [(key.clone(), Value { kind: Some(Kind::StructValue(Struct { fields })) })].into(),
            });
        }
        metadata
    }

    /// With the number of its artifact.
    fn part_of(&self, log: &TaskLog, index: usize) -> Option<(u32, Part)> {
        match &log.entries[index] {
            Entry::Chunk { artifact, bytes, .. } => {
                let key = Key(self.propagator.salt()).at(self.task.number).at(index as u64);
                Some((*artifact, Part::text(filler(*bytes as usize, key))))
            }
            Entry::Literal { artifact, reply } => match &**reply {
                Reply::Artifact(part) => Some((*artifact, wire_part(part))),
                _ => None,
            },
            _ => None,
        }
    }
}

fn artifact_of(number: u32, part: Part) -> Artifact {
    Artifact {
        artifact_id: ["artifact-", itoa::Buffer::new().format(number)].concat(),
        parts: vec![part],
        ..Artifact::default()
    }
}
