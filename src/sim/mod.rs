//! Drives the engine in virtual time. The same plan gives the same result, to the byte.
//!
//! Time jumps from timer to timer. Everything that one timer sets off at that instant happens before
//! the next timer, and timers for the same instant fire in the order in which they were set.

mod wire;

use std::ops::ControlFlow;

use self::wire::Wire;
use crate::{
    base::units::Nanos,
    engine::{Engine, Progress},
    record::Tracing,
    result::{RunResult, Stop, StopCause},
    scenario::Plan,
};

/// Events between two rounds of housekeeping.
const TIDY_EVERY: u64 = 64;
/// Events between two looks at the caller's `watch`.
const WATCH_EVERY: u64 = 1 << 16;

/// Runs a plan's load against its mocks. Agents with a `url` are played by their `steps`.
pub fn simulate(plan: &Plan) -> RunResult {
    Simulation::new(plan).run(|_| ControlFlow::Continue(()))
}

/// A run in virtual time that can be watched and stopped.
pub struct Simulation<'p> {
    plan: &'p Plan,
    engine: Engine<Wire<'p>>,
    with_histograms: bool,
}

impl<'p> Simulation<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        Self { plan, engine: Engine::new(plan, Wire::default()), with_histograms: true }
    }

    /// Leaves the histograms out of the result. Packing them is most of a short run.
    #[must_use]
    pub fn figures_only(self) -> Self {
        Self { with_histograms: false, ..self }
    }

    /// Follows some requests whole.
    #[must_use]
    pub fn traced(mut self, tracing: Tracing) -> Self {
        self.engine.trace(tracing);
        self
    }

    /// `watch` is called every few milliseconds of real time, with a way to ask for the progress.
    /// If it breaks, the result is that of the run so far.
    pub fn run(&mut self, mut watch: impl FnMut(&dyn Fn() -> Progress) -> ControlFlow<()>) -> RunResult {
        let engine = &mut self.engine;
        engine.prepare_load(1);
        engine.start_lane(0, 0);
        let (mut now, mut events) = (0, 0_u64);
        let mut next_judgement = 1024;
        while take_events(engine, self.plan, &mut now) {
            events += TIDY_EVERY;
            if engine.sink.needs_sweep() {
                wire::sweep(engine);
            }
            if events >= next_judgement {
                // At counts of events and not of real time, so that stopping early is repeatable too.
                next_judgement += next_judgement / 4;
                engine.stop_if_failing(now);
            }
            if events.is_multiple_of(WATCH_EVERY) && watch(&|| engine.progress(now)).is_break() {
                engine.halt(Stop::new(StopCause::Interrupted, "Interrupted."));
            }
        }
        let mut result = engine.finish(now, self.with_histograms);
        result.judge(&self.plan.thresholds);
        result
    }

    /// Slots, calls or queue places that the engine has lost track of. There should never be any.
    pub fn leaks(&self) -> Vec<String> {
        self.engine.leaks()
    }
}

/// Takes up to [`TIDY_EVERY`] events, and says whether the run goes on.
#[inline(never)]
fn take_events(engine: &mut Engine<Wire<'_>>, plan: &Plan, now: &mut Nanos) -> bool {
    for _ in 0..TIDY_EVERY {
        if engine.is_halted() {
            return false;
        } else if wire::deliver(engine, plan, *now) {
            continue;
        }
        let deadline = engine.drain_deadline().unwrap_or(Nanos::MAX);
        let Some(timer) = engine.sink.timers.pop_due(deadline) else {
            *now = if engine.is_waiting() { deadline } else { *now };
            engine.check_span();
            return false;
        };
        if !engine.sink.timers.upcoming.is_empty() {
            let upcoming = std::mem::take(&mut engine.sink.timers.upcoming);
            engine.prefetch(&upcoming, |attempt| *attempt);
        }
        if engine.on_timer(timer.at(), timer) {
            *now = timer.at();
        }
    }
    true
}
