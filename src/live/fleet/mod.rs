//! Starts a run's threads, decides when it is over, and gathers its result.

mod monitor;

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

pub use self::monitor::{Checkpoint, Monitor};
use self::monitor::{WorkerReports, conclude, lock_engine};
use super::{
    client::{self, WebhookInbox, WorkerClient},
    cluster::{self, Cluster, Split},
    launch::Launcher,
    options::Options,
    server::{self, ServerSettings, Services, Taps, TaskStore},
    shared::{LiveSink, Shared, engine_settings},
    worker::Worker,
};
use crate::{
    base::{
        system,
        units::{Nanos, SECOND},
    },
    engine::{Engine, OtherNodes, StopReason},
    http, memory,
    protocol::{Propagator, TraceIds},
    record::Outcome,
    result::{Mode, RawTotals, RunResult, Stop, StopCause},
    run::{self, LocalEnd, Progress, ProgressSample, Spans, TraceCollector},
    scenario::Plan,
};

/// Makes a run audit its engine, so that tests can ask that of a release build.
const AUDIT_VARIABLE: &str = "HOPMETER_AUDIT";
/// How often the end of a run is looked for.
const TICK: Duration = Duration::from_millis(5);
/// How often a worker posts what it has seen.
const POST_EVERY: Duration = Duration::from_secs(1);
/// How long workers are waited for once memory is short. One that was paused never ends.
const PAUSED_WAIT: Duration = Duration::from_millis(500);

