//! A model provider's limits. Calls wait in order and take their share only when their turn comes, so one
//! that is canceled while it waits uses up nothing.

use std::collections::BTreeMap;

use super::{Engine, Sink, gates::Bucket, task::Phase, timer::Kind};
use crate::{
    base::units::Nanos,
    record::Activity,
    scenario::{Model, ModelUse},
};

/// Of requests, and of tokens.
type Amounts = [f64; 2];

#[derive(Clone, Default)]
pub struct Provider {
    buckets: [Bucket; 2],
    /// By ticket. Only the first has a timer.
    waiting: BTreeMap<u64, (u32, Amounts)>,
}

impl Provider {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    fn wait(&self, model: &Model, now: Nanos, amounts: Amounts) -> Nanos {
        let limits = [model.requests, model.tokens];
        (0..2).filter_map(|kind| Some(self.buckets[kind].wait(limits[kind]?, now, amounts[kind]))).max().unwrap_or(0)
    }

    fn take(&mut self, model: &Model, at: Nanos, amounts: Amounts) {
        for ((bucket, limit), amount) in self.buckets.iter_mut().zip([model.requests, model.tokens]).zip(amounts) {
            limit.into_iter().for_each(|limit| bucket.take(limit, at, amount));
        }
    }
}

impl<S: Sink> Engine<S> {
    /// Returns whether a call can be made now. If not, the task waits its turn or has been rejected.
    #[inline(never)]
    pub(super) fn reserve(&mut self, index: u32, used: &ModelUse, tokens: u64) -> bool {
        let plan = self.plan.clone();
        let model = &plan.models[used.model as usize];
        let amounts = [1.0, (tokens + self.context(index, used).0) as f64];
        let provider = &mut self.gates.providers[used.model as usize];
        let (wait, is_first) = (provider.wait(model, self.now, amounts), provider.waiting.is_empty());
        if wait == 0 && is_first {
            provider.take(model, self.now, amounts);
            return true;
        }
        if model.rejects {
            self.reject_for_now(index, wait);
            return false;
        }
        let ticket = provider.waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        provider.waiting.insert(ticket, (index, amounts));
        self.extra(index).ticket = ticket;
        self.note_task(index, |attempts| attempts.rate_limited += 1);
        self.mark(index, Activity::Queue);
        self.tasks[index].phase = Phase::Throttled;
        if is_first {
            self.time_next_turn(used, self.now);
        }
        false
    }

    /// `turn` is when the task's turn came, if it did. The next counts from there, so that lateness doesn't add up.
    #[inline(never)]
    pub(super) fn leave_provider(&mut self, index: u32, used: &ModelUse, turn: Option<Nanos>) {
        let ticket = self.extra(index).ticket;
        let provider = &mut self.gates.providers[used.model as usize];
        let was_first = provider.waiting.first_key_value().is_some_and(|(first, _)| *first == ticket);
        if let Some(((_, amounts), turn)) = provider.waiting.remove(&ticket).zip(turn) {
            provider.take(&self.plan.models[used.model as usize], turn, amounts);
        }
        if was_first {
            self.time_next_turn(used, turn.unwrap_or(self.now));
        }
    }

    fn time_next_turn(&mut self, used: &ModelUse, from: Nanos) {
        let provider = &self.gates.providers[used.model as usize];
        if let Some((_, &(index, amounts))) = provider.waiting.first_key_value() {
            let turn = from.saturating_add(provider.wait(&self.plan.models[used.model as usize], from, amounts));
            self.clock.set(&mut self.tasks[index].alarm, &mut self.sink, Kind::Step, index, turn);
        }
    }
}
