//! Starts a run's threads, decides when it is over, and gathers its result.

mod gather;

use std::{
    net::{SocketAddr, TcpListener},
    ops::ControlFlow,
    rc::Rc,
    sync::{Arc, OnceLock, atomic::Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Context;
use parking_lot::Mutex;

pub use self::gather::{Onlooker, Snapshot};
use self::gather::{Sightings, conclude, lock_engine};
use super::{
    client::{self, Calls, Inbox},
    hub::{Effects, Hub},
    options::Options,
    parts::{self, Parts},
    server::{self, Site, Store, Taps},
    split::Split,
    stamp::{Stamp, TraceIds},
    worker::Worker,
};
use crate::{
    base::{
        system,
        units::{Nanos, SECOND},
    },
    engine::{Engine, Progress},
    http, memory,
    record::Outcome,
    result::{RawTotals, RunResult, Stop, StopCause},
    scenario::Plan,
};

/// Makes a run audit its engine, so that tests can ask that of a release build.
const AUDIT_VARIABLE: &str = "HOPMETER_AUDIT";
/// How often the end of a run is looked for.
const TICK: Duration = Duration::from_millis(5);
/// Ticks with no timer set and no input, after which whatever is left waits for good.
const IDLE_TICKS: u32 = 80;
/// How long a real agent's abandoned attempts are waited for, after the last request.
const ORPHAN_WAIT: Nanos = 2 * SECOND;
/// How often a worker posts what it has seen.
const POST_EVERY: Duration = Duration::from_secs(1);
/// How long workers are waited for once memory is short. One that was paused never ends.
const PAUSED_WAIT: Duration = Duration::from_millis(500);

/// A plan's mock agents, served on a port, and perhaps its load. Dropping it stops them.
pub struct Fleet {
    hub: Arc<Hub>,
    split: Split,
    workers: Vec<JoinHandle<Option<()>>>,
    sightings: Arc<Sightings>,
    /// Nothing is sent on it: the workers run until it is dropped.
    running: Option<flume::Sender<()>>,
    stopped: flume::Receiver<()>,
}

impl Fleet {
    /// Serves the mocks, and sends no load.
    pub fn serve(plan: Plan, options: &Options) -> anyhow::Result<Self> {
        let Split { shard, start_at, part, fleet } = &options.split;
        anyhow::ensure!(shard.is_none() && start_at.is_none(), "only a load has a shard and a time to start");
        anyhow::ensure!(part.is_some() || fleet.is_empty(), "only a part calls other parts");
        Self::start(plan, options, false)
    }

    /// Serves the mocks, and starts the load. With a time to start at, it returns then.
    pub fn run(plan: Plan, options: &Options) -> anyhow::Result<Self> {
        anyhow::ensure!(plan.load.is_some(), "the scenario has no [load]");
        anyhow::ensure!(options.split.part.is_none(), "a part of a fleet sends no load");
        Self::start(plan, options, true)
    }

    fn start(plan: Plan, options: &Options, has_load: bool) -> anyhow::Result<Self> {
        let plan = Arc::new(plan);
        let (parts, split) = (Parts::new(&plan, options)?, options.split.clone());
        let address = SocketAddr::new(options.host, options.port.unwrap_or(0));
        let listener = http::block_on(async || http::listen(address))?
            .with_context(|| format!("can't listen on {address}; try another --port"))?;
        let site = Site::new(&plan, options, listener.local_addr()?, &parts)?;
        let real = http::block_on(async || client::discover_all(&plan, has_load).await)??;
        let threads = options.threads.max(1);
        let effects = Effects::new(Store::new(&plan.server), options.stopwatch.clone());
        let mut engine = Engine::new(plan.clone(), effects);
        engine.trace(options.tracing.clone());
        if has_load {
            engine.prepare_shard(threads, split.shard.unwrap_or_default());
        }
        if !split.fleet.is_empty() {
            engine.expect_parts();
        }
        let hub = Arc::new(Hub {
            plan,
            engine: Mutex::new(engine),
            stamp: Stamp::new(),
            site,
            real,
            parts,
            inbox: Inbox::new(),
            taps: Taps::default(),
            threads,
            has_load,
            open_exchanges: 0.into(),
            forgotten: flume::unbounded(),
            origin: OnceLock::new(),
        });
        let (running, stopped) = flume::bounded(0);
        let sightings = Arc::new(Sightings::new(threads));
        let mut fleet = Self { hub, split, workers: Vec::new(), sightings, running: Some(running), stopped };
        let go = fleet.start_workers(listener)?;
        if has_load {
            fleet.split.start_load(&fleet.hub)?;
        } else if fleet.hub.parts.host.is_none() {
            fleet.hub.start_clock();
        }
        (0..threads).try_for_each(|_| go.send(()))?;
        fleet.start_liaison()?;
        Ok(fleet)
    }

    /// On a thread of its own, a shard keeps in touch with the parts, and a part finds the others.
    fn start_liaison(&mut self) -> anyhow::Result<()> {
        if self.split.fleet.is_empty() {
            return Ok(());
        }
        let (hub, split, stopped) = (self.hub.clone(), self.split.clone(), self.stopped.clone());
        let work = async move || {
            if hub.has_load {
                parts::keep_in_touch(&hub, split.shard.unwrap_or_default(), || stopped.is_disconnected()).await;
            } else if let Err(error) = parts::find_others(&hub, &split.fleet, None, || stopped.is_disconnected()).await
            {
                hub.engine.lock().halt(Stop::new(StopCause::Target, format!("The fleet can't be called: {error:#}.")));
            }
        };
        let runner = move || http::runtime().map(|runtime| runtime.block_on(work())).ok().and(None);
        self.workers.push(thread::Builder::new().name("hopmeter-fleet".to_owned()).spawn(runner)?);
        Ok(())
    }

    /// They serve at once. Each starts its lane of the load when it is sent a word, and ends if none comes.
    fn start_workers(&mut self, listener: TcpListener) -> anyhow::Result<flume::Sender<()>> {
        let (ready, readiness) = flume::unbounded();
        let (go, gone) = flume::unbounded();
        let (doors, arrivals): (Vec<_>, Vec<_>) = (0..self.hub.threads).map(|_| flume::unbounded()).unzip();
        let mut front = Some((listener, doors));
        for (index, arrivals) in arrivals.into_iter().enumerate() {
            let (hub, ready, gone, stopped, front) =
                (self.hub.clone(), ready.clone(), gone.clone(), self.stopped.clone(), front.take());
            let sightings = self.sightings.clone();
            let work = async move |ready: flume::Sender<anyhow::Error>| {
                let started = start_worker(hub, index, arrivals, front).await;
                let worker = started.map_err(|error| ready.send(error)).ok();
                drop(ready);
                gone.recv_async().await.ok()?;
                let worker = worker?;
                // A part's clock starts with its load.
                while worker.hub.origin.get().is_none() && !stopped.is_disconnected() {
                    tokio::time::sleep(4 * TICK).await;
                }
                let cpu_before = system::thread_cpu_time();
                memory::pause_when_short();
                worker.engine(|engine, now| engine.start_lane(now, index));
                loop {
                    let is_over = tokio::time::timeout(POST_EVERY, stopped.recv_async()).await.is_ok();
                    let observed = if is_over { worker.observed.take() } else { worker.observed.borrow().clone() };
                    sightings.post(index, observed, system::thread_cpu_time() - cpu_before);
                    if is_over {
                        return Some(());
                    }
                }
            };
            let runner = move || match http::runtime() {
                Ok(runtime) => runtime.block_on(work(ready)),
                Err(error) => ready.send(error.into()).ok().and(None),
            };
            self.workers.push(thread::Builder::new().name(format!("hopmeter-{index}")).spawn(runner)?);
        }
        drop(ready);
        // Every worker drops its end once it is ready, or else sends why it isn't.
        if let Ok(error) = readiness.recv() {
            return Err(error.context("a worker thread could not start; check `ulimit -n`"));
        }
        Ok(go)
    }

    /// The address of the port, which serves the load's target or the only agent.
    pub fn url(&self) -> String {
        self.hub
            .site
            .base_url(self.hub.plan.root_agent().is_some_and(|agent| self.hub.plan.agent(agent).serving.tls), None)
    }

    /// The address of an agent, balanced over its replicas. `None` if it isn't served here.
    pub fn agent_url(&self, name: &str) -> Option<String> {
        let agent = self.hub.site.agent_named(name).filter(|&agent| self.hub.parts.serves(agent))?;
        Some(self.hub.site.agent_url(self.hub.plan.agent(agent), None, None))
    }

    /// The socket that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.hub.site.address
    }

    pub fn plan(&self) -> &Plan {
        &self.hub.plan
    }

    /// The ids that real agents are sent in `traceparent`.
    pub fn trace_ids(&self) -> TraceIds {
        self.hub.stamp.trace_ids
    }

    /// The run's start, in nanoseconds of Unix time.
    pub fn unix_start(&self) -> Nanos {
        self.hub.unix_start()
    }

    /// What was decided about each real agent, and whether the start was late, a line each.
    pub fn notices(&self) -> Vec<String> {
        let of_agents = self.hub.real.iter().flatten().flat_map(|agent| agent.notices.clone());
        of_agents.chain(self.split.note_lateness(&self.hub)).collect()
    }

    pub(crate) fn onlooker(&self) -> Onlooker {
        Onlooker { hub: self.hub.clone(), split: self.split.clone(), sightings: self.sightings.clone() }
    }

    /// Waits for the load to end or, when only serving, for `watch` to break. It is called every few
    /// milliseconds with a way to ask for the progress. A part also ends with the load that it serves.
    /// It stops early if memory is about to run out.
    pub fn wait(self, mut watch: impl FnMut(&dyn Fn() -> Progress) -> ControlFlow<()>) -> RunResult {
        let (hub, mut memory) = (&self.hub, memory::Guard::new(self.hub.threads));
        let (mut idle_ticks, mut inputs, mut quiet_since, mut next_judgement) = (0, 0, None, SECOND);
        loop {
            thread::sleep(TICK);
            if let Some(limit) = memory.shortage() {
                let message = format!(
                    "Memory was running out under {limit}: use smaller messages, fewer requests at once, or a higher limit."
                );
                lock_engine(hub).halt(Stop::new(StopCause::Limit, message));
                break;
            }
            if watch(&|| lock_engine(hub).progress(hub.now())).is_break() {
                if hub.has_load || hub.parts.host.as_ref().is_some_and(parts::Host::is_in_use) {
                    lock_engine(hub).halt(Stop::new(StopCause::Interrupted, "Interrupted."));
                }
                break;
            }
            let is_released = hub.parts.host.as_ref().is_some_and(parts::Host::is_released);
            let mut engine = lock_engine(hub);
            let now = hub.now();
            if is_released || engine.is_halted() || engine.drain_deadline().is_some_and(|deadline| now >= deadline) {
                break;
            }
            if now >= next_judgement {
                next_judgement = now + SECOND;
                engine.stop_if_failing(now);
            }
            if !self.split.fleet.is_empty() && !engine.are_parts_still() {
                continue;
            }
            let moved = std::mem::replace(&mut inputs, engine.sink.inputs) != inputs;
            idle_ticks = if moved || engine.is_waiting() { 0 } else { idle_ticks + 1 };
            let done = engine.is_done() && hub.open_exchanges.load(Ordering::Relaxed) == 0;
            if !hub.has_load || !done && idle_ticks < IDLE_TICKS {
                continue;
            }
            engine.forget_real(now, hub.forgotten.1.try_iter());
            let since = engine.requests_ended().unwrap_or_else(|| *quiet_since.get_or_insert(now));
            if engine.open_real_tasks() == 0 || now >= since + ORPHAN_WAIT {
                break;
            }
        }
        self.stop()
    }

    /// Stops at once, with whatever is still open counted as unfinished.
    pub fn stop(mut self) -> RunResult {
        let hub = self.hub.clone();
        let shards = hub.parts.host.as_ref().filter(|host| !host.served().is_empty()).map(parts::Host::arrivals);
        // Taken before the sockets close, which would turn open requests into errors.
        let (mut result, totals, now) = {
            let (mut engine, now) = (lock_engine(&hub), hub.now());
            if memory::is_short() {
                // The workers must stop reading at once. They can't tell the engine of it while it is held.
                self.running = None;
            }
            if let Some(shards) = &shards {
                engine.close_load(now, shards);
            }
            let mut result = engine.finish(now, true);
            result.notes.extend(self.split.note_lateness(&hub));
            if std::env::var_os(AUDIT_VARIABLE).is_some() {
                result.notes.push(format!("Audit of what is still held: [{}]", engine.leaks().join(", ")));
            }
            let totals = self.split.is_piece().then(|| engine.totals(now, &result.notes));
            (result, totals, now)
        };
        if let Some(totals) = totals.as_ref().filter(|_| hub.has_load && !self.split.fleet.is_empty()) {
            // A part that isn't told gives this shard up after a while.
            let _ = http::block_on(async || parts::leave(&hub, totals.arrivals).await);
        }
        // Time spent waiting for other processes would hide a thread that was full.
        let in_use = if totals.is_some() { now.min((result.elapsed_s * 1e9) as Nanos + SECOND / 2) } else { now };
        self.join();
        let (observed, cpu) = self.sightings.total(in_use);
        result.add_observed(&observed, cpu, hub.has_load);
        let nothing_completed = result.requests.outcomes[Outcome::Completed] == 0;
        let hopeless =
            || hub.real.iter().flatten().find_map(|agent| agent.health.verdict(1)).filter(|_| nothing_completed);
        result.stopped = result.stopped.take().or_else(hopeless);
        conclude(&hub, &self.split, &mut result, totals.map(|totals| RawTotals { observed, cpu, ..totals }));
        result
    }

    fn join(&mut self) {
        self.running = None;
        let since = Instant::now();
        for worker in self.workers.drain(..) {
            while !(worker.is_finished() || memory::is_short() && since.elapsed() > PAUSED_WAIT) {
                thread::sleep(TICK / 10);
            }
            if worker.is_finished() {
                let _ = worker.join();
            }
        }
    }
}

async fn start_worker(
    hub: Arc<Hub>,
    index: usize,
    arrivals: server::Arrivals,
    front: Option<server::Front>,
) -> anyhow::Result<Rc<Worker>> {
    let worker = Worker::new(hub, index)?;
    worker.start_timers();
    Calls::warm_up(&worker).await?;
    client::start_chores(&worker);
    server::start(&worker, arrivals, front)?;
    Ok(worker)
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.join();
    }
}
