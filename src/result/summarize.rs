//! Turns a ledger into a result.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    AgentRow, Bill, ChannelRow, Cost, DepthRow, FORMAT, IntervalRow, Mode, ModelLabel, Multipliers, ReplicaLabel,
    Requests, RunResult, TaskRow, TimelineRows, ToolRow, UNSTABLE, stability::is_unstable, throughput::throughput,
};
use crate::{
    base::units::{MILLISECOND, Nanos, ratio, seconds, usd},
    record::{Counters, Latencies, Ledger, Percentiles, Queues, Spend, StoredLatencies, ToolCounters, UsageSource},
};

const CHANNELS: [&str; 4] = ["blocking", "stream", "poll", "push"];

/// What a ledger's indexes stand for, and what else a result says of its run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heading {
    pub mode: Mode,
    pub seed: u64,
    pub elapsed: Nanos,
    pub agents: Vec<AgentLabel>,
    pub tools: Vec<String>,
    /// Those of them that are taps, whose calls count under their own names.
    #[serde(default)]
    pub tapped_tools: Vec<String>,
    #[serde(default)]
    pub models: Vec<ModelLabel>,
    #[serde(default)]
    pub slo: Option<Nanos>,
    /// From the start of the first fault to the end of the last.
    #[serde(default)]
    pub faults: Option<(Nanos, Nanos)>,
    /// The load calls a real agent, whose inner hops show only if they pass through hopmeter.
    pub real_target: bool,
    /// Histograms take longer to pack than the rest, and a run in progress doesn't need them.
    pub with_histograms: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentLabel {
    pub name: String,
    pub real: bool,
    pub replicas: u32,
    /// Over all replicas.
    pub slots: Option<u64>,
    #[serde(default)]
    pub replica: ReplicaLabel,
}

/// Collects the histograms behind the percentiles that a result shows.
pub(super) struct HistogramStore(pub Option<IndexMap<String, StoredLatencies>>);

impl HistogramStore {
    pub fn put(&mut self, key: impl std::fmt::Display, latencies: &Latencies) -> Percentiles {
        if let Some(store) = &mut self.0 {
            store.extend(latencies.store().map(|stored| (key.to_string(), stored)));
        }
        latencies.percentiles()
    }

    fn task_row(&mut self, key: &str, counters: &Counters) -> TaskRow {
        TaskRow {
            tasks: counters.tasks,
            outcomes: counters.outcomes,
            latency_ms: self.put(format_args!("{key}.latency_ms"), &counters.latency),
            bill: counters.spend.bill(),
        }
    }
}

impl Spend {
    pub(super) fn bill(&self) -> Bill {
        let tokens_known = self.uncounted == 0 || self.tokens() > 0;
        Bill {
            usd: (self.unpriced == 0 || self.picos > 0).then(|| usd(self.picos)),
            tokens_in: tokens_known.then_some(self.tokens_in),
            tokens_out: tokens_known.then_some(self.tokens_out),
            usd_partial: self.unpriced > 0,
            tokens_partial: self.uncounted > 0,
        }
    }
}

