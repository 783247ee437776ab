//! A step's use of a language model: its context, its time and its bill.

use super::{Engine, Sink, Update};
use crate::{
    limits,
    random::{Key, Purpose},
    scenario::{Model, ModelUse, Price},
    units::{Nanos, Picos},
};

impl Model {
    /// The time to the first token, and from there to the last.
    #[inline(never)]
    pub(super) fn times(&self, key: Key, tokens_out: u64) -> (Nanos, Nanos) {
        (self.first_token.time(key.to(Purpose::Gap)), (tokens_out as f64 * self.token_time) as Nanos)
    }
}

impl<S: Sink> Engine<S> {
    pub(super) fn context(&self, index: u32, used: &ModelUse) -> (u64, u64) {
        self.gates.extras.get(&index).filter(|_| used.context).map_or((0, 0), |extra| (extra.context, extra.cached))
    }

    pub(super) fn price_at(&self, index: u32, used: Option<&ModelUse>) -> Price {
        let of_model = used.and_then(|used| self.plan.models[used.model as usize].price);
        of_model.or(self.plan.agent(self.tasks[index].agent).price).unwrap_or_default()
    }

    /// Returns all the tokens that a call reads, and what they cost.
    #[inline(never)]
    pub(super) fn read_prompt(&mut self, index: u32, used: &ModelUse, own_tokens: u64) -> (u64, Picos) {
        let (context, seen_before) = self.context(index, used);
        let (price, tokens) = (self.price_at(index, Some(used)), (context + own_tokens).min(limits::TOKENS));
        let model = &self.plan.models[used.model as usize];
        let seen_before = if price.cached.is_some() { seen_before } else { 0 };
        let cached = (seen_before + (own_tokens as f64 * used.cached).round() as u64).min(tokens);
        let flat = model.price.map_or(0, |price| price.task);
        let picos = flat
            .saturating_add(price.of_tokens(tokens - cached, 0))
            .saturating_add(cached.saturating_mul(price.cached.unwrap_or(price.input)));
        if cached > 0 {
            self.tell(index, Update::Cached(cached));
        }
        if self.tasks[index].lineage.standing.is_measured() {
            self.ledger.tokens_cached += cached;
        }
        if used.context {
            let extra = self.extra(index);
            (extra.context, extra.cached) = (tokens, tokens);
        }
        (tokens, picos)
    }

    #[inline(never)]
    pub(super) fn keep_output(&mut self, index: u32, used: &ModelUse, tokens: u64) {
        let extra = self.extra(index);
        extra.remarks.answer_tokens = tokens as u32;
        extra.context += if used.context { tokens } else { 0 };
    }
}
