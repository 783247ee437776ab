//! Gathers a result from the engine and the workers, during a run or at its end.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    engine::Engine,
    live::{
        hub::{Effects, Hub},
        split::Split,
        system,
    },
    memory,
    metrics::{Books, CpuUse, Observed, RunResult},
    units::Nanos,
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
pub fn conclude(hub: &Hub, split: &Split, result: &mut RunResult, books: Option<Books>) {
    if let Some(books) = books {
        split.label(hub, result, books);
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
    books: Books,
    /// For how long the engine was held.
    pub pause: Duration,
}

impl Onlooker {
    pub fn snapshot(&self) -> Snapshot {
        let mut engine = lock_engine(&self.hub);
        let before = system::thread_cpu_time();
        let books = engine.books_if_halted(self.hub.now());
        drop(engine);
        Snapshot { of: self.clone(), books, pause: Duration::from_nanos(system::thread_cpu_time() - before) }
    }
}

impl Snapshot {
    /// What the run would have given had it been stopped then, less its traces.
    pub fn into_result(self) -> Result<RunResult, String> {
        let Onlooker { hub, split, sightings } = self.of;
        let (observed, cpu) = sightings.total(self.books.heading.elapsed);
        // Only books that have been saved are ready to be summarized.
        let all = [(Books::restore(&Books { observed, cpu, ..self.books }.save())?, 0)];
        let mut result = Books::summarize(&all);
        result.scenario = hub.plan.source.clone();
        let [(books, _)] = all;
        conclude(&hub, &split, &mut result, split.is_piece().then_some(books));
        Ok(result)
    }
}
