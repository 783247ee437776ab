//! The running totals of a run. Everything in it adds up, so nothing depends on the order of events.

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same};

use super::{
    Attempts, Cohorts, Latencies, ModelCounters, Outcome, Outcomes, Pace, RealCounters, ReplicaUse, Stalls, Timeline,
};
use crate::base::units::Nanos;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub offered: u64,
    /// Open requests join these, as unfinished, when the ledger is closed.
    pub requests: Outcomes,
    /// Of completed requests, in two parts, so that most are recorded once: those that never waited for
    /// the load's answers, and those that did.
    pub latency_unasked: Latencies,
    pub latency_asked: Latencies,
    /// The latter, less that wait.
    pub active_asked: Latencies,
    pub latency_unsuccessful: Latencies,
    pub first_chunk: Latencies,
    pub chunks: u64,
    pub interrupts: u64,
    pub window: Window,
    pub backlog: u64,
    #[serde(default)]
    pub pace: Pace,
    #[serde(default)]
    pub cohorts: Cohorts,
    #[serde(default)]
    pub stalls: Stalls,

    pub agents: Vec<Counters>,
    /// Tasks of unknown depth are at index 0.
    pub depths: Vec<Counters>,
    pub tools: Vec<ToolCounters>,
    /// Of real MCP servers, by their own names.
    #[serde(default)]
    pub tapped_tools: BTreeMap<String, ToolCounters>,
    #[serde(default)]
    pub models: Vec<ModelCounters>,
    /// By agent.
    #[serde(default)]
    pub real: BTreeMap<u32, RealCounters>,
    /// By agent, for those that scale or take processor time, and by model.
    #[serde(default)]
    pub agent_replicas: BTreeMap<u32, ReplicaUse>,
    #[serde(default)]
    pub server_replicas: BTreeMap<u32, ReplicaUse>,
    /// Spent on models and tools by no agent in particular.
    #[serde(default)]
    pub unowned: Spend,
    /// Tasks that a real agent caused, with nothing to say which.
    #[serde(default)]
    pub unjoined_tasks: u64,
    /// In the order of `Via`.
    pub channels: [ChannelCounters; 4],
    pub attempts: Attempts,

    /// What each request's first task spent itself.
    pub base: Spend,
    /// The time that completed depth-1 mocks spent in their own steps, and how many there were.
    #[serde(with = "As::<(DisplayFromStr, Same)>")]
    pub own_time: (u128, u64),
    /// Spent on results that reached a completed request.
    #[serde(with = "As::<DisplayFromStr>")]
    pub useful: u128,
    /// The sum over completed requests of the square of that.
    pub useful_squares: f64,
    /// Spent by tasks that were cut off with the run, and so neither useful nor wasted.
    #[serde(with = "As::<DisplayFromStr>")]
    pub pending: u128,
    #[serde(with = "As::<DisplayFromStr>")]
    pub unattributed: u128,
    pub tokens_cached: u64,
    /// Tasks that a real agent was seen to cause.
    pub behind_real: u64,
    pub timeline: Timeline,
}

/// The stretch of the run that is measured.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    pub start: Nanos,
    pub end: Nanos,
    pub completions: u64,
    /// It is the one that `warmup` and `duration` give, and not from the first arrival to the last end.
    #[serde(default)]
    pub is_timed: bool,
}

impl Window {
    pub fn length(&self) -> Nanos {
        self.end.saturating_sub(self.start)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    #[serde(with = "As::<DisplayFromStr>")]
    pub picos: u128,
    pub tokens_in: u64,
    pub tokens_out: u64,
    /// Real tasks whose bill, or whose tokens, aren't fully known.
    pub unpriced: u64,
    pub uncounted: u64,
}

impl Spend {
    pub fn tokens(&self) -> u64 {
        self.tokens_in + self.tokens_out
    }

    /// Undoes an addition.
    pub fn take_back(&mut self, other: Self) {
        self.picos = self.picos.saturating_sub(other.picos);
        self.tokens_in = self.tokens_in.saturating_sub(other.tokens_in);
        self.tokens_out = self.tokens_out.saturating_sub(other.tokens_out);
        self.unpriced = self.unpriced.wrapping_sub(other.unpriced);
        self.uncounted = self.uncounted.wrapping_sub(other.uncounted);
    }
}

impl AddAssign for Spend {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.picos += other.picos;
        self.tokens_in += other.tokens_in;
        self.tokens_out += other.tokens_out;
        // Wrapping, so that a task is taken off these counts by adding minus one.
        self.unpriced = self.unpriced.wrapping_add(other.unpriced);
        self.uncounted = self.uncounted.wrapping_add(other.uncounted);
    }
}

