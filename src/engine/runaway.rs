//! Stops a scenario that would outgrow memory or never end, and names the cause.
//!
//! It goes by counts, never by a clock or the memory in use, so a simulation stops at the same point every time.

use std::collections::HashMap;

use super::{Engine, Sink, arena::NONE, task::Phase};
use crate::{
    base::{
        limits,
        text::count,
        units::{Nanos, seconds},
    },
    memory,
    result::{Mode, RawTotals, Stop, StopCause},
    scenario::Shape,
};

/// Steps, tasks, calls and messages between two looks at the whole.
const REVIEW_EVERY: u64 = 1 << 12;
/// About what one end of an open exchange takes in buffers and futures.
const EXCHANGE_BYTES: usize = 5_500;

/// A table that grows holds its old and its new copy at once, and the new one is mostly empty.
pub fn table_bytes<K, V, H>(table: &HashMap<K, V, H>) -> usize {
    3 * table.len() * size_of::<(K, V)>()
}

impl<S: Sink> Engine<S> {
    /// Counts a step, and says whether the run goes on.
    #[inline]
    pub(super) fn may_step(&mut self) -> bool {
        self.steps_this_instant += 1;
        self.check_size();
        !self.halted
    }

    /// Call this for whatever takes memory.
    #[inline]
    pub(super) fn check_size(&mut self) {
        self.moves += 1;
        if self.moves.is_multiple_of(REVIEW_EVERY) {
            self.review();
        }
    }

    #[cold]
    fn review(&mut self) {
        if !self.halted
            && let Some(cause) = self.timeless().or_else(|| self.oversized()).or_else(|| self.endless())
        {
            self.halt(Stop::new(StopCause::Limit, cause));
        }
    }

    /// For a driver with nothing left to do: a load that isn't over then has run out of time to count in.
    pub fn check_span(&mut self) {
        if self.load.is_started() && self.load.ended.is_none() && self.load.in_flight == 0 && !self.halted {
            let cause = "The load's requests don't fit in a century: raise the rate, or shorten the times.";
            self.halt(Stop::new(StopCause::Limit, cause));
        }
    }

    /// The totals that halting at `now` would leave. The run goes on.
    pub fn books_if_halted(&mut self, now: Nanos) -> RawTotals {
        let was_halted = std::mem::replace(&mut self.halted, true);
        let totals = self.totals(now, &[]);
        self.halted = was_halted;
        totals
    }

    fn timeless(&self) -> Option<String> {
        if self.steps_this_instant <= limits::STEPS_AT_ONE_INSTANT {
            return None;
        }
        let ended = self.ledger.requests;
        let cause = if ended.total() - ended.completed > limits::COUNT {
            "The load's users are refused at once and try again at once: give [load] a `think`, or the agent a `network` delay"
        } else {
            "A closed loop, a cycle or a `repeat` takes no time: give it `work` or `think`, or end the load by `requests`"
        };
        Some(format!("{} steps ran while no time passed. {cause}.", count(limits::STEPS_AT_ONE_INSTANT)))
    }

    /// What takes little memory, but would go on for days.
    fn endless(&self) -> Option<String> {
        let load = self.plan.load.as_ref().filter(|_| self.load.is_started())?;
        let requests = self.load.issued.max(1);
        let too_deep = self.ledger.depths.get(usize::from(self.plan.max_hops) + 1).map_or(0, |depth| depth.tasks);
        let by_pace = load.duration.map(|duration| match &load.shape {
            Shape::Rate { stages, .. } => stages
                .iter()
                .map(|stage| f64::midpoint(stage.from, stage.to) * seconds(stage.duration.min(duration)))
                .sum(),
            _ => requests as f64 * duration as f64 / self.now as f64,
        });
        let planned = by_pace.into_iter().chain(self.load.total.map(|total| total as f64)).reduce(f64::min);
        let may_end_sooner = load.budget.picos.or(load.budget.tokens).is_some() || self.plan.stop_early;
        if too_deep / requests > if too_deep > 30 * limits::COUNT { limits::HOPS } else { limits::COUNT } {
            Some(format!(
                "{} tasks went deeper than `max_hops`; calls multiply around a cycle: lower `max_hops`, `fanout` or `retries`, or give the call a `chance`.",
                count(too_deep)
            ))
        } else if self.moves / requests > limits::STEPS_OF_A_REQUEST {
            Some(format!(
                "A request took more than {} steps: lower `repeat`, `fanout` or `retries`.",
                count(limits::STEPS_OF_A_REQUEST)
            ))
        } else if S::MODE == Mode::Sim
            && requests > 10 * limits::COUNT
            && self.steps_this_instant < limits::COUNT
            && !may_end_sooner
            && planned.is_some_and(|planned| planned > limits::SIM_REQUESTS as f64)
        {
            Some(format!(
                "The load would send more than {} requests: lower its pace, `duration` or `requests`.",
                count(limits::SIM_REQUESTS)
            ))
        } else {
            None
        }
    }

