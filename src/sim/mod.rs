//! Drives the engine in virtual time. The same plan gives the same result, to the byte.
//!
//! Time jumps from timer to timer. Everything that one timer sets off at that instant happens before
//! the next timer, and timers for the same instant fire in the order in which they were set.

mod wire;

use std::ops::ControlFlow;

use self::wire::Wire;
use crate::{
    base::{
        limits,
        shard::Shard,
        units::{DAY, Nanos},
    },
    engine::{Engine, Limits, Overrun, Settings, StopReason},
    memory,
    record::Tracing,
    result::{Mode, RunResult, Stop, StopCause},
    run::{self, Progress, ProgressSample, Snapshot, TraceCollector},
    scenario::Plan,
};

/// Events between two rounds of housekeeping.
const BATCH: u64 = 64;
/// Events between two looks at the caller's `watch`.
const WATCH_EVERY: u64 = 1 << 16;

/// Runs a plan's load against its mocks. Agents with a `url` are played by their `steps`.
pub fn simulate(plan: &Plan) -> RunResult {
    Simulation::new(plan).run(|_| ControlFlow::Continue(()))
}

/// A run in virtual time that can be watched and stopped.
pub struct Simulation<'p> {
    plan: &'p Plan,
    tracing: Tracing,
    with_histograms: bool,
    leaks: Vec<(&'static str, usize, usize)>,
}

impl<'p> Simulation<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        Self { plan, tracing: Tracing::default(), with_histograms: true, leaks: Vec::new() }
    }

    /// Leaves the histograms out of the result. Packing them is most of a short run.
    #[must_use]
    pub fn figures_only(self) -> Self {
        Self { with_histograms: false, ..self }
    }

    /// Follows some requests whole.
    #[must_use]
    pub fn traced(self, tracing: Tracing) -> Self {
        Self { tracing, ..self }
    }

    /// `watch` is called every few milliseconds of real time, with a way to ask for the progress.
    /// If it breaks, the result is that of the run so far.
    pub fn run(&mut self, mut watch: impl FnMut(&dyn Fn() -> Progress) -> ControlFlow<()>) -> RunResult {
        let (plan, tracing) = (self.plan, std::mem::take(&mut self.tracing));
        let mut engine = Engine::new(plan, settings(tracing.share), Wire::default());
        let mut traces = TraceCollector::new(plan, &tracing);
        engine.prepare_load(1, Shard::default());
        engine.start_pacer(0, 0);
        let (mut now, mut events, mut next_judgement) = (0, 0_u64, 1024);
        while take_events(&mut engine, plan, &mut now) {
            events += BATCH;
            wire::sweep(&mut engine);
            if let Some(traces) = &mut traces {
                traces.add(engine.take_traces());
            }
            // It goes by counts of events and not by real time, so that stopping early is repeatable too.
            if events >= next_judgement {
                next_judgement += next_judgement / 4;
                stop_if_failing(&mut engine, now);
            }
            if events.is_multiple_of(WATCH_EVERY)
                && watch(&|| ProgressSample::take(&engine, now).into_progress()).is_break()
            {
                engine.halt(StopReason::Given(Stop::new(StopCause::Interrupted, "Interrupted.")));
            }
        }
        let mut result = run::finish(&mut engine, Mode::Sim, now, traces, self.with_histograms);
        result.judge(&plan.thresholds);
        self.leaks = engine.leaks();
        result
    }

    /// What the engine lost track of in the last run. See [`Engine::leaks`].
    pub fn leaks(&self) -> &[(&'static str, usize, usize)] {
        &self.leaks
    }
}

fn settings(traced_share: f64) -> Settings {
    // A cap on the address space also counts what is reserved and never touched, which is most of the large tables.
    let bytes = limits::IN_FLIGHT_BYTES.min(memory::cap().map_or(usize::MAX, |cap| cap / 6));
    let limits =
        Limits { in_flight: limits::SIM_IN_FLIGHT, bytes, bytes_per_exchange: 0, requests: Some(limits::SIM_REQUESTS) };
    let reserved_entries = if memory::cap().is_some() { 0 } else { limits.in_flight };
    Settings { uses_stand_ins: true, drain: DAY, span_delay: 0, reserved_entries, traced_share, limits }
}

/// Takes up to a [`BATCH`] of events, and says whether the run goes on.
#[inline(never)]
fn take_events(engine: &mut Engine<Wire<'_>>, plan: &Plan, now: &mut Nanos) -> bool {
    for _ in 0..BATCH {
        if engine.is_halted() {
            return false;
        } else if wire::deliver(engine, plan, *now) {
            continue;
        }
        let deadline = run::drain_deadline(engine);
        let timers = &mut engine.sink_mut().timers;
        let Some(timer) = timers.pop_due(deadline) else {
            run_out(engine, deadline, now);
            return false;
        };
        if !timers.upcoming.is_empty() {
            let upcoming = std::mem::take(&mut timers.upcoming);
            engine.prefetch(&upcoming, |attempt| *attempt);
        }
        if engine.on_timer(timer.at(), timer) {
            *now = timer.at();
        }
    }
    true
}

/// Nothing more is due by `deadline`.
#[cold]
fn run_out(engine: &mut Engine<Wire<'_>>, deadline: Nanos, now: &mut Nanos) {
    if engine.is_waiting() {
        *now = deadline;
    }
    // A load that isn't over, with nothing to wait for, has run out of time to count in.
    let load = engine.load_status();
    if load.is_local && load.ended.is_none() && load.in_flight == 0 {
        engine.halt(StopReason::Overrun(Overrun::Time));
    }
}

fn stop_if_failing(engine: &mut Engine<Wire<'_>>, now: Nanos) {
    if !run::may_stop_early(engine) {
        return;
    }
    let (mut snapshot, plan) = (Snapshot::default(), engine.plan());
    while snapshot.copy_next(engine, now) {}
    if let Some(stop) =
        snapshot.into_result(plan, Mode::Sim).and_then(|so_far| run::failed_threshold(so_far, &plan.thresholds))
    {
        engine.stop_load(stop);
    }
}