/// The tasks of one agent, or at one depth.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub tasks: u64,
    pub outcomes: Outcomes,
    /// Of completed tasks, from arrival to end.
    pub latency: Latencies,
    /// Most agents are always at one depth. Their latencies there are recorded once, here, and later
    /// added to both their own and that depth's.
    #[serde(skip)]
    pub home: Option<(usize, Latencies)>,
    /// Each wait for a slot.
    pub queue: Latencies,
    pub spend: Spend,
    /// Real tasks that reported any tokens.
    pub reporting: u64,
    /// Answered ones.
    #[serde(default)]
    pub model_calls: u64,
    /// Slot-nanoseconds in use within the window.
    #[serde(with = "As::<DisplayFromStr>")]
    pub busy: i128,
}

impl Counters {
    fn merge(&mut self, other: &Self) {
        let Self { tasks, outcomes, latency, home: _, queue, spend, reporting, model_calls, busy } = other;
        self.tasks += tasks;
        self.outcomes += *outcomes;
        self.latency.merge(latency);
        self.queue.merge(queue);
        self.spend += *spend;
        self.reporting += reporting;
        self.model_calls += model_calls;
        self.busy += busy;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolCounters {
    pub calls: u64,
    #[serde(default)]
    pub errored: u64,
    pub latency: Latencies,
    #[serde(with = "As::<DisplayFromStr>")]
    pub picos: u128,
}

impl ToolCounters {
    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errored += other.errored;
        self.latency.merge(&other.latency);
        self.picos += other.picos;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChannelCounters {
    pub tasks: u64,
    /// Sends, answers, polls, cancels and webhooks.
    pub requests: u64,
    /// From the end of a turn to its caller's hearing of it.
    pub delay: Latencies,
}

impl Ledger {
    pub fn new(agents: usize, tools: usize, models: usize) -> Self {
        Self {
            agents: vec![Counters::default(); agents],
            tools: vec![ToolCounters::default(); tools],
            models: vec![ModelCounters::default(); models],
            ..Self::default()
        }
    }

    /// A copy whose `agents` is empty, since that is the one part that grows with the scenario.
    pub fn clone_without_agents(&self) -> Self {
        Self {
            agents: Vec::new(),
            latency_unasked: self.latency_unasked.clone(),
            latency_asked: self.latency_asked.clone(),
            active_asked: self.active_asked.clone(),
            latency_unsuccessful: self.latency_unsuccessful.clone(),
            first_chunk: self.first_chunk.clone(),
            cohorts: self.cohorts.clone(),
            depths: self.depths.clone(),
            tools: self.tools.clone(),
            tapped_tools: self.tapped_tools.clone(),
            models: self.models.clone(),
            real: self.real.clone(),
            agent_replicas: self.agent_replicas.clone(),
            server_replicas: self.server_replicas.clone(),
            channels: self.channels.clone(),
            timeline: self.timeline.clone(),
            ..*self
        }
    }

    /// For a ledger whose open requests and tasks weren't counted.
    pub fn count_rest_as_unfinished(&mut self) {
        self.requests.count_rest_as_unfinished(self.offered);
        for counters in self.agents.iter_mut().chain(&mut self.depths) {
            counters.outcomes.count_rest_as_unfinished(counters.tasks);
        }
    }

    /// The tasks that arrived one level below this depth.
    pub fn tasks_below(&self, depth: u16) -> u64 {
        self.depths.get(usize::from(depth) + 1).map_or(0, |counters| counters.tasks)
    }

    #[inline(always)]
    pub fn depth(&mut self, depth: usize) -> &mut Counters {
        if depth >= self.depths.len() {
            self.deepen(depth);
        }
        &mut self.depths[depth]
    }

    #[cold]
    fn deepen(&mut self, depth: usize) {
        self.depths.resize_with(depth + 1, Counters::default);
    }

    #[inline(always)]
    pub fn end_task(&mut self, agent: usize, depth: usize, outcome: Outcome, latency: Nanos) {
        let (agent, at_depth) = (&mut self.agents[agent], &mut self.depths[depth]);
        agent.outcomes[outcome] += 1;
        at_depth.outcomes[outcome] += 1;
        if outcome == Outcome::Completed {
            match agent.home.get_or_insert_with(|| (depth, Latencies::default())) {
                (home, latencies) if *home == depth => latencies.record(latency),
                _ => {
                    for counters in [agent, at_depth] {
                        counters.latency.record(latency);
                    }
                }
            }
        }
    }

    /// Call it before the latencies of agents or depths are read.
    pub(crate) fn settle(&mut self) {
        self.keep_best_sources();
        for agent in &mut self.agents {
            if let Some((depth, latencies)) = agent.home.take() {
                agent.latency.merge(&latencies);
                self.depths[depth].latency.merge(&latencies);
            }
        }
    }

    #[inline]
    pub fn offer(&mut self, due: Nanos) {
        self.offered += 1;
        self.timeline.at(due).offered += 1;
    }

    /// `waited` is the part of the latency that went on the load's own answers.
    #[inline]
    pub fn end_request(&mut self, now: Nanos, outcome: Outcome, latency: Nanos, waited: Nanos) {
        self.requests[outcome] += 1;
        self.timeline.end(now, outcome, latency);
        match outcome {
            Outcome::Completed if waited == 0 => self.latency_unasked.record(latency),
            Outcome::Completed => {
                self.latency_asked.record(latency);
                self.active_asked.record(latency.saturating_sub(waited));
            }
            // It has no latency, and a zero would flatter the rest.
            Outcome::Dropped => {}
            _ => self.latency_unsuccessful.record(latency),
        }
    }

    /// Adds a settled ledger of the same agents and tools, whose clock started `offset` after this one's.
    /// The window is left as it is.
    pub(crate) fn merge(&mut self, other: &Self, offset: Nanos) {
        // Every field is named, so that a new one can't be left out.
        let Self {
            offered,
            requests,
            latency_unasked,
            latency_asked,
            active_asked,
            latency_unsuccessful,
            first_chunk,
            chunks,
            interrupts,
            window: _,
            backlog,
            pace,
            cohorts,
            stalls,
            agents,
            depths,
            tools,
            tapped_tools,
            models,
            real,
            agent_replicas,
            server_replicas,
            unowned,
            unjoined_tasks,
            channels,
            attempts,
            base,
            own_time,
            useful,
            useful_squares,
            pending,
            unattributed,
            tokens_cached,
            behind_real,
            timeline,
        } = other;
        self.offered += offered;
        self.requests += *requests;
        self.latency_unasked.merge(latency_unasked);
        self.latency_asked.merge(latency_asked);
        self.active_asked.merge(active_asked);
        self.latency_unsuccessful.merge(latency_unsuccessful);
        self.first_chunk.merge(first_chunk);
        self.chunks += chunks;
        self.interrupts += interrupts;
        self.backlog += backlog;
        self.pace.merge(pace, offset);
        self.cohorts.merge(cohorts, offset);
        self.stalls += *stalls;
        for (ours, theirs) in self.agents.iter_mut().zip(agents) {
            ours.merge(theirs);
        }
        for (depth, theirs) in depths.iter().enumerate() {
            self.depth(depth).merge(theirs);
        }
        for (ours, theirs) in self.tools.iter_mut().zip(tools) {
            ours.merge(theirs);
        }
        for (name, theirs) in tapped_tools {
            self.tapped_tools.entry(name.clone()).or_default().merge(theirs);
        }
        for (ours, theirs) in self.models.iter_mut().zip(models) {
            ours.merge(theirs, offset);
        }
        for (agent, theirs) in real {
            self.real.entry(*agent).or_default().merge(theirs);
        }
        for (ours, theirs) in [(&mut self.agent_replicas, agent_replicas), (&mut self.server_replicas, server_replicas)]
        {
            for (id, used) in theirs {
                ours.entry(*id).or_default().merge(used);
            }
        }
        self.unowned += *unowned;
        self.unjoined_tasks += unjoined_tasks;
        for (ours, ChannelCounters { tasks, requests, delay }) in self.channels.iter_mut().zip(channels) {
            ours.tasks += tasks;
            ours.requests += requests;
            ours.delay.merge(delay);
        }
        self.attempts += *attempts;
        self.base += *base;
        self.own_time = (self.own_time.0 + own_time.0, self.own_time.1 + own_time.1);
        self.useful += useful;
        self.useful_squares += useful_squares;
        self.pending += pending;
        self.unattributed += unattributed;
        self.tokens_cached += tokens_cached;
        self.behind_real += behind_real;
        self.timeline.merge(timeline, offset);
    }

    /// Of completed requests.
    pub fn latency(&self) -> Latencies {
        let mut latency = self.latency_unasked.clone();
        latency.merge(&self.latency_asked);
        latency
    }
}
