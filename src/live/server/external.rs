//! Calls that come from outside hopmeter: where each belongs in the run, and what its caller did.

use std::{hash::BuildHasher, rc::Rc};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::route::ServerCall;
use crate::{
    a2a::{Error, ErrorKind, Message},
    base::units::Nanos,
    engine::{Engine, InboundCall, InboundContext, Lineage, Parent, RealTaskId, TaskId},
    live::{shared::LiveSink, worker::Worker},
    protocol::Propagator,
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
pub struct ExternalCaller {
    pub call: InboundCall,
    /// Whether it repeats a message's id, and its text. That is known only where real agents' calls are being studied.
    repeats: Option<(bool, bool)>,
}

impl ExternalCaller {
    pub fn new(call: &ServerCall, message: &Message, request_metadata: Option<&crate::a2a::Struct>) -> Self {
        let (shared, agent) = (call.shared(), call.address.agent);
        let by_headers =
            shared.propagator.read_inbound_context(&call.head.headers, message.metadata.as_ref().or(request_metadata));
        let tagged = shared.services.tag().and_then(|tag| tag.find(message.text().as_bytes()));
        let context = shared.services.context(by_headers, tagged);
        let repeats = (shared.has_load || shared.real(agent).is_some()).then(|| {
            let request = match context {
                InboundContext::Caller(Lineage { request, .. }) | InboundContext::Trace { request, .. } => {
                    Some(request)
                }
                InboundContext::None | InboundContext::Foreign(_) => None,
            };
            let is_retry =
                request.is_some_and(|request| shared.taps.recent.is_repeat((agent, request, message.text())));
            (shared.taps.recent.is_repeat((agent, &message.message_id)), is_retry)
        });
        let conversation =
            Some(&message.context_id).filter(|id| !id.is_empty()).map(|id| (FxBuildHasher.hash_one(id) >> 16) as u32);
        // An agent in between hands one lineage to every call that it makes, and each must draw for itself.
        let keeps_key = matches!(context, InboundContext::Foreign(sent)
            if Propagator::is_first_hand(message) && !shared.taps.recent.is_repeat((&message.message_id, sent.key)));
        if shared.store.lock().is_overfull() {
            super::store::evict(&call.worker);
        }
        Self { call: InboundCall { agent, context, conversation, keeps_key }, repeats }
    }

    pub fn place(
        &self,
        worker: &Worker,
        engine: &mut Engine<LiveSink>,
        now: Nanos,
    ) -> Result<(Lineage, Parent), Error> {
        if engine.is_crowded() {
            return Err(ErrorKind::Unavailable.because("too many tasks are in flight"));
        }
        let (lineage, parent) = engine.place_inbound(now, self.call);
        if let Some((is_duplicate, is_retry)) = self.repeats.filter(|_| lineage.is_measured()) {
            count(worker, self.call.agent, |count| {
                match self.call.context {
                    _ if matches!(parent, Parent::RealTask(_)) => count.traced += 1,
                    InboundContext::Caller(_) | InboundContext::Trace { .. } => count.traced += 1,
                    InboundContext::None | InboundContext::Foreign(_) => count.untraced += 1,
                }
                count.duplicates += u64::from(is_duplicate);
                count.retries += u64::from(is_retry);
            });
        }
        Ok((lineage, parent))
    }
}

pub fn count(worker: &Worker, agent: AgentId, change: impl FnOnce(&mut LineageCount)) {
    change(worker.observed.borrow_mut().lineage.entry(worker.shared.plan.agent(agent).name.clone()).or_default());
}

/// Notices a caller from outside that hangs up before its turn is over, which leaves an orphan.
pub struct HangUpGuard {
    worker: Rc<Worker>,
    agent: AgentId,
    task: Option<AwaitedTask>,
}

#[derive(Clone, Copy)]
pub enum AwaitedTask {
    Mock(TaskId),
    Real(RealTaskId),
}

impl HangUpGuard {
    pub fn new(call: &ServerCall, task: Option<AwaitedTask>) -> Self {
        Self { worker: call.worker.clone(), agent: call.address.agent, task: task.filter(|_| !call.peer.is_own) }
    }

    pub fn disarm(&mut self) {
        self.task = None;
    }
}

impl Drop for HangUpGuard {
    fn drop(&mut self) {
        let is_orphan = match self.task {
            Some(AwaitedTask::Mock(task)) => self.worker.shared.engine.lock().orphan_task(task),
            Some(AwaitedTask::Real(task)) => self.worker.shared.engine.lock().orphan_real_task(task),
            None => false,
        };
        if is_orphan {
            count(&self.worker, self.agent, |count| count.orphans += 1);
        }
    }
}