impl Ledger {
    pub fn summarize(mut self, heading: &Heading, queues: Queues) -> RunResult {
        self.settle();
        self.allow_for_missing_spans();
        let batches = self.cohorts.batches();
        let unstable = is_unstable(&self, &batches, queues, heading.mode);
        let mut store = HistogramStore(heading.with_histograms.then(IndexMap::new));
        let latency = self.latency();
        let [all, active] = [(&latency, &self.latency_unsuccessful), (&self.latency_unasked, &self.active_asked)].map(
            |(some, more)| {
                let mut both = some.clone();
                both.merge(more);
                both
            },
        );
        let mut spend = self.unowned;
        for agent in &self.agents {
            spend += agent.spend;
        }
        let tasks = self.agents.iter().map(|agent| agent.tasks).sum();
        let window = self.window.length();
        let mut multipliers = self.multipliers(heading, tasks, &spend);
        multipliers.latency = latency.mean_ms().and_then(|mean| {
            let (own_time, count) = self.own_time;
            ratio(mean * MILLISECOND as f64 * count as f64, own_time as f64)
                .filter(|_| !heading.real_target || self.knows_own_time())
        });
        let mut result = RunResult {
            format: FORMAT,
            mode: heading.mode,
            seed: heading.seed,
            elapsed_s: seconds(heading.elapsed),
            window_s: seconds(window),
            requests: Requests { offered: self.offered, outcomes: self.requests },
            success_rate: ratio(self.requests.completed as f64, self.offered as f64),
            throughput_per_s: throughput(&self, &batches),
            unstable,
            notes: unstable.then(|| UNSTABLE.to_owned()).into_iter().chain(self.metering_notes(heading)).collect(),
            backlog: self.backlog,
            latency_ms: store.put("latency_ms", &latency),
            latency_all_ms: store.put("latency_all_ms", &all),
            latency_active_ms: store.put("latency_active_ms", &active),
            first_chunk_ms: store.put("first_chunk_ms", &self.first_chunk),
            chunks: self.chunks,
            interrupts: self.interrupts,
            tasks,
            attempts: self.attempts,
            cost: self.cost(heading, &spend),
            multipliers,
            depths: self.depth_rows(heading, &mut store),
            agents: self.agent_rows(heading, window, &mut store),
            models: self.model_rows(heading, &mut store),
            tools: self.tool_rows(heading, &mut store),
            channels: self.channel_rows(&mut store),
            timeline: self.timeline_rows(heading),
            batches,
            histograms: store.0.unwrap_or_default(),
            ..RunResult::default()
        };
        if let Some(within) = heading.slo.map(|slo| latency.count_within(slo) as f64) {
            result.within_slo = ratio(within, self.offered as f64);
            result.goodput_per_s = result.throughput_per_s.map(|rate| rate * within / latency.count().max(1) as f64);
        }
        result.worst = (self.offered > 0).then(|| self.worst(result.latency_ms));
        result.recovery_s = heading.faults.and_then(|times| self.recovery_s(times));
        self.add_compute(&mut result, heading);
        result
    }

    fn multipliers(&self, heading: &Heading, tasks: u64, spend: &Spend) -> Multipliers {
        let sees_tasks = (!heading.real_target || self.behind_real > 0) && !self.has_unseen_tasks();
        if !sees_tasks && !self.is_metered() {
            return Multipliers::default();
        }
        Multipliers {
            calls: ratio(tasks as f64, (self.offered - self.requests.dropped) as f64).filter(|_| sees_tasks),
            // With part of the base unknown, the ratio is not even a bound.
            cost: ratio(spend.picos as f64, self.base.picos as f64).filter(|_| self.base.unpriced == 0),
            tokens: ratio(spend.tokens() as f64, self.base.tokens() as f64).filter(|_| self.base.uncounted == 0),
            latency: None,
        }
    }

    fn cost(&self, heading: &Heading, spend: &Spend) -> Cost {
        let bill = spend.bill();
        let (mut real_tasks, mut reporting) = (0, 0);
        for (agent, counters) in (0..).zip(&self.agents).filter(|(agent, _)| heading.agents[*agent as usize].real) {
            let is_metered = self.real.get(&agent).is_some_and(|real| real.source > Some(UsageSource::Reported));
            real_tasks += counters.tasks;
            reporting += if is_metered { counters.tasks } else { counters.reporting };
        }
        Cost {
            bill,
            tokens_cached: self.tokens_cached,
            usd_per_completed: bill
                .usd
                .and_then(|_| ratio(usd(spend.picos.saturating_sub(self.pending)), self.requests.completed as f64)),
            usd_deviation: bill.usd.and_then(|_| {
                let count = self.requests.completed as f64;
                let squares = self.useful_squares - ratio((self.useful as f64).powi(2), count)?;
                Some(usd(ratio(squares.max(0.0), count - 1.0)?.sqrt() as u128))
            }),
            tokens_deviation: self.cohorts.tokens_deviation(),
            wasted_usd: bill
                .usd
                .map(|_| usd(spend.picos.saturating_sub(self.useful + self.unattributed + self.pending))),
            wasted_partial: self.unattributed > 0
                && (self.requests.completed < self.offered
                    || self.agents.iter().any(|agent| agent.outcomes.completed < agent.tasks)),
            unattributed_usd: bill.usd.map(|_| usd(self.unattributed)),
            reported_share: ratio(reporting as f64, real_tasks as f64),
            ..Cost::default()
        }
    }

