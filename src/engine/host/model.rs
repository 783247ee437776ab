//! A step's use of a language model: its provider's limits, its context, its time and its bill.

use super::{Host, task::Phase};
use crate::{
    base::{
        limits,
        units::{MILLISECOND, Nanos, Picos},
    },
    engine::{
        Sink, Update, arena::TaskIndex, context::Context, recorder::TaskRef, shared::Reservation, timer::TimerTarget,
    },
    record::Spend,
    scenario::{ModelUse, Plan, Price, Work},
};

/// What a task's model steps read again.
#[derive(Clone, Default)]
pub struct ModelContext {
    pub tokens: u64,
    /// How many of them each model has in its own cache, and when it last read them.
    cached: Vec<(u32, u64, Nanos)>,
    /// The entry that the last one replaced.
    replaced: Option<(u32, u64, Nanos)>,
}

impl ModelContext {
    /// The last prompt was given up before it had been read.
    pub fn forget_last_read(&mut self, model: u32) {
        if self.cached.pop_if(|(other, ..)| *other == model).is_some() {
            self.cached.extend(self.replaced.take());
        }
    }
}

impl<T> Host<T> {
    /// Returns whether the model can be called now. If not, the task waits its turn or has been rejected.
    #[inline(never)]
    pub(super) fn reserve_provider<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        used: &ModelUse,
        own_tokens: u64,
    ) -> bool {
        let (model, tokens) = (used.model as usize, own_tokens + self.context_tokens(cx, index, used).0);
        let lineage = self.tasks[index].lineage;
        match self.providers[model].reserve(&cx.plan.models[model], index, tokens, cx.now) {
            Reservation::Granted => return true,
            Reservation::Rejected(wait) => {
                cx.recorder.model_refused(used.model, &lineage, true);
                // A Retry-After in milliseconds is rounded up, and is never zero.
                if self.try_model_again(cx, index, used, true, Some(wait.max(1).next_multiple_of(MILLISECOND))) {
                    cx.recorder.count(&lineage, |attempts| attempts.rate_limited += 1);
                } else {
                    self.reject_for_now(cx, index, wait);
                }
            }
            Reservation::Queued { ticket, is_first } => {
                if let Some(counters) = cx.recorder.model(used.model, &lineage) {
                    counters.counts.delayed += 1;
                }
                self.extra(index).ticket = ticket;
                self.tasks[index].phase = Phase::Throttled;
                cx.recorder.count(&lineage, |attempts| attempts.rate_limited += 1);
                cx.recorder.queue_joined(cx.now, index);
                if is_first {
                    self.time_next_turn(cx, model, cx.now);
                }
            }
        }
        false
    }

    /// `turn` is when the task's turn came, if it did. The next counts from there, so that lateness doesn't add up.
    #[inline(never)]
    pub(super) fn leave_provider<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        work: &Work,
        turn: Option<Nanos>,
    ) {
        let Some(used) = &work.model else { return };
        let (model, ticket) = (used.model as usize, self.extra(index).ticket);
        cx.recorder.queue_left();
        if let Some(counters) = cx.recorder.model(used.model, &self.tasks[index].lineage).filter(|_| turn.is_none()) {
            counters.counts.cut += 1;
        }
        if self.providers[model].leave(&cx.plan.models[model], ticket, turn) {
            self.time_next_turn(cx, model, turn.unwrap_or(cx.now));
        }
    }

    /// Only the first task in a provider's queue has a timer.
    fn time_next_turn<S: Sink>(&mut self, cx: &mut Context<S>, model: usize, from: Nanos) {
        if let Some((task, turn)) = self.providers[model].next_turn(&cx.plan.models[model], from) {
            cx.set_timer(&mut self.tasks[task].timer, TimerTarget::Step(task), turn);
        }
    }

    /// The tokens of context that a step reads, and how many of them its model has in its cache.
    fn context_tokens<S: Sink>(&self, cx: &Context<S>, index: TaskIndex, used: &ModelUse) -> (u64, u64) {
        let Some(extra) = self.find_extra(index).filter(|_| used.context) else { return (0, 0) };
        let ttl = cx.plan.model(used.model).cache_ttl;
        let cached = extra.context.cached.iter().find(|(model, _, at)| *model == used.model && cx.now - at <= ttl);
        (extra.context.tokens, cached.map_or(0, |(_, tokens, _)| *tokens))
    }

    /// The model's price, or else the agent's.
    pub(super) fn price(&self, plan: &Plan, index: TaskIndex, used: Option<&ModelUse>) -> Price {
        let of_model = used.and_then(|used| plan.models[used.model as usize].price);
        of_model.or(plan.agent(self.tasks[index].agent).price).unwrap_or_default()
    }

    /// Returns all the tokens that a model call reads, how many of them are cached, and what they cost.
    #[inline(never)]
    pub(super) fn read_prompt<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        used: &ModelUse,
        own_tokens: u64,
    ) -> (u64, u64, Picos) {
        let (context, cached_context) = self.context_tokens(cx, index, used);
        let (price, tokens) = (self.price(&cx.plan, index, Some(used)), (context + own_tokens).min(limits::TOKENS));
        let cached = (cached_context + (own_tokens as f64 * used.cached).round() as u64).min(tokens);
        let for_the_call = cx.plan.models[used.model as usize].price.map_or(0, |price| price.task);
        let afresh = price.cache_write.filter(|_| used.context).unwrap_or(price.input);
        let picos = for_the_call
            .saturating_add((tokens - cached).saturating_mul(afresh))
            .saturating_add(cached.saturating_mul(price.cached.unwrap_or(price.input)));
        if cached > 0 {
            self.emit(cx, index, Update::Cached(cached));
            cx.recorder.cache_read(Some(TaskRef::Mock(index)), &self.tasks[index].lineage, cached);
        }
        if let Some(counters) = cx.recorder.model(used.model, &self.tasks[index].lineage) {
            counters.spend += Spend { picos: picos.into(), tokens_in: tokens, ..Spend::default() };
            counters.tokens_cached += cached;
        }
        if used.context {
            let context = &mut self.extra(index).context;
            context.tokens = tokens;
            if price.cached.is_some() {
                context.replaced = context.cached.extract_if(.., |(model, ..)| *model == used.model).next();
                context.cached.push((used.model, tokens, cx.now));
            }
        }
        (tokens, cached, picos)
    }

    /// `answer` is the call's time to its first token and to its last, unless it was cut.
    #[inline(never)]
    pub(super) fn end_model_call<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        used: &ModelUse,
        output: Spend,
        answer: Option<(Nanos, Nanos)>,
    ) {
        let (task, tokens) = (&self.tasks[index], output.tokens_out);
        if let Some((first_token, latency)) = answer {
            cx.recorder.model_answered(used.model, Some(task.agent), &task.lineage, Some(first_token), latency);
        }
        if let Some(counters) = cx.recorder.model(used.model, &task.lineage) {
            counters.spend += output;
            if answer.is_none() {
                counters.counts.cut += 1;
            }
        }
        if answer.is_some() && used.policy.is_some() {
            self.end_tries(cx, index);
        }
        let extra = self.extra(index);
        extra.response.answer_tokens = tokens as u32;
        if used.context {
            extra.context.tokens += tokens;
        }
    }

    /// If a task is a turn of one of the load's conversations: which, and whether it is the last.
    fn conversation_of<S: Sink>(&self, cx: &Context<S>, index: TaskIndex) -> Option<(u64, bool)> {
        let lineage = &self.tasks[index].lineage;
        let request = lineage.known_request().filter(|_| lineage.depth == 1 && cx.has_load)?;
        let turns = cx.plan.load.as_ref().map(|load| &load.turns).filter(|turns| !turns.is_single())?;
        Some((turns.conversation(request), turns.is_last(request)))
    }

    pub(super) fn recall_history<S: Sink>(&mut self, cx: &Context<S>, index: TaskIndex) {
        if let Some((conversation, _)) = self.conversation_of(cx, index)
            && let Some(history) = self.histories.get(&conversation).cloned()
        {
            self.extra(index).context = history;
        }
    }

    pub(super) fn keep_history<S: Sink>(&mut self, cx: &Context<S>, index: TaskIndex, context: ModelContext) {
        match self.conversation_of(cx, index) {
            Some((conversation, true)) => self.forget_conversation(conversation),
            Some((conversation, false)) => drop(self.histories.insert(conversation, context)),
            None => {}
        }
    }
}
