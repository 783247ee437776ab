//! Calls that come from outside hopmeter: where each belongs in the run, and what its caller did.

use std::{hash::BuildHasher, rc::Rc};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::route::Call;
use crate::{
    a2a::{Error, ErrorKind, Message},
    base::units::Nanos,
    engine::{Clue, Engine, Id, Lineage, Sponsor},
    live::{hub::Effects, stamp::Stamp, worker::Worker},
    record::LineageCount,
    scenario::AgentId,
};

/// Remembers at least the last hundred thousand of something, in bounded memory.
#[derive(Default)]
pub struct Recent(Mutex<[FxHashSet<u64>; 2]>);

impl Recent {
    fn is_repeat(&self, what: impl std::hash::Hash) -> bool {
        const REMEMBERED: usize = 100_000;
        let (hash, mut sets) = (FxBuildHasher.hash_one(what), self.0.lock());
        if sets[0].len() >= REMEMBERED {
            sets.swap(0, 1);
            sets[0].clear();
        }
        !sets[0].insert(hash) || sets[1].contains(&hash)
    }
}

/// What a new task from outside says of itself.
pub struct Outsider {
    agent: AgentId,
    pub clue: Clue,
    context: Option<u32>,
    /// Another hopmeter process meant its key for this very task.
    keeps_key: bool,
    /// Known only where real agents' calls are being studied, and not when merely serving.
    repeats: Option<(bool, bool)>,
}

impl Outsider {
    pub fn new(call: &Call, message: &Message, request_metadata: Option<&crate::a2a::Struct>) -> Self {
        let (hub, agent) = (call.hub(), call.address.agent);
        let clue = hub.stamp.read_clue(&call.head.headers, message.metadata.as_ref().or(request_metadata));
        let repeats = (hub.has_load || hub.real(agent).is_some()).then(|| {
            let request = match clue {
                Clue::Caller(Lineage { request, .. }) | Clue::Trace { request, .. } => Some(request),
                Clue::None | Clue::Foreign(_) => None,
            };
            let is_retry = request.is_some_and(|request| hub.taps.recent.is_repeat((agent, request, message.text())));
            (hub.taps.recent.is_repeat((agent, &message.message_id)), is_retry)
        });
        let context =
            Some(&message.context_id).filter(|id| !id.is_empty()).map(|id| (FxBuildHasher.hash_one(id) >> 16) as u32);
        // An agent in between hands one lineage to every call that it makes, and each must draw for itself.
        let keeps_key = matches!(clue, Clue::Foreign(sent)
            if Stamp::is_first_hand(message) && !hub.taps.recent.is_repeat((&message.message_id, sent.key)));
        Self { agent, clue, context, keeps_key, repeats }
    }

    pub fn place(
        &self,
        worker: &Worker,
        engine: &mut Engine<Effects>,
        now: Nanos,
    ) -> Result<(Lineage, Sponsor), Error> {
        if engine.sink.store.is_overfull() {
            super::store::evict(engine, now);
        }
        if engine.is_crowded() {
            return Err(ErrorKind::Unavailable.because("too many tasks are in flight"));
        }
        let (lineage, sponsor) = engine.trace_outsider(now, self.agent, self.clue, self.context, self.keeps_key);
        if let Some((is_duplicate, is_retry)) = self.repeats.filter(|_| lineage.standing.is_measured()) {
            count(worker, self.agent, |count| {
                *(if matches!(self.clue, Clue::None | Clue::Foreign(_)) {
                    &mut count.untraced
                } else {
                    &mut count.traced
                }) += 1;
                count.duplicates += u64::from(is_duplicate);
                count.retries += u64::from(is_retry);
            });
        }
        Ok((lineage, sponsor))
    }
}

pub fn count(worker: &Worker, agent: AgentId, change: impl FnOnce(&mut LineageCount)) {
    change(worker.observed.borrow_mut().lineage.entry(worker.hub.plan.agent(agent).name.clone()).or_default());
}

/// Notices a caller from outside that hangs up before its turn is over, which leaves an orphan.
pub struct Listening {
    worker: Rc<Worker>,
    agent: AgentId,
    task: Option<Id>,
}

impl Listening {
    pub fn new(call: &Call, task: Option<Id>) -> Self {
        Self { worker: call.worker.clone(), agent: call.address.agent, task: task.filter(|_| !call.peer.is_own) }
    }

    pub fn heard_the_end(&mut self) {
        self.task = None;
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let is_real = self.worker.hub.real(self.agent).is_some();
        if self.task.is_some_and(|task| self.worker.hub.engine.lock().disown(task, is_real)) {
            count(&self.worker, self.agent, |count| count.orphans += 1);
        }
    }
}
