//! Starts a run's threads, decides when it is over, and gathers its result.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    ops::ControlFlow,
    rc::Rc,
    sync::{Arc, OnceLock, atomic::Ordering},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use url::Url;

use super::{
    client::{self, Calls, Inbox},
    hub::{Effects, Hub},
    net,
    server::{self, Site, Store, Taps},
    stamp::{Stamp, TraceIds},
    system,
    worker::Worker,
};
use crate::{
    engine::{Engine, Progress},
    metrics::{CpuUse, Observed, Outcome, RunResult, Stop, StopCause, Tracing},
    scenario::Plan,
    units::{Nanos, SECOND},
};

/// How often the end of a run is looked for.
const TICK: Duration = Duration::from_millis(5);
/// Ticks with no timer set and no input, after which whatever is left waits for good.
const IDLE_TICKS: u32 = 80;
/// How long a real agent's abandoned attempts are waited for, after the last request.
const ORPHAN_WAIT: Nanos = 2 * SECOND;

/// Where and how a fleet runs.
#[derive(Clone, Debug)]
pub struct Options {
    pub threads: usize,
    pub host: IpAddr,
    /// `None` takes any free port.
    pub port: Option<u16>,
    /// The address that cards give, from behind a proxy.
    pub public_url: Option<Url>,
    /// The address at which real agents reach the webhook receiver.
    pub webhook_url: Option<Url>,
    /// Private hosts to which mocks may post webhooks.
    pub allow_webhooks: Vec<String>,
    pub tracing: Tracing,
    #[doc(hidden)]
    pub stopwatch: Option<Arc<super::Stopwatch>>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads,
            host: Ipv4Addr::LOCALHOST.into(),
            port: None,
            public_url: None,
            webhook_url: None,
            allow_webhooks: Vec::new(),
            tracing: Tracing::default(),
            stopwatch: None,
        }
    }
}

/// A plan's mock agents, served on a port, and perhaps its load. Dropping it stops them.
pub struct Fleet {
    hub: Arc<Hub>,
    workers: Vec<JoinHandle<Option<(Observed, Nanos)>>>,
    /// Nothing is sent on it: the workers run until it is dropped.
    running: Option<flume::Sender<()>>,
}

impl Fleet {
    /// Serves the mocks, and sends no load.
    pub fn serve(plan: Plan, options: &Options) -> anyhow::Result<Self> {
        Self::start(plan, options, false)
    }

    /// Serves the mocks, and starts the load.
    pub fn run(plan: Plan, options: &Options) -> anyhow::Result<Self> {
        anyhow::ensure!(plan.load.is_some(), "the scenario has no [load]");
        Self::start(plan, options, true)
    }

    fn start(plan: Plan, options: &Options, has_load: bool) -> anyhow::Result<Self> {
        let plan = Arc::new(plan);
        let address = SocketAddr::new(options.host, options.port.unwrap_or(0));
        let listener = net::block_on(async || net::listen(address))?
            .with_context(|| format!("can't listen on {address}; try another --port"))?;
        let site = Site::new(&plan, options, listener.local_addr()?)?;
        let real = net::block_on(async || client::discover_all(&plan, has_load).await)??;
        let threads = options.threads.max(1);
        let effects = Effects::new(Store::new(&plan.server), options.stopwatch.clone());
        let mut engine = Engine::new(plan.clone(), effects);
        engine.trace(options.tracing.clone());
        if has_load {
            engine.prepare_load(threads);
        }
        let hub = Arc::new(Hub {
            plan,
            engine: Mutex::new(engine),
            stamp: Stamp::new(),
            site,
            real,
            inbox: Inbox::new(),
            taps: Taps::default(),
            threads,
            has_load,
            open_exchanges: 0.into(),
            forgotten: flume::unbounded(),
            origin: OnceLock::new(),
        });
        let mut fleet = Self { hub, workers: Vec::new(), running: None };
        fleet.start_workers(listener)?;
        Ok(fleet)
    }

