//! When a run is over.
//!
//! It is cut off when the engine halts or the drain time runs out. Before that it ends once nothing is left to happen.
//! A simulation knows that exactly, from its empty queue. A live run infers it from a stretch with no timer and no input.

use serde::{Deserialize, Serialize};

use super::stop_message::describe;
use crate::{
    base::units::{MILLISECOND, Nanos, Picos, SECOND},
    engine::{Engine, OtherNodes, Sink, futile_polling_time},
    result::Stop,
    scenario::AgentId,
};

/// With no timer set and no input for this long, no message is still on its way.
const QUIET_TIME: Nanos = 400 * MILLISECOND;
/// How long a real agent's abandoned attempts are waited for.
const ORPHAN_WAIT: Nanos = 2 * SECOND;
/// The same while a budget needs their cost to go on, or while they are seen to spend.
const ORPHAN_WAIT_OF_BUDGET: Nanos = 90 * SECOND;

/// When to stop waiting for tasks. While arrivals go on, that is never.
#[inline]
pub fn drain_deadline<S: Sink>(engine: &Engine<S>) -> Nanos {
    engine.load_status().ended.map_or(Nanos::MAX, |ended| ended.at.saturating_add(engine.drain_time()))
}

pub fn is_cut_off<S: Sink>(engine: &Engine<S>, now: Nanos) -> bool {
    engine.is_halted() || now >= drain_deadline(engine)
}

/// How long some counters have stayed the same.
#[derive(Default)]
struct Quiet<T> {
    counters: T,
    since: Option<Nanos>,
}

impl<T: PartialEq> Quiet<T> {
    fn measure(&mut self, now: Nanos, counters: T, is_busy: bool) -> Nanos {
        if is_busy || counters != self.counters {
            (self.counters, self.since) = (counters, None);
        }
        now - *self.since.get_or_insert(now)
    }
}

/// Watches one live process that sends a load.
#[derive(Default)]
pub struct LocalEnd {
    quiet: Quiet<u64>,
    mocks_ended: Option<Nanos>,
    /// When a call to a model or a tool was last seen open.
    last_service_call: Nanos,
}

/// Whether real agents send spans to this process.
#[derive(Clone, Copy)]
pub enum Spans {
    Impossible,
    Possible,
    Seen,
    /// They were started with a short delay for that.
    Prompt,
}

impl Spans {
    pub fn of(has_started_agents: bool, has_seen_any: bool, is_port_known: bool) -> Self {
        match (has_started_agents, has_seen_any, is_port_known) {
            (true, ..) => Self::Prompt,
            (_, true, _) => Self::Seen,
            (.., true) => Self::Possible,
            _ => Self::Impossible,
        }
    }

    /// A little more than OpenTelemetry's default delay, or than the one that started agents are given.
    pub fn delay(self) -> Nanos {
        match self {
            Self::Impossible => 0,
            Self::Possible | Self::Seen => 5500 * MILLISECOND,
            Self::Prompt => 1200 * MILLISECOND,
        }
    }
}

impl LocalEnd {
    /// `inputs` counts those that the engine has had, and `is_sending` says that commands for mocks are still under way.
    pub fn is_over<S: Sink>(&mut self, engine: &Engine<S>, now: Nanos, inputs: u64, is_sending: bool) -> bool {
        if engine.other_nodes() == OtherNodes::Active {
            return false;
        }
        let is_quiet = self.quiet.measure(now, inputs, engine.is_waiting()) >= QUIET_TIME;
        if !is_quiet && (is_sending || !engine.is_done()) {
            self.mocks_ended = None;
            return false;
        }
        let load = engine.load_status();
        let since = if load.is_over() { load.last_end } else { *self.mocks_ended.get_or_insert(now) };
        // An orphan goes on calling its model, and the gaps between those calls are short.
        if engine.open_service_calls() > 0 {
            self.last_service_call = now;
        }
        let is_spending = self.last_service_call > load.last_end && now < self.last_service_call + ORPHAN_WAIT;
        let wait = if engine.is_paused() || is_spending { ORPHAN_WAIT_OF_BUDGET } else { ORPHAN_WAIT };
        engine.open_real_tasks() == 0 && !is_spending || now >= since + wait
    }