/// A plan's mock agents, served on a port, and perhaps its load. Dropping it stops them.
pub struct Fleet {
    shared: Arc<Shared>,
    split: Split,
    traces: Option<TraceCollector>,
    workers: Vec<JoinHandle<Option<()>>>,
    reports: Arc<WorkerReports>,
    /// Nothing is sent on it: the workers run until it is dropped.
    running: Option<flume::Sender<()>>,
    stopped: flume::Receiver<()>,
    launcher: Option<Arc<Launcher>>,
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
        let (cluster, split) = (Cluster::new(&plan, options)?, options.split.clone());
        let address = SocketAddr::new(
            options.host,
            options.port.or(options.launcher.as_ref().and_then(|launcher| launcher.port())).unwrap_or(0),
        );
        let listener = http::block_on(async || http::listen(address))?
            .with_context(|| format!("can't listen on {address}; try another --port"))?;
        let server = ServerSettings::new(&plan, options, listener.local_addr()?, &cluster)?;
        let propagator = Propagator::new();
        let services = http::block_on(async || Services::new(&plan, options, &propagator).await)??;
        let threads = options.threads.max(1);
        let (store, stopwatch) = (Arc::new(TaskStore::new(&plan.server)), options.stopwatch.clone());
        let sink = LiveSink::new(store.clone(), stopwatch.clone());
        let span_delay = Spans::of(options.launcher.is_some(), false, server.is_known).delay();
        let mut engine = Engine::new(plan.clone(), engine_settings(options.tracing.share, span_delay), sink);
        let traces = TraceCollector::new(&plan, &options.tracing);
        if has_load {
            engine.prepare_load(threads, split.shard.unwrap_or_default());
        }
        if !split.fleet.is_empty() {
            engine.set_other_nodes(OtherNodes::Active);
        }
        let shared = Arc::new(Shared {
            real: plan.agents.iter().map(|_| OnceLock::new()).collect(),
            plan,
            engine: Mutex::new(engine),
            store,
            stopwatch,
            propagator,
            server,
            has_read_cards: false.into(),
            services,
            cluster,
            inbox: WebhookInbox::new(),
            taps: Taps::default(),
            threads,
            has_load,
            open_exchanges: 0.into(),
            forgotten: flume::unbounded(),
            origin: OnceLock::new(),
        });
        let (running, stopped) = flume::bounded(0);
        let reports = Arc::new(WorkerReports::new(threads));
        let (launcher, workers) = (options.launcher.clone(), Vec::new());
        let mut fleet = Self { shared, split, traces, workers, reports, running: Some(running), stopped, launcher };
        // An agent may call its model or its tools as it starts, so those are served first.
        let go = fleet.start_workers(listener)?;
        fleet.find_real_agents()?;
        if has_load {
            fleet.split.start_load(&fleet.shared)?;
        } else if fleet.shared.cluster.node.is_none() {
            fleet.shared.start_clock();
        }
        (0..threads).try_for_each(|_| go.send(()))?;
        fleet.start_control_client()?;
        Ok(fleet)
    }

    fn find_real_agents(&self) -> anyhow::Result<()> {
        let (shared, launcher) = (&self.shared, self.launcher.as_deref());
        if let Some(launcher) = launcher {
            launcher.start(&shared.plan, shared.server.address, &self.base_url())?;
        }
        http::block_on(async || client::discover_all(shared, launcher).await)??;
        shared.has_read_cards.store(true, Ordering::Release);
        if let Some(launcher) = launcher {
            launcher.start_measuring();
        }
        Ok(())
    }

    /// On a thread of its own, a shard keeps in touch with the parts, and a part finds the others.
    fn start_control_client(&mut self) -> anyhow::Result<()> {
        if self.split.fleet.is_empty() {
            return Ok(());
        }
        let (shared, split, stopped) = (self.shared.clone(), self.split.clone(), self.stopped.clone());
        let work = async move || {
            if shared.has_load {
                cluster::send_heartbeats(&shared, split.shard.unwrap_or_default(), || stopped.is_disconnected()).await;
            } else if let Err(error) =
                cluster::find_others(&shared, &split.fleet, None, || stopped.is_disconnected()).await
            {
                halt(&shared, StopCause::Target, format!("The fleet can't be called: {error:#}."));
            }
        };
        let runner = move || http::runtime().map(|runtime| runtime.block_on(work())).ok().and(None);
        self.workers.push(thread::Builder::new().name("hopmeter-fleet".to_owned()).spawn(runner)?);
        Ok(())
    }

    /// They serve at once. Each starts its share of the load when the returned channel says so, and ends if that is dropped.
    fn start_workers(&mut self, listener: TcpListener) -> anyhow::Result<flume::Sender<()>> {
        let (ready, readiness) = flume::unbounded();
        let (go, gone) = flume::unbounded();
        let (workers, arrivals): (Vec<_>, Vec<_>) = (0..self.shared.threads).map(|_| flume::unbounded()).unzip();
        let mut acceptor = Some((listener, workers));
        for (index, arrivals) in arrivals.into_iter().enumerate() {
            let (shared, ready, gone, stopped, acceptor) =
                (self.shared.clone(), ready.clone(), gone.clone(), self.stopped.clone(), acceptor.take());
            let reports = self.reports.clone();
            let work = async move |ready: flume::Sender<anyhow::Error>| {
                let started = start_worker(shared, index, arrivals, acceptor).await;
                let worker = started.map_err(|error| ready.send(error)).ok();
                drop(ready);
                gone.recv_async().await.ok()?;
                let worker = worker?;
                client::start_housekeeping(&worker);
                // A part's clock starts with its load.
                while worker.shared.origin.get().is_none() && !stopped.is_disconnected() {
                    tokio::time::sleep(4 * TICK).await;
                }
                let cpu_before = system::thread_cpu_time();
                memory::pause_when_short();
                worker.engine(|engine, now| engine.start_pacer(now, index));
                loop {
                    let is_over = tokio::time::timeout(POST_EVERY, stopped.recv_async()).await.is_ok();
                    let observed = if is_over { worker.observed.take() } else { worker.observed.borrow().clone() };
                    reports.post(index, observed, system::thread_cpu_time() - cpu_before);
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
        self.shared.server.base_url(
            self.shared.plan.root_agent().is_some_and(|agent| self.shared.plan.agent(agent).serving.tls),
            None,
        )
    }

    /// The address that models, tools and the receiver of spans are below.
    pub fn base_url(&self) -> String {
        self.shared.server.base_url(false, None)
    }

    /// The address of an agent, balanced over its replicas. `None` if it isn't served here.
    pub fn agent_url(&self, name: &str) -> Option<String> {
        let agent = self.shared.server.agent_named(name).filter(|&agent| self.shared.cluster.serves(agent))?;
        Some(self.shared.server.agent_url(self.shared.plan.agent(agent), None, None))
    }

    /// The socket that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.shared.server.address
    }

    pub fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    /// The ids that real agents are sent in `traceparent`.
    pub fn trace_ids(&self) -> TraceIds {
        self.shared.propagator.trace_ids
    }

    /// The run's start, in nanoseconds of Unix time.
    pub fn unix_start(&self) -> Nanos {
        self.shared.unix_start()
    }

    /// What was decided about each real agent, and whether the start was late, a line each.
    pub fn notices(&self) -> Vec<String> {
        let of_agents = self.shared.real_agents().flat_map(|agent| agent.notices.clone());
        of_agents.chain(self.split.note_lateness(&self.shared)).collect()
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor { shared: self.shared.clone(), split: self.split.clone(), reports: self.reports.clone() }
    }

    /// Waits for the load to end or, when only serving, for `watch` to break. It is called every few
    /// milliseconds with a way to ask for the progress. A part also ends with the load that it serves.
    /// It stops early if memory is about to run out.
    pub fn wait(mut self, mut watch: impl FnMut(&dyn Fn() -> Progress) -> ControlFlow<()>) -> RunResult {
        let (shared, mut memory) = (self.shared.clone(), memory::Guard::new(self.shared.threads));
        let (mut end, mut next_judgement) = (LocalEnd::default(), SECOND);
        let progress = || {
            let sample = ProgressSample::take(&lock_engine(&shared), shared.now());
            sample.into_progress()
        };
        loop {
            thread::sleep(TICK);
            if let Some(limit) = memory.shortage() {
                let advice = "use smaller messages, fewer requests at once, or a higher limit";
                halt(&shared, StopCause::Limit, format!("Memory was running out under {limit}: {advice}."));
                break;
            }
            if watch(&progress).is_break() {
                if shared.has_load || shared.cluster.node.as_ref().is_some_and(cluster::NodeServer::is_in_use) {
                    halt(&shared, StopCause::Interrupted, "Interrupted.".to_owned());
                }
                break;
            }
            if let Some(launcher) = &self.launcher {
                launcher.sample_if_due();
                if let Some((agent, how)) = launcher.death() {
                    halt(
                        &shared,
                        StopCause::Target,
                        format!("`{}` ended during the run ({how}).", shared.plan.agent(agent).name),
                    );
                    break;
                }
            }
            if let Some(traces) = &mut self.traces {
                let finished = lock_engine(&shared).take_traces();
                traces.add(finished);
            }
            if shared.now() >= next_judgement {
                next_judgement = shared.now() + SECOND;
                stop_if_failing(&shared);
            }
            if shared.cluster.node.as_ref().is_some_and(cluster::NodeServer::is_released)
                || is_over(&shared, &mut end, self.launcher.is_some())
            {
                break;
            }
        }
        self.stop()
    }

    /// Stops at once, with whatever is still open counted as unfinished.
    pub fn stop(mut self) -> RunResult {
        let shared = self.shared.clone();
        let shards =
            shared.cluster.node.as_ref().filter(|host| !host.served().is_empty()).map(cluster::NodeServer::arrivals);
        // Taken before the sockets close, which would turn open requests into errors.
        let (mut result, totals, now) = {
            let (mut engine, now) = (lock_engine(&shared), shared.now());
            if memory::is_short() {
                // The workers must stop reading at once. They can't tell the engine of it while it is held.
                self.running = None;
            }
            if let Some(shards) = &shards {
                engine.on_shards_end(now, shards);
            }
            let mut result = run::finish(&mut engine, Mode::Live, now, self.traces.take(), true);
            result.notes.extend(self.split.note_lateness(&shared));
            if std::env::var_os(AUDIT_VARIABLE).is_some() {
                result.notes.push(format!("Audit of what is still held: {:?}", engine.leaks()));
            }
            let totals =
                self.split.is_piece().then(|| run::raw_totals(&shared.plan, engine.totals(now, false), &result.notes));
            (result, totals, now)
        };
        if let Some(totals) = totals.as_ref().filter(|_| shared.has_load && !self.split.fleet.is_empty()) {
            // A part that isn't told gives this shard up after a while.
            let _ = http::block_on(async || cluster::leave(&shared, totals.arrivals).await);
        }
        // Time spent waiting for other processes is left out of the CPU's utilization.
        let in_use = if totals.is_some() { now.min((result.elapsed_s * 1e9) as Nanos + SECOND / 2) } else { now };
        self.join();
        let (observed, cpu) = self.reports.total(in_use);
        result.add_observed(&observed, cpu, shared.has_load);
        if let Some(launcher) = &self.launcher {
            launcher.add_usage(&shared.plan, &mut result);
        }
        let nothing_completed = result.requests.outcomes[Outcome::Completed] == 0;
        let hopeless = || shared.real_agents().find_map(|agent| agent.health.verdict(1)).filter(|_| nothing_completed);
        result.stopped = result.stopped.take().or_else(hopeless);
        conclude(&shared, &self.split, &mut result, totals.map(|totals| RawTotals { observed, cpu, ..totals }));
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

fn halt(shared: &Shared, cause: StopCause, message: String) {
    lock_engine(shared).halt(StopReason::Given(Stop::new(cause, message)));
}

fn stop_if_failing(shared: &Shared) {
    let may_stop = run::may_stop_early(&lock_engine(shared));
    if may_stop
        && let Some(stop) = shared.snapshot().and_then(|so_far| run::failed_threshold(so_far, &shared.plan.thresholds))
    {
        lock_engine(shared).stop_load(stop);
    }
}

fn is_over(shared: &Shared, end: &mut LocalEnd, has_started_agents: bool) -> bool {
    let (mut engine, now) = (lock_engine(shared), shared.now());
    if engine.load_status().ended.is_some() {
        engine.forget_real_tasks(now, shared.forgotten.1.try_iter());
    }
    let is_sending = shared.open_exchanges.load(Ordering::Relaxed) > 0;
    let spans = Spans::of(has_started_agents, shared.services.spans.has_any(), shared.server.is_known);
    run::is_cut_off(&engine, now)
        || shared.has_load
            && end.is_over(&engine, now, engine.sink().inputs, is_sending)
            && end.has_all_spans(&engine, now, spans)
}

async fn start_worker(
    shared: Arc<Shared>,
    index: usize,
    arrivals: server::Accepted,
    acceptor: Option<server::Acceptor>,
) -> anyhow::Result<Rc<Worker>> {
    let worker = Worker::new(shared, index)?;
    worker.start_timers();
    WorkerClient::warm_up(&worker).await?;
    server::start(&worker, arrivals, acceptor)?;
    Ok(worker)
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.join();
    }
}
