//! A mock's task as the protocol sees it: a log of what has happened to it.
//!
//! Every reader (a waiting send, a stream, a subscriber, a webhook sender) is only a place in the log.
//! So all of them get the same events in the same order, and one that stalls delays nobody and holds no memory.

use std::sync::Arc;

use crate::{
    a2a::{Message, PushConfig, TaskState},
    base::units::{Nanos, Picos},
    engine::{Ending, ResponseMetadata, TaskId, TaskInfo, Update},
    scenario::{Break, Question, Reply, Via},
};

/// What never changes about a task.
pub struct TaskIdentity {
    /// Its ids are made of this.
    pub number: u64,
    /// The channel of the run's own caller; `None` for one from outside.
    pub own_via: Option<Via>,
    /// Empty if the caller gave none. It then follows from the number.
    pub context_id: String,
}

#[derive(Default)]
pub struct TaskLog {
    pub entries: Vec<Entry>,
    /// The caller's messages.
    pub history: Vec<Message>,
    /// Each with a serial number, by which its sender knows that it is still wanted.
    pub push_configs: Vec<(u64, PushConfig)>,
    /// Its id in the engine.
    pub task: Option<TaskId>,
    /// About how much memory it holds.
    pub bytes: usize,
    pub updated: Nanos,
    artifacts: u32,
    /// No webhook tells of the last entry, which ended the task.
    ends_unpushed: bool,
    /// What the status that ends this turn will carry.
    turn: Closing,
}

#[derive(Clone)]
pub enum Entry {
    Status {
        state: TaskState,
        at: Nanos,
        closing: Closing,
    },
    /// Filler is made only when it is sent.
    Chunk {
        artifact: u32,
        first: bool,
        last: bool,
        bytes: u32,
    },
    Literal {
        artifact: u32,
        reply: Arc<Reply>,
    },
    /// The task was never shown, and this is the whole reply.
    Message {
        at: Nanos,
        closing: Closing,
    },
    Broken {
        how: Break,
        at: Nanos,
    },
}

/// What one turn has spent.
#[derive(Clone, Copy, Default)]
pub struct Tokens {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

/// What goes with the status that ends a turn.
#[derive(Clone, Default)]
pub struct Closing {
    pub words: Option<Arc<Reply>>,
    pub tokens: Tokens,
    pub spent: Picos,
    pub metadata: ResponseMetadata,
}

impl Entry {
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Status { state, .. } => Some(*state),
            Self::Message { .. } => Some(TaskState::Completed),
            Self::Broken { .. } => Some(TaskState::Failed),
            Self::Chunk { .. } | Self::Literal { .. } => None,
        }
    }

    pub fn ends_turn(&self) -> bool {
        self.state().is_some_and(TaskState::ends_turn)
    }
}

impl TaskLog {
    pub fn state(&self) -> TaskState {
        self.entries.iter().rev().find_map(Entry::state).unwrap_or(TaskState::Submitted)
    }

    pub fn has_ended(&self) -> bool {
        self.entries.last().and_then(Entry::state).is_some_and(TaskState::is_terminal)
    }

    pub fn add_message(&mut self, message: Message) {
        const KEPT_MESSAGES: usize = 1000;
        if self.history.len() == KEPT_MESSAGES {
            self.history.remove(0);
        }
        self.bytes += prost::Message::encoded_len(&message);
        self.history.reserve_exact(1);
        self.history.push(message);
    }

    /// Whether a webhook is sent for an entry.
    pub fn is_pushed(&self, index: usize) -> bool {
        !(self.ends_unpushed && index + 1 == self.entries.len())
    }

    /// Returns whether the update made an entry.
    #[inline]
    pub fn apply<H>(&mut self, now: Nanos, task: &TaskInfo<'_, H>, update: Update<'_>) -> bool {
        self.task = Some(task.id);
        let status = |state, closing| Entry::Status { state, at: now, closing };
        let entry = match update {
            Update::Announced => status(TaskState::Submitted, Closing::default()),
            Update::Working | Update::Resumed => status(TaskState::Working, Closing::default()),
            Update::Billed { tokens_in, tokens_out } => {
                self.turn.tokens.input += tokens_in;
                self.turn.tokens.output += tokens_out;
                return false;
            }
            Update::Cached(tokens) => {
                self.turn.tokens.cached += tokens;
                return false;
            }
            Update::Chunk { first, last, bytes } => {
                self.artifacts += u32::from(first);
                Entry::Chunk { artifact: self.artifacts, first, last, bytes }
            }
            Update::Reply(reply) if matches!(**reply, Reply::Artifact(_)) => {
                self.artifacts += 1;
                Entry::Literal { artifact: self.artifacts, reply: reply.clone() }
            }
            Update::Reply(words) => {
                self.turn.words = Some(words.clone());
                return false;
            }
            Update::Paused(Question::Input) => status(TaskState::InputRequired, std::mem::take(&mut self.turn)),
            Update::Paused(Question::Auth) => status(TaskState::AuthRequired, std::mem::take(&mut self.turn)),
            Update::Ended { ending, spent, metadata } => {
                let closing = Closing { spent, metadata, ..std::mem::take(&mut self.turn) };
                let is_lone_message =
                    self.entries.is_empty() && matches!(closing.words.as_deref(), Some(Reply::Message(_)));
                match ending {
                    Ending::Completed if is_lone_message => Entry::Message { at: now, closing },
                    Ending::Completed => status(TaskState::Completed, closing),
                    Ending::Failed => status(TaskState::Failed, closing),
                    Ending::Rejected => status(TaskState::Rejected, closing),
                    Ending::Canceled => status(TaskState::Canceled, closing),
                    Ending::Broken(how) => Entry::Broken { how, at: now },
                }
            }
        };
        if entry.state().is_some() {
            self.updated = now;
        }
        self.bytes += size_of::<Entry>();
        self.entries.push(entry);
        self.ends_unpushed = !update.is_pushed(task.is_announced);
        true
    }
}
