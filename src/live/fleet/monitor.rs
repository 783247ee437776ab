//! Gathers a result from the engine and the workers, during a run or at its end.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    base::{system, units::Nanos},
    engine::Engine,
    live::{
        cluster::Split,
        shared::{LiveSink, Shared},
    },
    memory,
    record::Observed,
    result::{CpuUse, RawTotals, RunResult},
};

/// What one worker has seen on the wire, and the processor time that it has taken.
pub type WorkerReport = Arc<(Observed, Nanos)>;

/// Each worker's latest, so that nobody has to wait for a worker that is busy or paused.
pub struct WorkerReports(Vec<Mutex<WorkerReport>>);

impl WorkerReports {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Mutex::default()).collect())
    }

    pub fn post(&self, worker: usize, observed: Observed, cpu_time: Nanos) {
        let report = Arc::new((observed, cpu_time));
        *self.0[worker].lock() = report;
    }

    /// Their sum, over a run that has lasted this long.
    pub fn total(&self, elapsed: Nanos) -> (Observed, CpuUse) {
        let (mut observed, mut cpu) = (Observed::default(), CpuUse { threads: self.0.len(), ..CpuUse::default() });
        for latest in &self.0 {
            let report = latest.lock().clone();
            let (seen, cpu_time) = &*report;
            observed.merge(seen);
            cpu.total += cpu_time;
            if elapsed > 0 {
                cpu.busiest_share = cpu.busiest_share.max(*cpu_time as f64 / elapsed as f64);
            }
        }
        (observed, cpu)
    }
}

/// A worker may have been paused for lack of memory while it held the lock.
pub fn lock_engine(shared: &Shared) -> MutexGuard<'_, Engine<LiveSink>> {
    loop {
        if let Some(engine) = shared.engine.try_lock_for(Duration::from_millis(250)) {
            return engine;
        } else if memory::is_short() {
            memory::resume_paused();
        }
    }
}

/// The last touches of any result. One process of a larger run also stores its raw totals.
pub fn conclude(shared: &Shared, split: &Split, result: &mut RunResult, totals: Option<RawTotals>) {
    if let Some(totals) = totals {
        split.label(shared, result, totals);
    }
    if !result.partial {
        result.judge(&shared.plan.thresholds);
    }
}

/// Looks at a run without stopping it.
#[derive(Clone)]
pub struct Monitor {
    pub(super) shared: Arc<Shared>,
    pub(super) split: Split,
    pub(super) reports: Arc<WorkerReports>,
}

/// A run's totals at one moment. Taking them is quick, and making a result of them holds nothing up.
pub struct Checkpoint {
    of: Monitor,
    totals: RawTotals,
    /// For how long the engine was held.
    pub pause: Duration,
}

impl Monitor {
    pub fn checkpoint(&self) -> Checkpoint {
        let engine = lock_engine(&self.shared);
        let before = system::thread_cpu_time();
        let totals = engine.totals(self.shared.now(), true);
        drop(engine);
        let pause = Duration::from_nanos(system::thread_cpu_time() - before);
        Checkpoint { of: self.clone(), totals: crate::run::raw_totals(&self.shared.plan, totals, &[]), pause }
    }
}

impl Checkpoint {
    /// What the run would have given had it been stopped then, less its traces.
    pub fn into_result(self) -> Result<RunResult, String> {
        let Monitor { shared, split, reports } = self.of;
        let (observed, cpu) = reports.total(self.totals.heading.elapsed);
        // Only raw totals that have been saved are ready to be summarized.
        let all = [(RawTotals::restore(&RawTotals { observed, cpu, ..self.totals }.save())?, 0)];
        let mut result = RawTotals::summarize(&all);
        result.scenario = shared.plan.source.clone();
        let [(totals, _)] = all;
        conclude(&shared, &split, &mut result, split.is_piece().then_some(totals));
        Ok(result)
    }
}