    /// Call it once the run is over otherwise. An exporter sends its spans in batches, some time after their end.
    pub fn has_all_spans<S: Sink>(&self, engine: &Engine<S>, now: Nanos, spans: Spans) -> bool {
        let (plan, ledger) = (engine.plan(), engine.ledger());
        let source = |agent: AgentId| ledger.real.get(&agent).and_then(|real| real.source);
        let real = || plan.agent_ids().filter(|&agent| plan.agent(agent).remote.is_some());
        let wants_tokens =
            |agent| !plan.models.is_empty() || plan.agent(agent).price.is_some_and(|price| price.counts_tokens());
        let is_wanted = real().any(|agent| source(agent).is_none() && wants_tokens(agent));
        let wait = if matches!(spans, Spans::Possible) && !is_wanted { 0 } else { spans.delay() };
        now >= engine.load_status().last_end + wait
    }
}

/// What the run's other processes must know of one of them as it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// While this stays the same, nothing has reached its engine.
    inputs: u64,
    /// These four are the engine's [`Liveness`](crate::engine::Liveness).
    has_timers: bool,
    has_work: bool,
    progressed: Nanos,
    poll_cycle: Nanos,
    has_real_tasks: bool,
    /// Both count the warm-up too.
    pub picos: Picos,
    pub tokens: u64,
    pub stop: Option<Stop>,
}

impl NodeStatus {
    pub fn of<S: Sink>(engine: &Engine<S>, inputs: u64) -> Self {
        let (liveness, spent) = (engine.liveness(), engine.spent_at_most());
        Self {
            inputs,
            has_timers: liveness.has_timers,
            has_work: liveness.has_work,
            progressed: liveness.progressed,
            poll_cycle: liveness.poll_cycle,
            has_real_tasks: engine.open_real_tasks() > 0,
            picos: spent.picos.try_into().unwrap_or(Picos::MAX),
            tokens: spent.tokens_in + spent.tokens_out,
            stop: engine.stop_reason().map(|reason| describe(engine, reason)),
        }
    }
}

/// Watches a shard together with the nodes that it calls.
#[derive(Default)]
pub struct ClusterEnd {
    quiet: Quiet<Vec<Option<u64>>>,
    quiet_but_for_polls: Quiet<Vec<Nanos>>,
}

impl ClusterEnd {
    /// `all` has the shard's own status, and `None` for a node that didn't answer. `is_done` is the shard's own view.
    pub fn is_quiet(&mut self, now: Nanos, all: &[Option<NodeStatus>], is_done: bool) -> bool {
        let known = || all.iter().flatten();
        let needed = if known().any(|status| status.has_real_tasks) { ORPHAN_WAIT } else { QUIET_TIME };
        // A node that is too busy to answer may yet reply to a call.
        let is_awaited = all.iter().any(Option::is_none) && !is_done;
        let inputs = all.iter().map(|status| status.as_ref().map(|status| status.inputs)).collect();
        let quiet = self.quiet.measure(now, inputs, is_awaited || known().any(|status| status.has_timers));
        let progress = known().map(|status| status.progressed).collect();
        let polling =
            self.quiet_but_for_polls.measure(now, progress, is_awaited || known().any(|status| status.has_work));
        let poll_cycle = known().map(|status| status.poll_cycle).max().unwrap_or(0);
        quiet >= needed || poll_cycle > 0 && polling >= futile_polling_time(poll_cycle).saturating_add(needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_quiet_only_once_no_process_has_a_timer_or_an_input() {
        let mut end = ClusterEnd::default();
        let mut look = |seconds: u64, inputs, has_timers| {
            end.is_quiet(
                seconds * SECOND,
                &[Some(NodeStatus::default()), Some(NodeStatus { inputs, has_timers, ..NodeStatus::default() })],
                true,
            )
        };
        assert_eq!(
            [look(0, 1, true), look(1, 1, true), look(2, 2, false), look(3, 2, false)],
            [false, false, false, true]
        );
    }
}
