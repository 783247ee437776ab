//! A mock's task as the protocol sees it: a log of what has happened to it.
//!
//! Every reader (a waiting send, a stream, a subscriber, a webhook sender) is only a place in the log.
//! So all of them get the same events in the same order, and one that stalls delays nobody and holds no memory.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::guard::Owner;
use crate::{
    a2a::{Message, PushConfig, TaskState},
    base::units::{Nanos, Picos},
    engine::{Ending, Id, Remarks, Update},
    scenario::{AgentId, Break, Question, Reply, Via},
};

pub struct Record {
    pub number: u64,
    pub agent: AgentId,
    pub owner: Owner,
    /// The channel of the fleet's own caller; `None` for one from outside.
    pub own_via: Option<Via>,
    /// Empty if the caller gave none: it then follows from the number.
    pub context_id: String,
    log: Mutex<Log>,
    changed: Notify,
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    /// The caller's messages.
    pub history: Vec<Message>,
    /// Each with a serial number, by which its sender knows that it is still wanted.
    pub push_configs: Vec<(u64, PushConfig)>,
    pub task: Option<Id>,
    /// About how much memory it holds.
    pub bytes: usize,
    pub updated: Nanos,
    artifacts: u32,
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

/// A turn's own.
#[derive(Clone, Copy, Default)]
pub struct Tokens {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

#[derive(Clone, Default)]
pub struct Closing {
    pub words: Option<Arc<Reply>>,
    pub tokens: Tokens,
    pub spent: Picos,
    pub remarks: Remarks,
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

impl Log {
    pub fn state(&self) -> TaskState {
        self.entries.iter().rev().find_map(Entry::state).unwrap_or(TaskState::Submitted)
    }

    pub fn has_ended(&self) -> bool {
        self.entries.last().and_then(Entry::state).is_some_and(TaskState::is_terminal)
    }

    pub fn hear(&mut self, message: Message) {
        const KEPT_MESSAGES: usize = 1000;
        if self.history.len() == KEPT_MESSAGES {
            self.history.remove(0);
        }
        self.bytes += prost::Message::encoded_len(&message);
        self.history.reserve_exact(1);
        self.history.push(message);
    }
}

impl Record {
    pub fn new(number: u64, agent: AgentId, owner: Owner, own_via: Option<Via>, message: Message) -> Arc<Self> {
        let mut log = Log::default();
        let context_id = message.context_id.clone();
        log.hear(message);
        Arc::new(Self { number, agent, owner, own_via, context_id, log: Mutex::new(log), changed: Notify::new() })
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    /// Waits until `look` finds something in the log.
    pub async fn wait<T>(&self, mut look: impl FnMut(&Log) -> Option<T>) -> T {
        loop {
            // Made before looking, so that a change in between isn't missed.
            let changed = self.changed.notified();
            if let Some(found) = look(&self.log()) {
                return found;
            }
            changed.await;
        }
    }

    pub fn wake_readers(&self) {
        self.changed.notify_waiters();
    }

    #[inline]
    pub fn apply(&self, now: Nanos, task: Id, update: Update<'_>) {
        let mut log = self.log();
        log.task = Some(task);
        let status = |state, closing| Entry::Status { state, at: now, closing };
        let entry = match update {
            Update::Announced => status(TaskState::Submitted, Closing::default()),
            Update::Working | Update::Resumed => status(TaskState::Working, Closing::default()),
            Update::Billed { tokens_in, tokens_out } => {
                log.turn.tokens.input += tokens_in;
                log.turn.tokens.output += tokens_out;
                return;
            }
            Update::Cached(tokens) => {
                log.turn.tokens.cached += tokens;
                return;
            }
            Update::Chunk { first, last, bytes } => {
                log.artifacts += u32::from(first);
                Entry::Chunk { artifact: log.artifacts, first, last, bytes }
            }
            Update::Reply(reply) if matches!(**reply, Reply::Artifact(_)) => {
                log.artifacts += 1;
                Entry::Literal { artifact: log.artifacts, reply: reply.clone() }
            }
            Update::Reply(words) => return log.turn.words = Some(words.clone()),
            Update::Paused(Question::Input) => status(TaskState::InputRequired, std::mem::take(&mut log.turn)),
            Update::Paused(Question::Auth) => status(TaskState::AuthRequired, std::mem::take(&mut log.turn)),
            Update::Ended { ending, spent, remarks } => {
                let closing = Closing { spent, remarks, ..std::mem::take(&mut log.turn) };
                let is_lone_message =
                    log.entries.is_empty() && matches!(closing.words.as_deref(), Some(Reply::Message(_)));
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
            log.updated = now;
        }
        log.bytes += size_of::<Entry>();
        log.entries.push(entry);
        drop(log);
        self.wake_readers();
    }
}
