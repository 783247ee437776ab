//! Keeps a budget right where usage comes from spans, which are sent some time after their task has ended.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::ExternalTasks;
use crate::{
    base::units::Nanos,
    engine::{
        Lineage, Sink,
        context::Context,
        timer::{TimerHandle, TimerTarget},
    },
    record::{Outcome, Spend, UsageSource},
    scenario::AgentId,
};

#[derive(Default)]
pub(super) struct LateSpans {
    /// Each with when its spans are due, soonest first.
    awaited: VecDeque<(Nanos, EndedTask)>,
    timer: TimerHandle,
    /// Agents whose spans have been waited for once.
    waited_for: BTreeSet<AgentId>,
    /// By agent: what the budget has counted from its replies, and its spans have yet to tell of again.
    reported: FxHashMap<AgentId, Spend>,
}

#[derive(Clone, Copy)]
pub(super) struct EndedTask {
    pub agent: AgentId,
    pub lineage: Lineage,
    /// Its outcome, if it did work and reported no usage.
    pub silent: Option<Outcome>,
}

impl LateSpans {
    pub fn note_reported(&mut self, agent: AgentId, spend: Spend) {
        *self.reported.entry(agent).or_default() += spend;
    }

    /// The part of a span's bill that the budget hasn't counted yet.
    pub fn beyond_reported(&mut self, agent: AgentId, spend: Spend) -> Spend {
        let reported = self.reported.entry(agent).or_default();
        let (picos, tokens) = (reported.picos.min(spend.picos), reported.tokens().min(spend.tokens()));
        *reported = Spend { picos: reported.picos - picos, tokens_in: reported.tokens() - tokens, ..Spend::default() };
        Spend { picos: spend.picos - picos, tokens_in: spend.tokens() - tokens, ..Spend::default() }
    }
}

impl ExternalTasks {
    /// The task's cost is final for the budget, now or once its spans are due.
    pub(super) fn settle<S: Sink>(&mut self, cx: &mut Context<S>, task: EndedTask) {
        let may_send_spans = match cx.recorder.usage_source(task.agent) {
            None | Some(UsageSource::Spans) => true,
            // Its spans may hold more than its replies do.
            Some(UsageSource::Reported) => !self.late_spans.waited_for.contains(&task.agent),
            Some(UsageSource::Model) => false,
        };
        if !may_send_spans
            || cx.settings.span_delay == 0
            || !super::billing::budget_counts_tokens_of(&cx.plan, task.agent)
        {
            return self.release(cx, task);
        }
        let due = cx.now + cx.settings.span_delay;
        self.late_spans.awaited.push_back((due, task));
        if !self.late_spans.timer.is_set() {
            cx.set_timer(&mut self.late_spans.timer, TimerTarget::SpansDue, due);
        }
    }

    fn release<S: Sink>(&mut self, cx: &mut Context<S>, task: EndedTask) {
        if let Some(outcome) = task.silent {
            self.note_silence(cx, task.agent, outcome);
        }
        cx.hold_budget(&task.lineage, false);
    }

    pub(in crate::engine) fn spans_timer(&self) -> TimerHandle {
        self.late_spans.timer
    }

    #[inline(never)]
    pub fn on_spans_due<S: Sink>(&mut self, cx: &mut Context<S>) {
        cx.cancel_timer(&mut self.late_spans.timer);
        while let Some(&(_, task)) = self.late_spans.awaited.front().filter(|(due, _)| *due <= cx.now) {
            self.late_spans.awaited.pop_front();
            self.late_spans.waited_for.insert(task.agent);
            self.release(cx, task);
        }
        if let Some(&(due, _)) = self.late_spans.awaited.front() {
            cx.set_timer(&mut self.late_spans.timer, TimerTarget::SpansDue, due);
        }
    }

    pub fn awaits_spans(&self) -> bool {
        !self.late_spans.awaited.is_empty()
    }
}
