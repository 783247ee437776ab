//! Which of a log's entries one caller gets, and when it has had its last.

use super::{Entry, Renderer, TaskLog, View};
use crate::{
    a2a::{Dialect, Error, ErrorKind, Event, Message, Role, SendConfiguration, TaskState},
    scenario::Break,
};

/// Where in a task's log a send or a subscription comes in.
#[derive(Clone, Copy)]
pub struct Turn {
    /// The first entry that can end this turn.
    pub start: usize,
    /// How many entries the first snapshot covers.
    shown: usize,
    /// How many entries are known not to end it.
    searched: usize,
    pub view: View,
    returns_immediately: bool,
}

impl Turn {
    /// Of a message that came when the log had `start` entries. `makes_an_entry` says that it starts or resumes the task.
    pub fn of_send(start: usize, makes_an_entry: bool, configuration: &SendConfiguration) -> Self {
        Self {
            start,
            shown: start + usize::from(makes_an_entry),
            searched: start,
            view: View::with_history(configuration.history_length),
            returns_immediately: configuration.return_immediately,
        }
    }

    pub fn of_subscription(log: &TaskLog) -> Result<Self, Error> {
        if log.has_ended() {
            return Err(ErrorKind::UnsupportedOperation.because("the task has ended; use GetTask"));
        }
        Ok(Self::of_send(log.entries.len(), false, &SendConfiguration::default()))
    }

    /// Once a plain reply is due, how many entries it covers.
    pub fn reply_end(&mut self, log: &TaskLog) -> Option<usize> {
        if self.returns_immediately {
            return (log.entries.len() >= self.shown).then_some(self.shown);
        }
        let from = std::mem::replace(&mut self.searched, log.entries.len());
        log.entries[from..].iter().position(Entry::ends_turn).map(|found| from + found + 1)
    }

    /// Whether a stream has its first event.
    pub fn can_stream(&self, log: &TaskLog) -> bool {
        log.entries.len() >= self.shown
    }

    /// A break that comes before any output needs no stream to carry it.
    pub fn early_break(&self, log: &TaskLog) -> Option<Break> {
        let mut statuses = log.entries[self.shown - 1..].iter().take_while(|entry| entry.state().is_some());
        statuses.find_map(|entry| if let Entry::Broken { how, .. } = entry { Some(*how) } else { None })
    }
}

/// One stream's place in a log. Its first event is a snapshot.
pub struct EventCursor {
    turn: Turn,
    /// `None` before the snapshot.
    next: Option<usize>,
    /// Otherwise the stream goes on until the task has ended.
    stops_at_interrupt: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is only ever returned, and nearly always an event")]
pub enum StreamItem {
    Event { event: Event, ends_turn: bool, is_last: bool },
    Broken(Break),
}

impl EventCursor {
    pub fn new(turn: Turn, stops_at_interrupt: bool) -> Self {
        Self { turn, next: None, stops_at_interrupt }
    }

    /// `None` if the log holds nothing new.
    #[inline]
    pub fn next(&mut self, renderer: &Renderer<'_>, log: &TaskLog) -> Option<StreamItem> {
        let index = self.next.unwrap_or(self.turn.shown - 1);
        let entry = log.entries.get(index)?;
        if let Entry::Broken { how, .. } = entry {
            return Some(StreamItem::Broken(*how));
        }
        let ends_turn = entry.ends_turn() && index >= self.turn.start;
        let is_last = ends_turn && (self.stops_at_interrupt || entry.state().is_some_and(TaskState::is_terminal));
        let event = match self.next.replace(index + 1) {
            None => {
                renderer.reply(log, index + 1, View { artifacts: Renderer::fits(log, index + 1), ..self.turn.view })
            }
            Some(_) => renderer.event(log, index),
        };
        Some(StreamItem::Event { event, ends_turn, is_last })
    }
}

#[expect(clippy::large_enum_variant, reason = "it is only ever returned, and nearly always an event")]
pub enum NextWebhook {
    Post(Event),
    /// There will be no more.
    End,
}

/// The webhook for one entry, or `None` while that is still to come.
pub fn webhook(renderer: &Renderer<'_>, log: &TaskLog, index: usize, dialect: Dialect) -> Option<NextWebhook> {
    if index >= log.entries.len() {
        return log.has_ended().then_some(NextWebhook::End);
    }
    // A2A 0.3 posts the whole task each time.
    let is_legacy = dialect == Dialect::JsonRpc03;
    Some(if !log.is_pushed(index) {
        NextWebhook::End
    } else if index == 0 || is_legacy {
        let view = View { history: None, artifacts: is_legacy && Renderer::fits(log, index + 1) };
        NextWebhook::Post(renderer.reply(log, index + 1, view))
    } else {
        NextWebhook::Post(renderer.event(log, index))
    })
}

pub fn validate(message: &Message) -> Result<(), Error> {
    let missing = [
        (message.parts.is_empty(), "`message` with at least one part"),
        (message.message_id.is_empty(), "`message.messageId`"),
        (message.role() == Role::Unspecified, "`message.role`"),
        (message.parts.iter().any(|part| part.content.is_none()), "one of text, raw, url and data in each part"),
    ];
    missing
        .iter()
        .find(|(is_missing, _)| *is_missing)
        .map_or(Ok(()), |(_, what)| Err(ErrorKind::InvalidParams.because(format_args!("a send needs {what}"))))
}

pub fn check_history_length(length: Option<i32>) -> Result<(), Error> {
    if length.is_some_and(i32::is_negative) {
        Err(ErrorKind::InvalidParams.because("`historyLength` can't be negative"))
    } else {
        Ok(())
    }
}
