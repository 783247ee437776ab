//! Makes a result of the engine's totals.

use super::{TraceCollector, notes::notes, stop_message::describe};
use crate::{
    base::{
        text::{counted, percent},
        units::{Nanos, seconds},
    },
    engine::{Engine, Sink, Totals},
    record::Counters,
    result::{AgentLabel, FaultRow, Generator, Heading, Mode, ModelLabel, RawTotals, ReplicaLabel, RunResult},
    scenario::{Agent, Fault, FaultEffect, Model, Plan, Tool},
};

/// The result as of `now`, with whatever is still open counted as unfinished. Thresholds aren't judged.
pub fn finish<S: Sink>(
    engine: &mut Engine<S>,
    mode: Mode,
    now: Nanos,
    traces: Option<TraceCollector>,
    with_histograms: bool,
) -> RunResult {
    let (totals, plan) = (engine.totals(now, false), engine.plan());
    let heading = Heading { with_histograms, ..heading(plan, mode, &totals) };
    let generator = (mode == Mode::Live && totals.arrivals.first.is_some()).then(|| Generator::paced(&totals.ledger));
    let mut result = RunResult { generator, ..totals.ledger.summarize(&heading, totals.queues) };
    result.stopped = engine.final_stop_reason().map(|reason| describe(engine, &reason));
    result.scenario = plan.source.clone();
    result.faults = plan.faults().map(|(name, replicas, fault)| fault_row(name, replicas, fault)).collect();
    result.notes.extend(notes(engine, &result));
    result.explanation = traces.map(|traces| traces.finish(engine.close_traces((result.elapsed_s * 1e9) as Nanos)));
    result
}

/// A live process's totals in the form that adds up with others'. `notes` are those of its result.
pub fn raw_totals(plan: &Plan, totals: Totals, notes: &[String]) -> RawTotals {
    let heading = Heading { with_histograms: true, ..heading(plan, Mode::Live, &totals) };
    // What follows from the totals is judged anew on the sum.
    let of_totals =
        if notes.is_empty() { Vec::new() } else { totals.ledger.clone().summarize(&heading, totals.queues).notes };
    let notes = notes.iter().filter(|note| !of_totals.contains(note)).cloned().collect();
    let Totals { ledger, arrivals, queues, .. } = totals;
    RawTotals { ledger, heading, arrivals, queues, notes, ..RawTotals::default() }
}

/// The figures of a run that goes on, copied an agent at a time. A live driver lets the engine go in between, so that
/// no request waits for the whole copy. The agents' figures may therefore be of slightly different moments.
#[derive(Default)]
pub struct Snapshot {
    agents: Vec<Counters>,
    rest: Option<Totals>,
}

impl Snapshot {
    /// Returns whether there is more to copy.
    pub fn copy_next<S: Sink>(&mut self, engine: &Engine<S>, now: Nanos) -> bool {
        let next = self.agents.len();
        if next < engine.plan().agents.len() {
            self.agents.push(engine.agent_counters(next as u32, now));
        } else {
            self.rest = Some(engine.totals_without_agents(now, true));
        }
        self.rest.is_none()
    }

    /// It has no histograms. `None` if the copy isn't whole.
    pub fn into_result(self, plan: &Plan, mode: Mode) -> Option<RunResult> {
        let mut totals = self.rest?;
        totals.add_agents(self.agents);
        totals.ledger.count_rest_as_unfinished();
        let heading = heading(plan, mode, &totals);
        Some(totals.ledger.summarize(&heading, totals.queues))
    }
}

fn heading(plan: &Plan, mode: Mode, totals: &Totals) -> Heading {
    let is_real = |agent: &Agent| mode == Mode::Live && agent.remote.is_some();
    let label = |agent: &Agent| AgentLabel {
        name: agent.name.clone(),
        real: is_real(agent),
        replicas: agent.replicas,
        slots: agent.slots.filter(|_| !is_real(agent)).map(|slots| u64::from(slots) * u64::from(agent.replicas)),
        replica: ReplicaLabel { room: agent.cores, hour: agent.hour },
    };
    let real_target = match plan.load.as_ref().filter(|_| totals.arrivals.from_load) {
        Some(load) => load.targets.items().iter().any(|&target| is_real(plan.agent(target))),
        None => {
            plan.agents.iter().zip(&totals.ledger.agents).any(|(agent, counters)| is_real(agent) && counters.tasks > 0)
        }
    };
    let model = |model: &Model| ModelLabel {
        name: model.name.clone(),
        real: mode == Mode::Live && model.upstream.is_some(),
        requests_per_s: model.requests.map(|limit| limit.per_s),
        tokens_per_s: model.tokens.map(|limit| limit.per_s),
        replica: model
            .server
            .map(|server| ReplicaLabel { room: server.batch.into(), hour: server.hour })
            .unwrap_or_default(),
    };
    let name = |tool: &Tool| tool.name.clone();
    Heading {
        mode,
        seed: plan.seed,
        elapsed: totals.elapsed,
        agents: plan.agents.iter().map(label).collect(),
        tools: plan.tools.iter().map(name).collect(),
        tapped_tools: plan.tools.iter().filter(|tool| tool.upstream.is_some()).map(name).collect(),
        models: plan.models.iter().map(model).collect(),
        slo: plan.load.as_ref().and_then(|load| load.slo),
        faults: plan.faults().map(|(.., fault)| (fault.from, fault.to)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
        real_target,
        with_histograms: false,
    }
}

fn fault_row(name: &str, replicas: u32, fault: &Fault) -> FaultRow {
    let effect = match fault.effect {
        FaultEffect::Errors(1.0) => "outage".to_owned(),
        FaultEffect::Errors(share) => format!("{} errors", percent(share)),
        FaultEffect::Slowdown(f64::INFINITY) => "frozen".to_owned(),
        FaultEffect::Slowdown(factor) => format!("{factor}× slower"),
    };
    let what = if fault.replicas < replicas {
        format!("{effect} on {}", counted(fault.replicas.into(), "replica"))
    } else {
        effect
    };
    FaultRow {
        agent: name.to_owned(),
        what,
        from_s: seconds(fault.from),
        to_s: (fault.to < Nanos::MAX).then(|| seconds(fault.to)),
    }
}
