//! A step that takes time and spends tokens: thinking, a tool or a model.

use super::{Engine, Sink, task::Phase, timer::Kind};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::{Nanos, Picos},
    },
    import::TraceRow,
    record::ToolCounters,
    scenario::{Dist, Tokens, Work},
};

impl<S: Sink> Engine<S> {
    #[inline(always)]
    fn tokens(&self, index: u32, tokens: &Tokens, key: impl FnOnce() -> Key, column: fn(TraceRow) -> u32) -> u64 {
        match tokens {
            Tokens::Drawn(Dist::Constant(count)) => *count,
            Tokens::Drawn(dist) => dist.count(key(), limits::TOKENS),
            Tokens::Traced => self
                .plan
                .load
                .as_ref()
                .map_or(0, |load| column(load.trace_row(self.tasks[index].lineage.request)).into()),
        }
    }

    #[inline(always)]
    fn tokens_in(&self, index: u32, work: &Work, key: Key) -> u64 {
        self.tokens(index, &work.tokens_in, || key.to(Purpose::TokensIn), |row| row.tokens_in)
    }

    #[inline(always)]
    fn tokens_out(&self, index: u32, work: &Work, key: Key) -> u64 {
        self.tokens(index, &work.tokens_out, || key.to(Purpose::TokensOut), |row| row.tokens_out)
    }

    /// The time before any output, and the time over which the output is written.
    #[inline(always)]
    pub(super) fn work_times(&self, index: u32, work: &Work, key: Key) -> (Nanos, Nanos) {
        let own = work.time.time(key.to(Purpose::Work));
        let Some(used) = &work.model else { return (0, own) };
        let (before, writing) = self.plan.models[used.model as usize].times(key, self.tokens_out(index, work, key));
        (before, writing.saturating_add(own))
    }

    #[inline(always)]
    pub(super) fn may_start_work(&mut self, index: u32, work: &Work, key: Key) -> bool {
        work.model.as_ref().is_none_or(|used| {
            self.reserve(index, used, self.tokens_in(index, work, key) + self.tokens_out(index, work, key))
        })
    }

    /// Returns whether the work is already over.
    #[inline(always)]
    pub(super) fn start_work(&mut self, index: u32, work: &Work, key: Key) -> bool {
        let (tokens_in, picos) = match (self.tokens_in(index, work, key), &work.model) {
            (tokens, Some(used)) => self.read_prompt(index, used, tokens),
            (0, None) => (0, 0),
            (tokens, None) => (tokens, self.price_at(index, None).of_tokens(tokens, 0)),
        };
        let picos = picos.saturating_add(work.tool.as_ref().map_or(0, |tool| tool.price));
        self.bill(index, picos, tokens_in, 0);
        if let Some(counters) = self.tool_counters(index, work, picos) {
            counters.calls += 1;
        }
        let (before, writing) = self.work_times(index, work, key);
        let task = &mut self.tasks[index];
        let end = self.plan.agent(task.agent).finish(task.replica, self.now, before.saturating_add(writing));
        if end == self.now {
            self.end_work(index, work, key, self.now, 1.0);
            return true;
        }
        task.phase = Phase::Working { since: self.now };
        self.clock.set(&mut task.alarm, &mut self.sink, Kind::Step, index, end);
        false
    }

    /// `done` is the share of the output that was written.
    #[inline(always)]
    pub(super) fn end_work(&mut self, index: u32, work: &Work, key: Key, since: Nanos, done: f64) {
        let all = self.tokens_out(index, work, key);
        let tokens = if done < 1.0 { (all as f64 * done).round() as u64 } else { all };
        let picos = if tokens == 0 { 0 } else { self.price_at(index, work.model.as_ref()).of_tokens(0, tokens) };
        self.bill(index, picos, 0, tokens);
        work.model.iter().for_each(|used| self.keep_output(index, used, tokens));
        let worked = self.now - since;
        if let Some(counters) = self.tool_counters(index, work, picos).filter(|_| done == 1.0) {
            counters.latency.record(worked);
        }
        let task = &mut self.tasks[index];
        task.own_time = task.own_time.wrapping_add(worked);
        task.phase = Phase::Ready;
    }

    /// Adds spending to the step's tool, if it has one that is measured.
    #[inline(always)]
    fn tool_counters(&mut self, index: u32, work: &Work, picos: Picos) -> Option<&mut ToolCounters> {
        let tool = work.tool.as_ref().filter(|_| self.tasks[index].lineage.standing.is_measured())?;
        let counters = &mut self.ledger.tools[tool.tool as usize];
        counters.picos += u128::from(picos);
        Some(counters)
    }
}
