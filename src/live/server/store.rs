//! The tasks that can be asked for by id. Those of outside callers are bounded by age, count and bytes.

use std::{
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::served_task::ServedTask;
use crate::{
    base::{
        limits,
        units::{Nanos, SECOND},
    },
    engine::{Delivery, TaskId, TaskInfo, Update},
    live::worker::Worker,
    protocol::server::Entry,
    scenario::{Server, Via},
};

const KEPT_BYTES: usize = 256 * limits::MEGABYTE;
/// How often open tasks are checked for their age.
const REVIEW_EVERY: Nanos = 5 * SECOND;

/// The engine only posts changes, and whoever next opens the store applies them. So nobody who searches the store
/// holds the engine up.
pub struct TaskStore {
    /// In the engine's order.
    posted: Mutex<Vec<(Change, Arc<ServedTask>)>>,
    store: Mutex<Store>,
}

enum Change {
    Opened,
    Ended(Nanos),
}

impl TaskStore {
    pub fn new(settings: &Server) -> Self {
        Self { posted: Mutex::default(), store: Mutex::new(Store::new(settings)) }
    }

    /// Keeps a task from when its caller can know its id. Returns whether there is a change to apply.
    #[inline]
    pub fn post(&self, now: Nanos, task: &TaskInfo<'_, Arc<ServedTask>>, update: Update<'_>) -> bool {
        let served = task.handle;
        let (own_via, is_stored) = (served.identity.own_via, served.is_stored.load(Relaxed));
        let change = match update {
            Update::Ended { .. } if is_stored || own_via.is_none() => Change::Ended(now),
            Update::Announced | Update::Paused(_)
                if !is_stored && own_via.is_none_or(|via| update.delivery(via, true) != Delivery::Never) =>
            {
                served.is_stored.store(true, Relaxed);
                Change::Opened
            }
            _ => return false,
        };
        self.posted.lock().push((change, served.clone()));
        true
    }

    pub fn lock(&self) -> MutexGuard<'_, Store> {
        self.bring_up_to_date(self.store.lock())
    }

    /// Applies what has been posted, unless the store is in use.
    pub fn apply_posted(&self) {
        if let Some(store) = self.store.try_lock() {
            drop(self.bring_up_to_date(store));
        }
    }

    fn bring_up_to_date<'a>(&self, mut store: MutexGuard<'a, Store>) -> MutexGuard<'a, Store> {
        let mut changes = std::mem::take(&mut store.spare);
        std::mem::swap(&mut changes, &mut self.posted.lock());
        for (change, served) in changes.drain(..) {
            store.apply(change, served);
        }
        store.spare = changes;
        store
    }
}

pub struct Store {
    /// An empty list to swap for the posted changes.
    spare: Vec<(Change, Arc<ServedTask>)>,
    records: FxHashMap<u64, Arc<ServedTask>>,
    /// Outside callers' tasks that have ended, oldest first: when, which, and how large.
    ended: VecDeque<(Nanos, u64, usize)>,
    ended_bytes: usize,
    /// The fleet's own that have ended and await a poll. Evicting one early would make a false error.
    unpolled: VecDeque<(Nanos, u64)>,
    /// How many outside callers' tasks are open, and at how many to look for abandoned ones.
    open: usize,
    review_at_count: usize,
    review_at_time: Nanos,
    keep_tasks: usize,
    keep_for: Nanos,
}

impl Store {
    fn new(settings: &Server) -> Self {
        Self {
            spare: Vec::new(),
            records: FxHashMap::default(),
            ended: VecDeque::new(),
            ended_bytes: 0,
            unpolled: VecDeque::new(),
            open: 0,
            review_at_count: settings.keep_tasks,
            review_at_time: 0,
            keep_tasks: settings.keep_tasks,
            keep_for: settings.keep_for,
        }
    }

