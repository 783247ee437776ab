//! What all of a run's threads share.

use std::{
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use super::{
    client::{Inbox, Link, RealAgent},
    parts::Parts,
    server::{Record, Site, Store, Taps},
    stamp::Stamp,
    stopwatch::Stopwatch,
};
use crate::{
    a2a::Timestamp,
    base::units::{MILLISECOND, Nanos, SECOND, nanos},
    engine::{Engine, Id, Order, Reporter, Sink, Timer, Update},
    result::Mode,
    scenario::{AgentId, Plan},
};

pub struct Hub {
    pub plan: Arc<Plan>,
    pub engine: Mutex<Engine<Effects>>,
    pub stamp: Stamp,
    pub site: Site,
    /// By agent.
    pub real: Vec<Option<RealAgent>>,
    pub parts: Parts,
    pub inbox: Inbox,
    pub taps: Taps,
    pub threads: usize,
    pub has_load: bool,
    /// Orders for mocks that have left the engine and whose exchanges aren't over.
    pub open_exchanges: AtomicUsize,
    /// Real tasks that nobody watches any more. A link may be dropped under the engine's lock, so it only posts here.
    pub forgotten: (flume::Sender<Id>, flume::Receiver<Id>),
    /// Time zero, and the Unix time then.
    pub origin: OnceLock<(Instant, Nanos)>,
}

impl Hub {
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

    /// The time of day at an instant of the run, to the millisecond.
    pub fn timestamp(&self, at: Nanos) -> Timestamp {
        let unix = self.unix_start() + at;
        Timestamp { seconds: (unix / SECOND) as i64, nanos: (unix % SECOND / MILLISECOND * MILLISECOND) as i32 }
    }

    #[inline]
    pub fn real(&self, agent: AgentId) -> Option<&RealAgent> {
        self.real[agent as usize].as_ref()
    }
}

/// The engine's sink. Whichever worker gave the engine its input takes the timers and orders that came of it.
pub struct Effects {
    pub timers: Vec<Timer>,
    pub orders: Vec<Order<Arc<Link>>>,
    pub store: Store,
    /// How often the engine has been given an input, which shows whether anything is still moving.
    pub inputs: u64,
    pub stopwatch: Option<Arc<Stopwatch>>,
}

impl Effects {
    pub fn new(store: Store, stopwatch: Option<Arc<Stopwatch>>) -> Self {
        Self { timers: Vec::new(), orders: Vec::new(), store, inputs: 0, stopwatch }
    }
}

impl Sink for Effects {
    type Plan = Arc<Plan>;
    type Handle = Arc<Link>;
    type Ticket = Arc<Record>;
    const MODE: Mode = Mode::Live;

    fn set_timer(&mut self, timer: Timer) {
        self.timers.push(timer);
    }

    fn send(&mut self, order: Order<Arc<Link>>) {
        self.orders.push(order);
    }

    #[inline]
    fn update(&mut self, now: Nanos, task: Reporter<'_, Arc<Record>>, update: Update<'_>) {
        if let (Some(stopwatch), Update::Chunk { .. }) = (&self.stopwatch, update) {
            stopwatch.make(task.ticket.number, now);
        }
        task.ticket.apply(now, task.id, update);
        self.store.track(now, task.ticket, update);
    }
}
