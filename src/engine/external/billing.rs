//! What a real task has cost, and whether that is the whole.
//!
//! A task whose cost or tokens aren't fully known adds one to `unpriced` or `uncounted`, and takes it off once they are.

use super::{ExternalTasks, RealTask};
use crate::{
    base::{
        units::Picos,
        usage::{Shortfall, Usage},
    },
    engine::{
        BudgetStop, RealTaskId, Sink, StopReason,
        context::{Context, Deferred},
        recorder::TaskRef,
    },
    record::{Outcome, Spend, UsageSource},
    scenario::{AgentId, Plan},
};

/// A budget can't be measured once an agent has shown no usage on three completed tasks, or on twelve others.
const MOST_SILENCE: u32 = 12;
const SILENCE_OF_A_COMPLETED_TASK: u32 = 4;
/// Minus one, for the counts in a [`Spend`], which wrap.
pub(super) const ONE_LESS: u64 = u64::MAX;

pub(super) fn budget_counts_tokens_of(plan: &Plan, agent: AgentId) -> bool {
    let Some(budget) = plan.load.as_ref().map(|load| load.budget) else { return false };
    budget.tokens.is_some()
        || budget.picos.is_some() && plan.agent(agent).price.is_none_or(|price| price.counts_tokens())
}

impl ExternalTasks {
    /// The task was seen to start work, or its request to be turned away. Only the first such news counts.
    pub fn note_start<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, has_started: bool) {
        let Some(task) = self.tasks.get_mut(id).filter(|task| task.has_started.is_none()) else { return };
        task.has_started = Some(has_started);
        task.has_reported |= !has_started;
        let known = Spend { unpriced: ONE_LESS, ..Spend::default() };
        match cx.plan.agent(task.agent).price {
            None if !has_started => self.charge_reported(cx, id, known, 0),
            Some(price) if price.task > 0 => {
                self.charge(cx, id, Spend { picos: if has_started { price.task.into() } else { 0 }, ..known });
            }
            _ => {}
        }
        if !has_started {
            self.set_running(cx, id, false);
        }
    }

    /// Tokens that the task has newly reported.
    pub fn add_usage<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, usage: Usage) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        let (agent, lineage, had_reported) =
            (task.agent, task.lineage, std::mem::replace(&mut task.has_reported, true));
        if !self.use_source(cx, agent, UsageSource::Reported) {
            return;
        }
        let price = cx.plan.agent(agent).price.unwrap_or_default();
        let gaps: Vec<_> = price.gaps(&usage).collect();
        if lineage.is_measured() {
            if !had_reported {
                cx.recorder.real_task_reported(agent);
            }
            self.shortfalls.extend(gaps.iter().map(|&gap| (agent, gap)));
        }
        let (picos, unpriced) = (price.at_least(&usage), gaps.len() as u64);
        let (tokens_in, tokens_out) = (usage.input, usage.output);
        self.charge_reported(
            cx,
            id,
            Spend { picos: picos.into(), tokens_in, tokens_out, unpriced, uncounted: 0 },
            usage.cached,
        );
        let at_most = Spend { picos: price.at_most(&usage).into(), tokens_in, tokens_out, ..Spend::default() };
        self.late_spans.note_reported(agent, at_most);
        cx.recorder.cache_read(Some(TaskRef::Real(id.index())), &lineage, usage.cached);
        if cx.plan.agent(agent).price.is_none() && cx.plan.load.as_ref().is_some_and(|load| load.budget.picos.is_some())
        {
            cx.deferred.push(Deferred::StopArrivals(StopReason::Budget(BudgetStop::NoPrice)));
        }
        if let Some(reached) = cx.budget.reserve(lineage.known_request(), price.at_most(&usage) - picos) {
            cx.deferred.push(Deferred::StopLoad(StopReason::Budget(reached)));
        }
    }

    /// The task's reports may not be the whole of what it spent.
    pub fn add_shortfall<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, why: Shortfall) {
        let Some(task) = self.tasks.get_mut(id).filter(|task| !task.is_short) else { return };
        if cx.recorder.usage_source(task.agent) > Some(UsageSource::Reported) {
            return;
        }
        // The agent behind the tool has called in, and is billed by itself.
        if why == Shortfall::AgentTool && self.inbound_calls > task.inbound_calls_before {
            return;
        }
        if task.lineage.is_measured() {
            self.shortfalls.insert((task.agent, why));
        }
        // A total that isn't split into input and output matters only to a threshold on `tokens_out`.
        if why == Shortfall::TotalOnly && !cx.plan.thresholds.iter().any(|limit| limit.key().ends_with("tokens_out")) {
            return;
        }
        task.is_short = true;
        let is_unbounded = matches!(why, Shortfall::LastCallOnly | Shortfall::BetweenPolls | Shortfall::OneSided);
        if is_unbounded && budget_counts_tokens_of(&cx.plan, task.agent) {
            cx.deferred.push(Deferred::StopArrivals(StopReason::Budget(BudgetStop::PartialUsage(task.agent, why))));
        }
        self.set_running(cx, id, true);
    }

    /// A task's spending is known only between its turns, and only if it has reported all of it.
    pub fn set_running<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, is_running: bool) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        let is_settled = task.has_reported && !task.is_short && !is_running;
        if std::mem::replace(&mut task.is_settled, is_settled) == is_settled {
            return;
        }
        let change = if is_settled { ONE_LESS } else { 1 };
        let by_tokens = cx.plan.agent(task.agent).price.is_some_and(|price| price.counts_tokens());
        let spend = Spend { uncounted: change, unpriced: if by_tokens { change } else { 0 }, ..Spend::default() };
        self.charge_reported(cx, id, spend, 0);
    }

    /// `None` if the task is no longer open.
    pub(super) fn close_bill<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, outcome: Outcome) -> Option<()> {
        let &RealTask { has_reported, is_settled, .. } = self.tasks.get(id)?;
        // The model call that was under way is paid for, and never reported.
        if outcome == Outcome::Canceled && has_reported && !is_settled {
            self.add_shortfall(cx, id, Shortfall::Canceled);
        }
        if !matches!(outcome, Outcome::Unfinished | Outcome::Errored) {
            self.set_running(cx, id, false);
        }
        Some(())
    }

    /// A task has ended with no usage. A budget that depends on usage which never comes would never be reached.
    pub(super) fn note_silence<S: Sink>(&mut self, cx: &mut Context<S>, agent: AgentId, outcome: Outcome) {
        if !budget_counts_tokens_of(&cx.plan, agent) {
            return;
        }
        let Some(silence) = self.silence.entry(agent).or_insert(Some(0)) else { return };
        *silence += if outcome == Outcome::Completed { SILENCE_OF_A_COMPLETED_TASK } else { 1 };
        if *silence >= MOST_SILENCE {
            cx.deferred.push(Deferred::StopArrivals(StopReason::Budget(BudgetStop::NoUsage(agent))));
        }
    }

    /// Notes that an agent has a source of usage, and returns whether that is its best.
    pub(super) fn use_source<S: Sink>(&mut self, cx: &mut Context<S>, agent: AgentId, source: UsageSource) -> bool {
        let best = &mut cx.recorder.real(agent).source;
        if *best < Some(source) {
            *best = Some(source);
            self.silence.insert(agent, None);
            self.shortfalls.retain(|(of, _)| *of != agent);
        }
        *best == Some(source)
    }

    /// Charges what follows from a task's reports, or from their absence, unless its agent has a better source.
    pub(super) fn charge_reported<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, spend: Spend, cached: u64) {
        let task = &mut self.tasks[id.index()];
        if cx.recorder.usage_source(task.agent) <= Some(UsageSource::Reported) {
            task.unknowns += Spend { unpriced: spend.unpriced, uncounted: spend.uncounted, ..Spend::default() };
            cx.recorder.book(task.agent, UsageSource::Reported, &task.lineage, spend, cached);
            self.charge(cx, id, spend);
        }
    }

    pub(super) fn charge<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, spend: Spend) {
        let task = &mut self.tasks[id.index()];
        task.spent = task.spent.saturating_add(spend.picos as Picos);
        cx.spend(task.agent, &task.lineage, spend);
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.spend(TaskRef::Real(id.index()), spend);
        }
    }
}
