//! The tasks that can be asked for by id. Those of outside callers are bounded by age, count and bytes.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::record::Record;
use crate::{
    base::{
        limits,
        units::{Nanos, SECOND},
    },
    engine::{Engine, Update},
    live::hub::Effects,
    scenario::{Server, Via},
};

const KEPT_BYTES: usize = 256 * limits::MEGABYTE;
/// How often open tasks are checked for their age.
const REVIEW_EVERY: Nanos = 5 * SECOND;

pub struct Store {
    records: FxHashMap<u64, Arc<Record>>,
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
    pub fn new(settings: &Server) -> Self {
        Self {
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

    pub fn get(&self, number: u64) -> Option<Arc<Record>> {
        self.records.get(&number).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.values()
    }

    /// Forgets one of the fleet's own tasks, whose caller has seen its end.
    pub fn collect(&mut self, number: u64) {
        self.records.remove(&number);
    }

    /// Keeps a task from when its id can be known until it can no longer be asked for.
    #[inline]
    pub fn track(&mut self, now: Nanos, record: &Arc<Record>, update: Update<'_>) {
        match (update, record.own_via) {
            (Update::Announced, None) => {
                self.open += 1;
                self.records.insert(record.number, record.clone());
            }
            (Update::Announced, Some(Via::Stream | Via::Poll | Via::Push))
            | (Update::Paused(_), Some(Via::Blocking)) => {
                self.records.insert(record.number, record.clone());
            }
            (Update::Ended { .. }, Some(Via::Poll)) => self.unpolled.push_back((now, record.number)),
            (Update::Ended { .. }, Some(_)) => self.collect(record.number),
            (Update::Ended { .. }, None) => self.retire(now, record),
            _ => {}
        }
    }

    fn retire(&mut self, now: Nanos, record: &Arc<Record>) {
        let log = record.log();
        match &log.entries[..] {
            [super::record::Entry::Message { .. }] => return,
            [_] => drop(self.records.insert(record.number, record.clone())),
            _ => self.open -= 1,
        }
        self.ended.push_back((now, record.number, log.bytes));
        self.ended_bytes += log.bytes;
        drop(log);
        self.forget_ended(now);
    }

    fn forget_ended(&mut self, now: Nanos) {
        while let Some(&(at, number, bytes)) = self.ended.front()
            && (self.ended.len() > self.keep_tasks
                || self.ended_bytes > KEPT_BYTES && self.ended.len() > 1
                || now - at > self.keep_for)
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
            && (!self.records.contains_key(&number) || now - at > self.keep_for)
        {
            self.unpolled.pop_front();
            self.records.remove(&number);
        }
        (self.open > 0 || !has_load) && now >= self.review_at_time
    }
}

/// Cancels the tasks that have hung or gone unanswered for too long and, if outside callers have too many open,
/// the oldest of theirs that nothing is moving.
pub fn evict(engine: &mut Engine<Effects>, now: Nanos) {
    let store = &engine.sink.store;
    let aged = |record: &Arc<Record>| Some(record.log()).and_then(|log| Some((log.updated, log.task?)));
    // Under a load the fleet's own are left as `sim` leaves them. A server would collect them without end.
    let left = engine.waiting_for_good().filter(|(record, _)| record.own_via.is_none() || !engine.has_load());
    let mut doomed: Vec<_> = left
        .filter_map(|(record, arrived)| {
            aged(record).filter(|&(updated, _)| now - updated.max(arrived) > store.keep_for)
        })
        .collect();
    if store.open > store.keep_tasks {
        let outside = store.all().filter(|record| record.own_via.is_none());
        let mut stuck: Vec<_> = outside.filter_map(aged).filter(|&(_, task)| engine.is_stuck(task)).collect();
        stuck.sort_unstable_by_key(|(updated, _)| *updated);
        // A tenth goes at once, so that this search is rare.
        stuck.truncate(store.open - store.keep_tasks + store.keep_tasks / 10);
        doomed.append(&mut stuck);
    }
    doomed.into_iter().for_each(|(_, task)| engine.cancel(now, task));
    let store = &mut engine.sink.store;
    store.review_at_count = store.keep_tasks.max(store.open + store.open / 10);
    store.review_at_time = now + REVIEW_EVERY.min(store.keep_for / 2);
}
