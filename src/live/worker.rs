//! One thread of a run: its timers, its connections and its exchanges in progress.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    rc::Rc,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{sync::oneshot, task::spawn_local};

use super::{
    client::WorkerClient,
    precise_timer::PreciseTimer,
    server::{self, Webhooks, WorkerServices},
    shared::{Effects, LiveSink, Shared},
};
use crate::{
    base::units::{MICROSECOND, Nanos},
    engine::{Engine, Timer, TimerQueue},
    record::{Observed, Stalls},
};

/// Waking for every timer would take most of a core at 100,000 a second.
const WAKE_GAP: Nanos = 25 * MICROSECOND;
/// Timers handled under one hold of the engine's lock, before sockets get their turn.
const TIMER_BATCH: usize = 128;

pub struct Worker {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub observed: RefCell<Observed>,
    pub client: WorkerClient,
    pub webhooks: Webhooks,
    pub services: WorkerServices,
    timers: RefCell<TimerQueue>,
    /// By time and a serial number.
    sleepers: RefCell<BTreeMap<(Nanos, u64), oneshot::Sender<()>>>,
    wake_up: PreciseTimer,
    wake_up_at: Cell<Nanos>,
    serial: Cell<u64>,
    /// Empty lists to swap for the engine's full ones.
    spare: Cell<Effects>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, index: usize) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            client: WorkerClient::new(shared.threads)?,
            shared,
            index,
            observed: RefCell::default(),
            webhooks: Webhooks::default(),
            services: WorkerServices::default(),
            timers: RefCell::default(),
            sleepers: RefCell::default(),
            wake_up: PreciseTimer::new()?,
            wake_up_at: Cell::new(Nanos::MAX),
            serial: Cell::new(0),
            spare: Cell::default(),
        }))
    }

    /// A number that no worker gives out twice.
    pub fn serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1) * self.shared.threads as u64 + self.index as u64
    }

    /// Gives the engine an input, and then carries out what it wants done.
    #[inline]
    pub fn engine<T>(self: &Rc<Self>, input: impl FnOnce(&mut Engine<LiveSink>, Nanos) -> T) -> T {
        // The clock is read first, to keep the hold short. The engine lets no time run backwards.
        let now = self.shared.now();
        let mut engine = self.shared.engine.lock();
        let output = input(&mut engine, now);
        let sink = engine.sink_mut();
        sink.inputs += 1;
        if !sink.effects.is_empty() {
            let effects = std::mem::replace(&mut sink.effects, self.spare.take());
            // They are counted under the lock, so that the run is never seen to be over with a command on its way.
            let to_mocks =
                effects.commands.iter().filter(|command| self.shared.real(command.envelope.agent).is_none()).count();
            if to_mocks > 0 {
                self.shared.open_exchanges.fetch_add(to_mocks, Ordering::Relaxed);
            }
            drop(engine);
            self.carry_out(effects);
        }
        output
    }

    fn carry_out(self: &Rc<Self>, mut effects: Effects) {
        for served in effects.changed.drain(..) {
            served.wake_readers();
        }
        if std::mem::take(&mut effects.has_posted_to_store) {
            self.shared.store.apply_posted();
        }
        if !effects.timers.is_empty() {
            self.add_timers(&mut effects.timers);
        }
        for command in effects.commands.drain(..) {
            WorkerClient::start(self, command);
        }
        self.spare.set(effects);
    }

    fn add_timers(&self, timers: &mut Vec<Timer>) {
        let mut queue = self.timers.borrow_mut();
        for timer in timers.drain(..) {
            queue.push(timer);
        }
        if queue.needs_sweep() {
            self.sweep(&mut queue);
        }
        if let Some(at) = queue.next_at().filter(|&at| at < self.wake_up_at.get()) {
            self.wake_by(at, self.shared.now());
        }
    }

    /// Drops the timers that are no longer wanted, and holds the engine for only a few at a time.
    #[cold]
    fn sweep(&self, queue: &mut TimerQueue) {
        queue.sweep_with(|timers| {
            let mut is_current = Vec::with_capacity(timers.len());
            for some in timers.chunks(4 * TIMER_BATCH) {
                let engine = self.shared.engine.lock();
                is_current.extend(some.iter().map(|timer| engine.is_current(timer.0)));
            }
            let mut is_current = is_current.into_iter();
            timers.retain(|_| is_current.next() == Some(true));
        });
    }

    /// Serves the far end of a connection that this worker has made to its own mocks.
    pub fn serve_loopback(self: &Rc<Self>, socket: std::net::TcpStream, tls: bool) -> io::Result<()> {
        server::serve_own(self, socket, tls)
    }

    fn wake_by(&self, at: Nanos, now: Nanos) {
        if at < self.wake_up_at.get() {
            self.wake_up_at.set(at);
            self.wake_up.set(Duration::from_nanos(at.saturating_sub(now)));
        }
    }

    /// As precise as the engine's own timers.
    pub async fn sleep_until(&self, at: Nanos) {
        let now = self.shared.now();
        if at > now {
            let (wake, woken) = oneshot::channel();
            self.sleepers.borrow_mut().insert((at, self.serial()), wake);
            self.wake_by(at, now);
            let _ = woken.await;
        }
    }

    pub fn start_timers(self: &Rc<Self>) {
        let worker = self.clone();
        spawn_local(async move {
            loop {
                worker.wake_up.fired().await;
                // The wake-up is set once, after all that is due.
                worker.wake_up_at.set(0);
                let woke = worker.shared.now();
                while worker.fire_timers() {
                    tokio::task::yield_now().await;
                }
                worker.set_wake_up(woke);
            }
        });
        if self.shared.has_load {
            spawn_local(self.clone().send_heartbeats());
        }
    }

    /// Finds out how long this thread is held up, even when it has no timer to be late for.
    async fn send_heartbeats(self: Rc<Self>) {
        while self.shared.origin.get().is_none() {
            tokio::time::sleep(Duration::from_nanos(Stalls::HEARTBEAT)).await;
        }
        loop {
            let due = self.shared.now() + Stalls::HEARTBEAT;
            self.sleep_until(due).await;
            // This is no input, or else the run would never be seen to be idle.
            let (mut engine, now) = (self.shared.engine.lock(), self.shared.now());
            engine.on_heartbeat(now, now.saturating_sub(due));
        }
    }

    /// Returns whether more are due.
    fn fire_timers(self: &Rc<Self>) -> bool {
        // A sleeper's wake-up is nothing to the engine.
        if self.timers.borrow_mut().next_at().is_none_or(|at| at > self.shared.now()) {
            return false;
        }
        if self.timers.borrow().needs_sweep() {
            self.sweep(&mut self.timers.borrow_mut());
        }
        self.engine(|engine, now| {
            let (mut timers, mut observed) = (self.timers.borrow_mut(), self.observed.borrow_mut());
            for _ in 0..TIMER_BATCH {
                let Some(timer) = timers.pop_due(now) else { return false };
                let is_measured = engine.is_measuring(now);
                if engine.on_timer(now, timer) && is_measured {
                    let lag = if timer.is_arrival() { &mut observed.arrival_lag } else { &mut observed.timer_lag };
                    lag.record(now - timer.at());
                }
                // The next arrival may be due already.
                for timer in engine.sink_mut().effects.timers.drain(..) {
                    timers.push(timer);
                }
            }
            true
        })
    }

    fn set_wake_up(&self, woke: Nanos) {
        let now = self.shared.now();
        let mut sleepers = self.sleepers.borrow_mut();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
            let _ = due.remove().send(());
        }
        self.wake_up_at.set(Nanos::MAX);
        let next = self.timers.borrow().next_at().into_iter().chain(sleepers.keys().next().map(|(at, _)| *at)).min();
        if let Some(at) = next {
            self.wake_by(at.max(woke + WAKE_GAP), now);
        }
    }
}
