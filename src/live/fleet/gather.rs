//! Gathers a result from the engine and the workers, during a run or at its end.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    base::{system, units::Nanos},
    engine::Engine,
    live::{
        hub::{Effects, Hub},
        split::Split,
    },
    memory,
    record::Observed,
    result::{CpuUse, RawTotals, RunResult},
};

/// What one worker has seen on the wire, and the processor time that it has taken.
pub type Sighting = Arc<(Observed, Nanos)>;

/// Each worker's latest, so that nobody has to wait for a worker that is busy or paused.
pub struct Sightings(Vec<Mutex<Sighting>>);

impl Sightings {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Mutex::default()).collect())
    }

    pub fn post(&self, worker: usize, observed: Observed, cpu_time: Nanos) {
        let sighting = Arc::new((observed, cpu_time));
        *self.0[worker].lock() = sighting;
    }

    /// Their sum, over a run that has lasted this long.
    pub fn total(&self, elapsed: Nanos) -> (Observed, CpuUse) {
        let (mut observed, mut cpu) = (Observed::default(), CpuUse { threads: self.0.len(), ..CpuUse::default() });
        for latest in &self.0 {
            let sighting = latest.lock().clone();
            let (seen, cpu_time) = &*sighting;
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
pub fn lock_engine(hub: &Hub) -> MutexGuard<'_, Engine<Effects>> {
    loop {
        if let Some(engine) = hub.engine.try_lock_for(Duration::from_millis(250)) {
            return engine;
        } else if memory::is_short() {
            memory::resume_paused();
        }
    }
}

/// The last touches of any result. A piece of a larger run needs its `books`.
pub fn conclude(hub: &Hub, split: &Split, result: &mut RunResult, totals: Option<RawTotals>) {
    if let Some(totals) = totals {
        split.label(hub, result, totals);
    }
    if !result.partial {
        result.judge(&hub.plan.thresholds);
    }
}

/// Looks at a run without stopping it.
#[derive(Clone)]
pub struct Onlooker {
    pub(super) hub: Arc<Hub>,
    pub(super) split: Split,
    pub(super) sightings: Arc<Sightings>,
}

/// A run's totals at one moment. Taking them is quick, and making a result of them holds nothing up.
pub struct Snapshot {
    of: Onlooker,
    totals: RawTotals,
    /// For how long the engine was held.
    pub pause: Duration,
}

impl Onlooker {
    pub fn snapshot(&self) -> Snapshot {
        let mut engine = lock_engine(&self.hub);
        let before = system::thread_cpu_time();
        let totals = engine.books_if_halted(self.hub.now());
        drop(engine);
        Snapshot { of: self.clone(), totals, pause: Duration::from_nanos(system::thread_cpu_time() - before) }
    }
}

impl Snapshot {
    /// What the run would have given had it been stopped then, less its traces.
    pub fn into_result(self) -> Result<RunResult, String> {
        let Onlooker { hub, split, sightings } = self.of;
        let (observed, cpu) = sightings.total(self.totals.heading.elapsed);
        // Only books that have been saved are ready to be summarized.
        let all = [(RawTotals::restore(&RawTotals { observed, cpu, ..self.totals }.save())?, 0)];
        let mut result = RawTotals::summarize(&all);
        result.scenario = hub.plan.source.clone();
        let [(totals, _)] = all;
        conclude(&hub, &split, &mut result, split.is_piece().then_some(totals));
        Ok(result)
    }
}