    fn depth_rows(&self, heading: &Heading, store: &mut HistogramStore) -> Vec<DepthRow> {
        let known = self.depths.iter().enumerate().skip(1).map(|(depth, counters)| (Some(depth), counters));
        let unknown = self
            .depths
            .first()
            .filter(|counters| counters.tasks > 0 || counters.spend != Spend::default())
            .map(|counters| (None, counters));
        let (mut tasks, mut spend) = (0, Spend::default());
        let row = |(index, (depth, counters)): (usize, (Option<usize>, &Counters))| {
            tasks += counters.tasks;
            spend += counters.spend;
            let Multipliers { calls, cost, tokens, .. } = self.multipliers(heading, tasks, &spend);
            let row = store.task_row(&format!("depths.{index}"), counters);
            // A row's flags are about its own bill, so none could say that the sum down to it is only a lower bound.
            let (cost, tokens) = (cost.filter(|_| spend.unpriced == 0), tokens.filter(|_| spend.uncounted == 0));
            DepthRow { depth, row, calls_multiplier: calls, cost_multiplier: cost, tokens_multiplier: tokens }
        };
        known.chain(unknown).enumerate().map(row).collect()
    }

    fn agent_rows(&self, heading: &Heading, window: Nanos, store: &mut HistogramStore) -> IndexMap<String, AgentRow> {
        let row = |(agent, (label, counters)): (usize, (&AgentLabel, &Counters))| {
            let key = format!("agents.{}", label.name);
            let mut row = AgentRow {
                real: label.real,
                replicas: label.replicas,
                row: store.task_row(&key, counters),
                queue_ms: store.put(format_args!("{key}.queue_ms"), &counters.queue),
                utilization: label.slots.and_then(|slots| ratio(counters.busy as f64, slots as f64 * window as f64)),
                ..AgentRow::default()
            };
            self.add_metering(&mut row, agent, heading, store);
            (label.name.clone(), row)
        };
        heading.agents.iter().zip(&self.agents).enumerate().map(row).collect()
    }

    fn tool_rows(&self, heading: &Heading, store: &mut HistogramStore) -> IndexMap<String, ToolRow> {
        let mut all: IndexMap<&String, ToolCounters> = IndexMap::new();
        let named = heading.tools.iter().zip(&self.tools);
        let named = named.filter(|(name, counters)| counters.calls > 0 || !heading.tapped_tools.contains(name));
        for (name, counters) in named.chain(&self.tapped_tools) {
            all.entry(name).or_default().merge(counters);
        }
        let rows = all.into_iter().map(|(name, ToolCounters { calls, errored, latency, picos })| {
            let latency_ms = store.put(format_args!("tools.{name}.latency_ms"), &latency);
            (name.clone(), ToolRow { calls, errored, latency_ms, usd: usd(picos) })
        });
        rows.collect()
    }

    fn channel_rows(&self, store: &mut HistogramStore) -> IndexMap<String, ChannelRow> {
        let rows = CHANNELS.iter().zip(&self.channels).filter_map(|(name, counters)| {
            let requests_per_task = ratio(counters.requests as f64, counters.tasks as f64)?;
            let added_delay_ms = store.put(format_args!("channels.{name}.added_delay_ms"), &counters.delay);
            Some((
                (*name).to_owned(),
                ChannelRow { tasks: counters.tasks, requests: counters.requests, requests_per_task, added_delay_ms },
            ))
        });
        rows.collect()
    }

    fn timeline_rows(&self, heading: &Heading) -> TimelineRows {
        let rows = self.timeline.intervals.iter().map(|interval| {
            let quantiles = interval.latency.quantiles_ms(&[0.5, 0.99]);
            IntervalRow {
                offered: interval.offered,
                completed: interval.latency.count(),
                unsuccessful: interval.unsuccessful,
                usd: usd(interval.picos),
                p50_ms: quantiles.first().copied(),
                p99_ms: quantiles.get(1).copied(),
                histogram: heading.with_histograms.then(|| interval.latency.store()).flatten(),
            }
        });
        TimelineRows { interval_s: seconds(self.timeline.width), intervals: rows.collect() }
    }
}
