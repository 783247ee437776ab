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
    alarm::Alarm,
    client::{Calls, Link},
    hub::{Effects, Hub},
    server::Webhooks,
};
use crate::{
    base::units::{MICROSECOND, Nanos},
    engine::{Engine, Order, Timer, TimerQueue},
    record::{Observed, Stalls},
};

/// Waking for every timer would take most of a core at 100,000 a second.
const WAKE_GAP: Nanos = 25 * MICROSECOND;
/// Timers handled under one hold of the engine's lock, before sockets get their turn.
const TIMER_BATCH: usize = 128;

pub struct Worker {
    pub hub: Arc<Hub>,
    pub index: usize,
    pub observed: RefCell<Observed>,
    pub calls: Calls,
    pub webhooks: Webhooks,
    timers: RefCell<TimerQueue>,
    /// By time and a serial number.
    sleepers: RefCell<BTreeMap<(Nanos, u64), oneshot::Sender<()>>>,
    alarm: Alarm,
    alarm_at: Cell<Nanos>,
    serial: Cell<u64>,
    /// Emptied lists to swap for the engine's full ones.
    spare: Cell<Buffers>,
}

type Buffers = (Vec<Timer>, Vec<Order<Arc<Link>>>);

impl Worker {
    pub fn new(hub: Arc<Hub>, index: usize) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            hub,
            index,
            observed: RefCell::default(),
            calls: Calls::new()?,
            webhooks: Webhooks::default(),
            timers: RefCell::default(),
            sleepers: RefCell::default(),
            alarm: Alarm::new()?,
            alarm_at: Cell::new(Nanos::MAX),
            serial: Cell::new(0),
            spare: Cell::default(),
        }))
    }

    /// A number that no worker gives out twice.
    pub fn serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1) * self.hub.threads as u64 + self.index as u64
    }

    /// Gives the engine an input, and then carries out what it wants done.
    #[inline]
    pub fn engine<T>(self: &Rc<Self>, input: impl FnOnce(&mut Engine<Effects>, Nanos) -> T) -> T {
        let mut engine = self.hub.engine.lock();
        // Read under the lock, so that time never runs backwards between threads.
        let now = self.hub.now();
        let output = input(&mut engine, now);
        engine.sink.inputs += 1;
        if !engine.sink.timers.is_empty() || !engine.sink.orders.is_empty() {
            self.take_effects(engine, now);
        }
        output
    }

    fn take_effects(self: &Rc<Self>, mut engine: parking_lot::MutexGuard<'_, Engine<Effects>>, now: Nanos) {
        let (mut timers, mut orders) = self.spare.take();
        std::mem::swap(&mut timers, &mut engine.sink.timers);
        std::mem::swap(&mut orders, &mut engine.sink.orders);
        let to_mocks = orders.iter().filter(|order| self.hub.real(order.envelope.agent).is_none()).count();
        self.hub.open_exchanges.fetch_add(to_mocks, Ordering::Relaxed);
        let mut queue = self.timers.borrow_mut();
        if queue.needs_sweep() {
            queue.sweep(|timer| engine.is_current(timer));
        }
        drop(engine);
        timers.drain(..).for_each(|timer| queue.push(timer));
        queue.next_at().inspect(|&at| self.wake_by(at, now));
        drop(queue);
        orders.drain(..).for_each(|order| Calls::start(self, order));
        self.spare.set((timers, orders));
    }

    fn wake_by(&self, at: Nanos, now: Nanos) {
        if at < self.alarm_at.get() {
            self.alarm_at.set(at);
            self.alarm.set(Duration::from_nanos(at.saturating_sub(now)));
        }
    }

    /// As precise as the engine's own timers.
    pub async fn sleep_until(&self, at: Nanos) {
        let now = self.hub.now();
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
                worker.alarm.rung().await;
                // The alarm is set once, after all that is due.
                worker.alarm_at.set(0);
                let woke = worker.hub.now();
                while worker.fire_timers() {
                    tokio::task::yield_now().await;
                }
                worker.set_alarm(woke);
            }
        });
        if self.hub.has_load {
            spawn_local(self.clone().beat());
        }
    }

    /// Finds out how long this thread is held up, even when it has no timer to be late for.
    async fn beat(self: Rc<Self>) {
        while self.hub.origin.get().is_none() {
            tokio::time::sleep(Duration::from_nanos(Stalls::HEARTBEAT)).await;
        }
        loop {
            let due = self.hub.now() + Stalls::HEARTBEAT;
            self.sleep_until(due).await;
            // This is no input, or else the run would never be seen to be idle.
            let (mut engine, now) = (self.hub.engine.lock(), self.hub.now());
            engine.hear_heartbeat(now, now.saturating_sub(due));
        }
    }

    /// Returns whether more are due.
    fn fire_timers(self: &Rc<Self>) -> bool {
        // A sleeper's wake-up is nothing to the engine.
        if self.timers.borrow_mut().next_at().is_none_or(|at| at > self.hub.now()) {
            return false;
        }
        self.engine(|engine, now| {
            let (mut timers, mut observed) = (self.timers.borrow_mut(), self.observed.borrow_mut());
            if timers.needs_sweep() {
                timers.sweep(|timer| engine.is_current(timer));
            }
            for _ in 0..TIMER_BATCH {
                let Some(timer) = timers.pop_due(now) else { return false };
                let is_measured = engine.is_measuring(now);
                if engine.on_timer(now, timer) && is_measured {
                    let lag = if timer.is_arrival() { &mut observed.arrival_lag } else { &mut observed.timer_lag };
                    lag.record(now - timer.at());
                }
                // The next arrival may be due already.
                engine.sink.timers.drain(..).for_each(|timer| timers.push(timer));
            }
            true
        })
    }

    fn set_alarm(&self, woke: Nanos) {
        let now = self.hub.now();
        let mut sleepers = self.sleepers.borrow_mut();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
            let _ = due.remove().send(());
        }
        self.alarm_at.set(Nanos::MAX);
        let next = self.timers.borrow().next_at().into_iter().chain(sleepers.keys().next().map(|(at, _)| *at)).min();
        next.inspect(|&at| self.wake_by(at.max(woke + WAKE_GAP), now));
    }
}