    fn held_bytes(&self) -> usize {
        let callers = self.requests.bytes() + self.calls.bytes() + self.attempts.bytes() + self.transits.bytes();
        let tasks = self.tasks.bytes() + self.rounds.bytes() + self.waiters.bytes();
        let tables =
            table_bytes(&self.owed_cancels) + table_bytes(&self.questions) + table_bytes(&self.resilience.deadlines);
        let exchanges =
            if S::MODE == Mode::Live { (self.attempts.len() + self.tasks.len()) * EXCHANGE_BYTES } else { 0 };
        callers + tasks + tables + self.gates.bytes() + exchanges + self.sink.held_bytes()
    }

    fn oversized(&self) -> Option<String> {
        let most = if S::MODE == Mode::Sim { limits::SIM_IN_FLIGHT } else { limits::LIVE_IN_FLIGHT };
        // A cap also counts what is reserved and never touched, which for a simulation's large tables is most of it.
        let usable = |cap: usize| if S::MODE == Mode::Sim { cap / 6 } else { cap / 5 * 3 };
        let most_bytes = limits::IN_FLIGHT_BYTES.min(memory::cap().map_or(usize::MAX, usable));
        let in_flight = self.tasks.len().max(self.calls.len()).max(self.transits.len());
        // A server turns callers away instead.
        let bytes = if self.has_load() { self.held_bytes() } else { 0 };
        let what = if in_flight > most {
            format!("More than {} tasks were in flight", count(most as u64))
        } else if bytes > most_bytes {
            let megabytes = count((most_bytes / limits::MEGABYTE) as u64);
            let why = if most_bytes < limits::IN_FLIGHT_BYTES { ", which is what `ulimit -v` leaves" } else { "" };
            format!("What was in flight took more than {megabytes} MB{why}")
        } else {
            return None;
        };
        let longest = self.pools.iter().zip(&self.plan.agents).max_by_key(|(pool, _)| pool.waiting);
        let cause = match longest.filter(|(pool, _)| pool.waiting > in_flight / 10).map(|(_, agent)| &agent.name) {
            _ if self.gates.remembered_bytes() > bytes / 2 => {
                "too many messages are remembered: shorten `dedupe`".into()
            }
            _ if self.sink.held_bytes() > 1_000 * self.attempts.len()
                || self.transits.len() > 10 * self.attempts.len() =>
            {
                "too many chunks are sent at once: lower `emit`, or give it an `every`".into()
            }
            Some(agent) if self.is_deadlocked() => format!(
                "`{agent}` is in a deadlock, with every slot held by a task that waits on a call which needs one: set `hold_slot = false`, more `slots`, or a `timeout`"
            ),
            Some(agent) => format!(
                "`{agent}` is overloaded and its queue keeps growing: give it more `slots` or a `queue` limit, or lower the rate"
            ),
            None if self.calls.len() > 100 * self.requests.len() => {
                "calls multiply down the chain: lower `fanout`, `layers` or `max_hops`".into()
            }
            None => "tasks arrive faster than they end: lower the rate, or set a `timeout` with `cancel`".into(),
        };
        Some(format!("{what}; {cause}."))
    }

    /// Every task waits for a slot or for a call, and some call waits for a slot.
    fn is_deadlocked(&self) -> bool {
        self.tasks.values().all(|task| task.waiter != NONE || matches!(task.phase, Phase::Calling(_)))
            && self.tasks.values().any(|task| task.waiter != NONE && task.lineage.depth > 1)
    }
}