    fn start_workers(&mut self, listener: TcpListener) -> anyhow::Result<()> {
        let (running, stopped) = flume::bounded(0);
        self.running = Some(running);
        let (ready, readiness) = flume::unbounded();
        let (go, gone) = flume::bounded::<()>(0);
        let (doors, arrivals): (Vec<_>, Vec<_>) = (0..self.hub.threads).map(|_| flume::unbounded()).unzip();
        let mut front = Some((listener, doors));
        for (index, arrivals) in arrivals.into_iter().enumerate() {
            let (hub, ready, gone, stopped, front) =
                (self.hub.clone(), ready.clone(), gone.clone(), stopped.clone(), front.take());
            let work = async move |ready: flume::Sender<anyhow::Error>| {
                let started = start_worker(hub, index, arrivals, front).await;
                let worker = started.map_err(|error| ready.send(error)).ok();
                drop(ready);
                let _ = gone.recv_async().await;
                let worker = worker.filter(|worker| worker.hub.origin.get().is_some())?;
                let cpu_before = system::thread_cpu_time();
                worker.engine(|engine, now| engine.start_lane(now, index));
                let _ = stopped.recv_async().await;
                Some((worker.observed.take(), system::thread_cpu_time() - cpu_before))
            };
            let runner = move || match net::runtime() {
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
        self.hub.start_clock();
        drop(go);
        Ok(())
    }

    /// The address of the port, which serves the load's target or the only agent.
    pub fn url(&self) -> String {
        self.hub
            .site
            .base_url(self.hub.plan.root_agent().is_some_and(|agent| self.hub.plan.agent(agent).serving.tls), None)
    }

    /// The address of an agent, balanced over its replicas.
    pub fn agent_url(&self, name: &str) -> Option<String> {
        let agent = self.hub.site.agent_named(name)?;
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

    /// What was decided about each real agent, a line each.
    pub fn notices(&self) -> Vec<String> {
        self.hub.real.iter().flatten().flat_map(|agent| agent.notices.clone()).collect()
    }

    /// Waits for the load to end or, when only serving, for `watch` to break. It is called every few
    /// milliseconds with a way to ask for the progress.
    pub fn wait(self, mut watch: impl FnMut(&dyn Fn() -> Progress) -> ControlFlow<()>) -> RunResult {
        let hub = &self.hub;
        let (mut idle_ticks, mut inputs, mut quiet_since, mut next_judgement) = (0, 0, None, SECOND);
        loop {
            thread::sleep(TICK);
            if watch(&|| hub.engine.lock().progress(hub.now())).is_break() {
                if hub.has_load {
                    hub.engine.lock().halt(Stop::new(StopCause::Interrupted, "Interrupted."));
                }
                break;
            }
            let mut engine = hub.engine.lock();
            let now = hub.now();
            if engine.is_halted() || engine.drain_deadline().is_some_and(|deadline| now >= deadline) {
                break;
            }
            if now >= next_judgement {
                next_judgement = now + SECOND;
                engine.stop_if_failing(now);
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
        // Taken before the sockets close, which would turn open requests into errors.
        let (mut result, now) = {
            let (mut engine, now) = (hub.engine.lock(), hub.now());
            (engine.finish(now), now)
        };
        let (mut observed, mut cpu) = (Observed::default(), CpuUse { threads: hub.threads, ..CpuUse::default() });
        for (seen, cpu_time) in self.join() {
            observed.merge(&seen);
            cpu.total += cpu_time;
            cpu.busiest_share = cpu.busiest_share.max(cpu_time as f64 / now.max(1) as f64);
        }
        result.add_observed(&observed, cpu, hub.has_load);
        let nothing_completed = result.requests.outcomes[Outcome::Completed] == 0;
        let hopeless =
            || hub.real.iter().flatten().find_map(|agent| agent.health.verdict(1)).filter(|_| nothing_completed);
        result.stopped = result.stopped.take().or_else(hopeless);
        result.judge(&hub.plan.thresholds);
        result
    }

    fn join(&mut self) -> Vec<(Observed, Nanos)> {
        self.running = None;
        self.workers.drain(..).filter_map(|worker| worker.join().ok().flatten()).collect()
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