    pub fn get(&self, number: u64) -> Option<Arc<ServedTask>> {
        self.records.get(&number).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ServedTask>> {
        self.records.values()
    }

    /// Forgets one of the fleet's own tasks, whose caller has seen its end.
    pub fn remove(&mut self, number: u64) {
        self.records.remove(&number);
    }

    fn apply(&mut self, change: Change, served: Arc<ServedTask>) {
        let number = served.identity.number;
        match (change, served.identity.own_via) {
            (Change::Opened, own_via) => {
                self.open += usize::from(own_via.is_none());
                self.records.insert(number, served);
            }
            (Change::Ended(at), Some(Via::Poll)) => self.unpolled.push_back((at, number)),
            (Change::Ended(_), Some(_)) => self.remove(number),
            (Change::Ended(at), None) => self.retire(at, served),
        }
    }

    /// An outside caller may still ask for a task that has ended, but not for a lone message.
    fn retire(&mut self, now: Nanos, served: Arc<ServedTask>) {
        let log = served.log();
        let (is_message, bytes) = (matches!(log.entries[..], [Entry::Message { .. }]), log.bytes);
        drop(log);
        if is_message {
            return;
        }
        let number = served.identity.number;
        if self.records.insert(number, served).is_some() {
            self.open -= 1;
        }
        self.ended.push_back((now, number, bytes));
        self.ended_bytes += bytes;
        self.forget_ended(now);
    }

    fn forget_ended(&mut self, now: Nanos) {
        while let Some(&(at, number, bytes)) = self.ended.front()
            && (self.ended.len() > self.keep_tasks
                || self.ended_bytes > KEPT_BYTES && self.ended.len() > 1
                || now.saturating_sub(at) > self.keep_for)
        {
            self.ended.pop_front();
            self.ended_bytes -= bytes;
            self.records.remove(&number);
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.open > self.review_at_count
    }

    /// Forgets ended tasks that are too old, and says whether open ones are due to be looked at.
    pub fn has_expired(&mut self, now: Nanos, has_load: bool) -> bool {
        self.forget_ended(now);
        while let Some(&(at, number)) = self.unpolled.front()
            && (!self.records.contains_key(&number) || now.saturating_sub(at) > self.keep_for)
        {
            self.unpolled.pop_front();
            self.records.remove(&number);
        }
        (self.open > 0 || !has_load) && now >= self.review_at_time
    }
}

/// Cancels the tasks that have hung or gone unanswered for too long and, if outside callers have too many open,
/// the oldest of theirs that nothing is moving.
pub fn evict(worker: &Rc<Worker>) {
    let (shared, now) = (&worker.shared, worker.shared.now());
    let mut store = shared.store.lock();
    let (keep_for, keep_tasks) = (store.keep_for, store.keep_tasks);
    store.review_at_time = now + REVIEW_EVERY.min(keep_for / 2);
    // A tenth more goes at once, so that this search is rare.
    let surplus = if store.open > keep_tasks { store.open - keep_tasks + keep_tasks / 10 } else { 0 };
    let external = store.all().filter(|served| surplus > 0 && served.identity.own_via.is_none());
    let mut oldest_first: Vec<_> = external.filter_map(|served| last_update(served)).collect();
    drop(store);
    oldest_first.sort_unstable_by_key(|(updated, _)| *updated);
    worker.engine(|engine, now| {
        let mut doomed: Vec<_> =
            oldest_first.iter().map(|&(_, task)| task).filter(|&task| engine.is_idle(task)).take(surplus).collect();
        for (served, arrived) in engine.waiting_for_good() {
            // Under a load our own stuck tasks stay open, as in `sim`. With none they are evicted too, or they would pile
            // up.
            if (served.identity.own_via.is_none() || !engine.has_load())
                && let Some((updated, task)) = last_update(served)
                && now.saturating_sub(updated.max(arrived)) > keep_for
            {
                doomed.push(task);
            }
        }
        for task in doomed {
            engine.cancel(now, task);
        }
    });
    let mut store = shared.store.lock();
    store.review_at_count = keep_tasks.max(store.open + store.open / 10);
}

/// `None` once it has ended.
fn last_update(served: &ServedTask) -> Option<(Nanos, TaskId)> {
    let log = served.log();
    Some((log.updated, log.task.filter(|_| !log.has_ended())?))
}
