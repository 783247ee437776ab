//! What all of a run's threads share.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    client::{RealAgent, TaskHandle, WebhookInbox},
    cluster::Cluster,
    server::{ServedTask, ServerSettings, Services, Taps, TaskStore},
    stopwatch::Stopwatch,
};
use crate::{
    base::{
        limits,
        units::{MINUTE, Nanos, nanos},
    },
    engine::{ClientCommand, Engine, Limits, RealTaskId, Settings, Sink, TaskInfo, Timer, Update},
    memory,
    protocol::{Propagator, server::Renderer},
    result::{Mode, RunResult},
    run::Snapshot,
    scenario::{AgentId, Plan},
};

pub struct Shared {
    pub plan: Arc<Plan>,
    /// Hold it only to give an input or to copy something small. Inputs go through `Worker::engine`.
    pub engine: Mutex<Engine<LiveSink>>,
    pub store: Arc<TaskStore>,
    pub stopwatch: Option<Arc<Stopwatch>>,
    pub propagator: Propagator,
    pub server: ServerSettings,
    /// By agent. A real one's is set once its card has been read, and all are before any load starts.
    pub real: Vec<OnceLock<Box<RealAgent>>>,
    pub has_read_cards: AtomicBool,
    pub services: Services,
    pub cluster: Cluster,
    pub inbox: WebhookInbox,
    pub taps: Taps,
    pub threads: usize,
    pub has_load: bool,
    /// Commands for mocks that have left the engine and whose exchanges aren't over.
    pub open_exchanges: AtomicUsize,
    /// Real tasks that nobody watches any more. A handle may be dropped under the engine's lock, so it only posts here.
    pub forgotten: (flume::Sender<RealTaskId>, flume::Receiver<RealTaskId>),
    /// Time zero, and the Unix time then.
    pub origin: OnceLock<(Instant, Nanos)>,
}

impl Shared {
    pub fn start_clock(&self) {
        self.origin
            .get_or_init(|| (Instant::now(), nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())));
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.origin.get().map_or(0, |(start, _)| nanos(start.elapsed()))
    }

    pub fn unix_start(&self) -> Nanos {
        self.origin.get().map_or(0, |(_, unix)| *unix)
    }

    #[inline]
    pub fn renderer<'a>(&'a self, served: &'a ServedTask) -> Renderer<'a> {
        Renderer {
            propagator: &self.propagator,
            task: &served.identity,
            usage_key: self.plan.agent(served.agent).serving.usage_key.as_ref(),
            unix_start: self.unix_start(),
            receipts_age_from: self.cluster.node.is_some().then(|| self.now()),
        }
    }

    /// The figures so far. Any worker that waits for the engine gets it between two agents.
    pub fn snapshot(&self) -> Option<RunResult> {
        let mut snapshot = Snapshot::default();
        loop {
            let engine = self.engine.lock();
            let has_more = snapshot.copy_next(&engine, self.now());
            MutexGuard::unlock_fair(engine);
            if !has_more {
                return snapshot.into_result(&self.plan, Mode::Live);
            }
        }
    }

    #[inline]
    pub fn real(&self, agent: AgentId) -> Option<&RealAgent> {
        self.real[agent as usize].get().map(Box::as_ref)
    }

    pub fn real_agents(&self) -> impl Iterator<Item = &RealAgent> {
        self.plan.agent_ids().filter_map(|agent| self.real(agent))
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.has_read_cards.load(Ordering::Acquire)
    }
}

pub fn engine_settings(traced_share: f64, span_delay: Nanos) -> Settings {
    /// About what one end of an open exchange takes in buffers and futures.
    const EXCHANGE_BYTES: usize = 5_500;
    let bytes = limits::IN_FLIGHT_BYTES.min(memory::cap().map_or(usize::MAX, |cap| cap / 5 * 3));
    let limits =
        Limits { in_flight: limits::LIVE_IN_FLIGHT, bytes, bytes_per_exchange: EXCHANGE_BYTES, requests: None };
    let reserved_entries = if memory::cap().is_some() { 0 } else { limits.in_flight };
    Settings { uses_stand_ins: false, drain: 10 * MINUTE, span_delay, reserved_entries, traced_share, limits }
}

/// What an input has left to do once the engine is let go. The worker that gave the input does it.
#[derive(Default)]
pub struct Effects {
    pub timers: Vec<Timer>,
    pub commands: Vec<ClientCommand<Arc<TaskHandle>>>,
    /// Tasks whose readers are to be woken.
    pub changed: Vec<Arc<ServedTask>>,
    pub has_posted_to_store: bool,
}

impl Effects {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.timers.is_empty() && self.commands.is_empty() && self.changed.is_empty()
    }
}

pub struct LiveSink {
    pub effects: Effects,
    /// How often the engine has been given an input, which shows whether anything is still moving.
    pub inputs: u64,
    store: Arc<TaskStore>,
    stopwatch: Option<Arc<Stopwatch>>,
}

impl LiveSink {
    pub fn new(store: Arc<TaskStore>, stopwatch: Option<Arc<Stopwatch>>) -> Self {
        Self { effects: Effects::default(), inputs: 0, store, stopwatch }
    }
}

impl Sink for LiveSink {
    type Plan = Arc<Plan>;
    type ClientHandle = Arc<TaskHandle>;
    type ServerHandle = Arc<ServedTask>;

    fn set_timer(&mut self, timer: Timer) {
        self.effects.timers.push(timer);
    }

    fn send(&mut self, command: ClientCommand<Arc<TaskHandle>>) {
        self.effects.commands.push(command);
    }

    /// The entry is appended at once, since only the engine's lock keeps two threads' updates in order.
    #[inline]
    fn update(&mut self, now: Nanos, task: TaskInfo<'_, Arc<ServedTask>>, update: Update<'_>) {
        let served = task.handle;
        if let (Some(stopwatch), Update::Chunk { .. }) = (&self.stopwatch, update) {
            stopwatch.on_chunk(served.identity.number, now);
        }
        let changed = &mut self.effects.changed;
        if served.log().apply(now, &task, update) && changed.last().is_none_or(|last| !Arc::ptr_eq(last, served)) {
            changed.push(served.clone());
        }
        self.effects.has_posted_to_store |= self.store.post(now, &task, update);
    }
}
