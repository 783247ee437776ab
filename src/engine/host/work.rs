//! A step that takes time and spends tokens: thinking, a tool or a model.

use super::{Host, task::Phase};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::{Nanos, SECOND},
    },
    engine::{Ending, Sink, arena::TaskIndex, context::Context, timer::TimerTarget},
    import::TraceRow,
    record::Spend,
    scenario::{Dist, Plan, Tokens, Work},
};

impl<T> Host<T> {
    /// `column` picks the count out of a row of the load's trace.
    #[inline(always)]
    fn tokens(
        &self,
        plan: &Plan,
        index: TaskIndex,
        tokens: &Tokens,
        key: impl FnOnce() -> Key,
        column: fn(TraceRow) -> u32,
    ) -> u64 {
        match (tokens, &plan.load) {
            (Tokens::Drawn(Dist::Constant(count)), _) => *count,
            (Tokens::Drawn(dist), _) => dist.count(key(), limits::TOKENS),
            (Tokens::Traced, Some(load)) => column(load.trace_row(self.tasks[index].lineage.request)).into(),
            (Tokens::Traced, None) => 0,
        }
    }

    #[inline(always)]
    fn tokens_in(&self, plan: &Plan, index: TaskIndex, work: &Work, key: Key) -> u64 {
        self.tokens(plan, index, &work.tokens_in, || key.to(Purpose::TokensIn), |row| row.tokens_in)
    }

    #[inline(always)]
    fn tokens_out(&self, plan: &Plan, index: TaskIndex, work: &Work, key: Key) -> u64 {
        self.tokens(plan, index, &work.tokens_out, || key.to(Purpose::TokensOut), |row| row.tokens_out)
    }

    /// The time before any output, and the time over which the output is written.
    #[inline(always)]
    pub(super) fn work_times<S: Sink>(
        &self,
        cx: &Context<S>,
        index: TaskIndex,
        work: &Work,
        key: Key,
    ) -> (Nanos, Nanos) {
        let own = work.time.time(key.to(Purpose::Work));
        let Some(used) = &work.model else { return (0, own) };
        let tokens = self.tokens_out(&cx.plan, index, work, key);
        let (before, writing) = cx.plan.model(used.model).times(self.key_of_try(index, used, key), tokens);
        (before, writing.saturating_add(own))
    }

    /// When the first `time` of work that began at `since` is done, with the faults of the agent and its model or tool.
    #[inline(always)]
    pub(super) fn done_at(&self, plan: &Plan, index: TaskIndex, work: &Work, since: Nanos, time: Nanos) -> Nanos {
        let time = work.faults(plan).map_or(time, |faults| faults.finish(0, since, time) - since);
        let task = &self.tasks[index];
        plan.agent(task.agent).finish(task.replica, since, time)
    }

