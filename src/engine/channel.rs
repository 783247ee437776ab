//! What each channel (`via`) lets a caller see of a task's updates.

use super::{Ending, Update};
use crate::scenario::{Reply, Via};

/// How an update reaches the task's caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Never,
    /// In the reply to the caller's message.
    Reply,
    /// As an event of a stream, or as a webhook.
    Event,
    /// In the reply to the next poll.
    Poll,
}

impl Update<'_> {
    #[inline]
    pub fn is_break(&self) -> bool {
        matches!(self, Self::Ended { ending: Ending::Broken(_), .. })
    }

    /// Whether the protocol has an event for it.
    #[inline]
    fn is_event(&self) -> bool {
        match self {
            Self::Billed { .. } | Self::Cached(_) => false,
            Self::Reply(reply) => matches!(***reply, Reply::Artifact(_)),
            _ => !self.is_break(),
        }
    }

    /// Whether a webhook is sent for it. A task that ends before it is shown is answered directly.
    #[inline]
    pub fn is_pushed(&self, is_announced: bool) -> bool {
        is_announced && self.is_event()
    }

    #[inline(always)]
    pub fn delivery(&self, via: Via, is_announced: bool) -> Delivery {
        let ends_turn = matches!(self, Self::Ended { .. } | Self::Paused(_));
        let answers_a_message = matches!(self, Self::Announced | Self::Resumed) || !is_announced;
        match via {
            Via::Blocking if ends_turn => Delivery::Reply,
            Via::Blocking => Delivery::Never,
            _ if !ends_turn && !self.is_event() => Delivery::Never,
            Via::Stream => Delivery::Event,
            _ if answers_a_message => Delivery::Reply,
            Via::Poll => Delivery::Poll,
            // With no exchange open there is nothing to break, so the webhook just never comes.
            Via::Push if self.is_break() => Delivery::Never,
            Via::Push => Delivery::Event,
        }
    }
}
