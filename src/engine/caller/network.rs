//! Holds commands and events for their agent's `network` delay. One attempt's events never overtake each other.

use crate::{
    base::{
        random::{Key, Purpose},
        units::Nanos,
    },
    engine::{
        ClientCommand, ClientEvent,
        arena::{Arena, AttemptIndex, MessageIndex, SecondaryMap, tag},
    },
    scenario::Agent,
};

/// The delay of one of a task's messages, by its number.
pub fn network_delay(agent: &Agent, task: Key, message: u32) -> Nanos {
    agent.network.time(task.to(Purpose::Network).at(message.into()))
}

pub enum Message<H> {
    Command(ClientCommand<H>),
    Event(ClientEvent<H>),
}

struct DelayedMessage<H> {
    message: Message<H>,
    /// The same attempt's following event.
    next: Option<MessageIndex>,
    /// How many things it still waits for: its own delay, and the event before it if there is one.
    waits: u8,
}

#[derive(Clone, Copy, Default)]
struct Path {
    /// Messages so far in either direction.
    messages: u32,
    /// The latest event that is still on its way.
    last_event: Option<MessageIndex>,
}

pub struct Network<H> {
    messages: Arena<tag::Message, DelayedMessage<H>>,
    paths: SecondaryMap<tag::Attempt, Path>,
}

impl<H> Network<H> {
    pub fn new(reserved_entries: usize) -> Self {
        Self { messages: Arena::new(reserved_entries), paths: SecondaryMap::default() }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn bytes(&self) -> usize {
        self.messages.bytes()
    }

    /// The number of an attempt's next message, which keys its delay.
    pub fn next_number(&mut self, attempt: AttemptIndex) -> u32 {
        let path = self.paths.entry(attempt);
        let number = path.messages;
        path.messages = number.wrapping_add(1);
        number
    }

    /// With `behind`, the message also waits for that attempt's earlier events.
    pub fn hold(&mut self, message: Message<H>, behind: Option<AttemptIndex>) -> MessageIndex {
        let index = self.messages.insert(DelayedMessage { message, next: None, waits: 1 }).index();
        if let Some(before) = behind.and_then(|attempt| self.paths.entry(attempt).last_event.replace(index)) {
            self.messages[before].next = Some(index);
            self.messages[index].waits = 2;
        }
        index
    }

    /// One of a message's waits is over. If that was the last, returns it, with the message that waited for it.
    pub fn release(&mut self, index: MessageIndex) -> Option<(Message<H>, Option<MessageIndex>)> {
        self.messages[index].waits -= 1;
        if self.messages[index].waits > 0 {
            return None;
        }
        let DelayedMessage { message, next, .. } = self.messages.remove(index);
        if let Message::Event(event) = &message
            && self.paths.get(event.attempt.index()).last_event == Some(index)
        {
            self.paths.entry(event.attempt.index()).last_event = None;
        }
        Some((message, next))
    }

    #[inline]
    pub fn forget(&mut self, attempt: AttemptIndex) {
        self.paths.take(attempt);
    }
}