    /// If not, the task waits for its model's provider, or has ended.
    #[inline(always)]
    pub(super) fn may_start_work<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        work: &Work,
        key: Key,
    ) -> bool {
        work.model.is_none() && work.tool.is_none() || self.may_call(cx, index, work, key)
    }

    #[inline(never)]
    fn may_call<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        work: &Work,
        key: Key,
    ) -> bool {
        let lineage = self.tasks[index].lineage;
        if let Some(counters) = work.model.as_ref().and_then(|used| cx.recorder.model(used.model, &lineage)) {
            counters.counts.attempts += 1;
        }
        let mut luck = key;
        if let Some(used) = &work.model {
            self.begin_try(cx, index, used);
            luck = self.key_of_try(index, used, key);
        }
        if let Some(&fault) = work.faults(&cx.plan).and_then(|faults| faults.error(0, cx.now, luck)) {
            let is_rate_limit = fault.status == Some(429);
            if let Some(used) = &work.model {
                cx.recorder.model_refused(used.model, &lineage, is_rate_limit);
                let may_retry = matches!(fault.status, None | Some(408 | 409 | 429 | 500..));
                if self.try_model_again(cx, index, used, may_retry, is_rate_limit.then_some(SECOND)) {
                    return false;
                }
            }
            if let Some(counters) = work.tool.as_ref().and_then(|used| cx.recorder.tool(used.tool, &lineage)) {
                (counters.calls, counters.errored) = (counters.calls + 1, counters.errored + 1);
            }
            self.end_task(cx, index, if is_rate_limit { Ending::Rejected } else { Ending::Failed });
            return false;
        }
        let Some(used) = &work.model else { return true };
        let tokens = self.tokens_in(&cx.plan, index, work, key) + self.tokens_out(&cx.plan, index, work, key);
        self.reserve_provider(cx, index, used, tokens)
    }

    /// Input is billed at the start, and output at the end. Returns whether the work is already over.
    #[inline(always)]
    pub(super) fn start_work<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        work: &Work,
        key: Key,
    ) -> bool {
        let (tokens_in, picos) = match (self.tokens_in(&cx.plan, index, work, key), &work.model) {
            (tokens, Some(used)) => {
                let (tokens, cached, picos) = self.read_prompt(cx, index, used, tokens);
                let tokens_out = self.tokens_out(&cx.plan, index, work, key);
                cx.recorder.model_admitted(cx.now, used.model, &self.tasks[index].lineage, tokens + tokens_out);
                if cx.plan.model(used.model).server.is_some() {
                    self.bill(cx, index, picos, tokens, 0);
                    self.start_on_server(cx, index, used.model, [tokens - cached, tokens_out]);
                    return false;
                }
                (tokens, picos)
            }
            (0, None) => (0, 0),
            (tokens, None) => (tokens, self.price(&cx.plan, index, None).of_tokens(tokens, 0)),
        };
        let picos = picos.saturating_add(work.tool.as_ref().map_or(0, |tool| tool.price));
        self.bill(cx, index, picos, tokens_in, 0);
        if let Some(counters) =
            work.tool.as_ref().and_then(|tool| cx.recorder.tool(tool.tool, &self.tasks[index].lineage))
        {
            counters.calls += 1;
            counters.picos += u128::from(picos);
        }
        let (before, writing) = self.work_times(cx, index, work, key);
        let end = self.done_at(&cx.plan, index, work, cx.now, before.saturating_add(writing));
        let task = &mut self.tasks[index];
        if end == cx.now {
            self.end_work(cx, index, work, key, (cx.now, None), 1.0);
            return true;
        }
        task.phase = Phase::Working { since: cx.now };
        cx.set_timer(&mut task.timer, TimerTarget::Step(index), end);
        false
    }

    /// `done` is the share of the output that was written. Only a server gives the time to the first token.
    #[inline(always)]
    pub(super) fn end_work<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        work: &Work,
        key: Key,
        (since, first_token): (Nanos, Option<Nanos>),
        done: f64,
    ) {
        let all = self.tokens_out(&cx.plan, index, work, key);
        let tokens = if done < 1.0 { (all as f64 * done).round() as u64 } else { all };
        let picos = if tokens == 0 { 0 } else { self.price(&cx.plan, index, work.model.as_ref()).of_tokens(0, tokens) };
        self.bill(cx, index, picos, 0, tokens);
        if let Some(used) = &work.model {
            let first_token = first_token.unwrap_or_else(|| {
                self.done_at(&cx.plan, index, work, since, self.work_times(cx, index, work, key).0) - since
            });
            let output = Spend { picos: picos.into(), tokens_out: tokens, ..Spend::default() };
            self.end_model_call(cx, index, used, output, (done == 1.0).then_some((first_token, cx.now - since)));
        }
        if let Some(tool) = &work.tool {
            match self.tokens(&cx.plan, index, &tool.returns, || key.to(Purpose::TokensOut), |row| row.tokens_out) {
                0 => {}
                tokens => self.extra(index).context.tokens += tokens,
            }
        }
        let (task, worked) = (&mut self.tasks[index], cx.now - since);
        if let Some(counters) = work.tool.as_ref().and_then(|tool| cx.recorder.tool(tool.tool, &task.lineage)) {
            counters.picos += u128::from(picos);
            if done == 1.0 {
                counters.latency.record(worked);
            }
        }
        task.own_time = task.own_time.wrapping_add(worked);
        task.phase = Phase::Ready;
    }
}
