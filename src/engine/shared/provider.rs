//! A model provider's limits. Calls wait in order and take their share only when their turn comes, so one that is
//! canceled while it waits uses up nothing.

use std::collections::BTreeMap;

use super::{Headroom, TokenBucket};
use crate::{base::units::Nanos, engine::arena::TaskIndex, scenario::Model};

#[derive(Clone, Default)]
pub struct Provider {
    requests: TokenBucket,
    tokens: TokenBucket,
    /// By ticket: each task, with its tokens.
    waiting: BTreeMap<u64, (TaskIndex, u64)>,
}

pub enum Reservation {
    Granted,
    /// With how long to wait before trying again.
    Rejected(Nanos),
    Queued {
        ticket: u64,
        is_first: bool,
    },
}

impl Provider {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn reserve(&mut self, model: &Model, task: TaskIndex, tokens: u64, now: Nanos) -> Reservation {
        match self.try_take(model, tokens, now) {
            Ok(()) => Reservation::Granted,
            Err(wait) if model.rejects => Reservation::Rejected(wait),
            Err(_) => {
                let ticket = self.waiting.last_key_value().map_or(0, |(last, _)| last + 1);
                self.waiting.insert(ticket, (task, tokens));
                Reservation::Queued { ticket, is_first: self.waiting.len() == 1 }
            }
        }
    }

    /// Fails with how long to wait before trying again.
    pub fn try_take(&mut self, model: &Model, tokens: u64, now: Nanos) -> Result<(), Nanos> {
        let wait = self.wait(model, tokens, now);
        if wait > 0 || !self.waiting.is_empty() {
            return Err(wait);
        }
        self.take(model, tokens, now);
        Ok(())
    }

    /// A call that took `estimate` tokens has turned out to use `actual`.
    pub fn correct(&mut self, model: &Model, estimate: u64, actual: u64, now: Nanos) {
        if let Some(limit) = model.tokens {
            self.tokens.take(limit, now, actual as f64 - estimate as f64);
        }
    }

    /// What is left of the limits on requests and on tokens.
    pub fn headroom(&self, model: &Model, now: Nanos) -> [Option<Headroom>; 2] {
        [(model.requests, self.requests), (model.tokens, self.tokens)]
            .map(|(limit, bucket)| Some(bucket.headroom(limit?, now)))
    }

    /// `turn` is when the task's turn came, if it did. Returns whether it was first in the queue.
    pub fn leave(&mut self, model: &Model, ticket: u64, turn: Option<Nanos>) -> bool {
        let was_first = self.waiting.first_key_value().is_some_and(|(first, _)| *first == ticket);
        if let Some(((_, tokens), turn)) = self.waiting.remove(&ticket).zip(turn) {
            self.take(model, tokens, turn);
        }
        was_first
    }

    /// The first task in the queue, and when its turn comes.
    pub fn next_turn(&self, model: &Model, from: Nanos) -> Option<(TaskIndex, Nanos)> {
        let (_, &(task, tokens)) = self.waiting.first_key_value()?;
        Some((task, from.saturating_add(self.wait(model, tokens, from))))
    }

    fn wait(&self, model: &Model, tokens: u64, now: Nanos) -> Nanos {
        let for_a_request = model.requests.map_or(0, |limit| self.requests.wait(limit, now, 1.0));
        for_a_request.max(model.tokens.map_or(0, |limit| self.tokens.wait(limit, now, tokens as f64)))
    }

    fn take(&mut self, model: &Model, tokens: u64, at: Nanos) {
        if let Some(limit) = model.requests {
            self.requests.take(limit, at, 1.0);
        }
        if let Some(limit) = model.tokens {
            self.tokens.take(limit, at, tokens as f64);
        }
    }
}
