//! A step's use of a language model: its context, its time and its bill.

use super::{Engine, Sink, Standing, Update, trace::Slot};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::{Nanos, Picos},
    },
    scenario::{Model, ModelUse, Price},
};

/// What a task's model steps read again.
#[derive(Clone, Default)]
pub struct Context {
    pub tokens: u64,
    /// How many of them each model has in its own cache.
    read: Vec<(u32, u64)>,
}

impl Model {
    /// The time to the first token, and from there to the last.
    #[inline(never)]
    pub(super) fn times(&self, key: Key, tokens_out: u64) -> (Nanos, Nanos) {
        (self.first_token.time(key.to(Purpose::Gap)), (tokens_out as f64 * self.token_time) as Nanos)
    }
}

impl<S: Sink> Engine<S> {
    /// The tokens of context that a step reads, and how many of them its model has read before.
    pub(super) fn context(&self, index: u32, used: &ModelUse) -> (u64, u64) {
        let Some(extra) = self.gates.extras.get(&index).filter(|_| used.context) else { return (0, 0) };
        let read = extra.context.read.iter().find(|(model, _)| *model == used.model);
        (extra.context.tokens, read.map_or(0, |(_, tokens)| *tokens))
    }

    /// The conversation in which a task is one of the load's own turns.
    fn conversation_of(&self, index: u32) -> Option<u64> {
        let lineage = &self.tasks[index].lineage;
        let is_loads = lineage.depth == 1 && self.has_load() && lineage.standing != Standing::Unattributed;
        let load = self.plan.load.as_ref().filter(|load| is_loads && !load.turns.is_single())?;
        Some(load.turns.conversation(lineage.request))
    }

    pub(super) fn recall_history(&mut self, index: u32) {
        if let Some(history) = self.conversation_of(index).and_then(|number| self.gates.histories.get(&number)).cloned()
        {
            self.extra(index).context = history;
        }
    }

    pub(super) fn keep_history(&mut self, index: u32, context: Context) {
        let Some(conversation) = self.conversation_of(index) else { return };
        if self.plan.load.as_ref().is_some_and(|load| load.turns.is_last(self.tasks[index].lineage.request)) {
            self.gates.histories.remove(&conversation);
        } else {
            self.gates.histories.insert(conversation, context);
        }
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
        let cached = (seen_before + (own_tokens as f64 * used.cached).round() as u64).min(tokens);
        let flat = model.price.map_or(0, |price| price.task);
        let picos = flat
            .saturating_add(price.of_tokens(tokens - cached, 0))
            .saturating_add(cached.saturating_mul(price.cached.unwrap_or(price.input)));
        if cached > 0 {
            self.tell(index, Update::Cached(cached));
            self.traced(|tracer, _| tracer.read_cache(Slot::Mock(index), cached));
        }
        if self.tasks[index].lineage.standing.is_measured() {
            self.ledger.tokens_cached += cached;
        }
        if used.context {
            let context = &mut self.extra(index).context;
            context.tokens = tokens;
            if price.cached.is_some() {
                context.read.retain(|(model, _)| *model != used.model);
                context.read.push((used.model, tokens));
            }
        }
        (tokens, picos)
    }

    #[inline(never)]
    pub(super) fn keep_output(&mut self, index: u32, used: &ModelUse, tokens: u64) {
        let extra = self.extra(index);
        extra.remarks.answer_tokens = tokens as u32;
        extra.context.tokens += if used.context { tokens } else { 0 };
    }
}
