//! Finds the place in the run of a call that comes from outside.

use super::{ExternalTasks, Wait};
use crate::{
    base::random::{Key, Purpose},
    engine::{Attribution, Lineage, LoadStatus, Parent, RealTaskId, Sink, context::Context},
    scenario::{AgentId, Via},
};

/// What a call's trace context says of where it comes from.
#[derive(Clone, Copy, Debug)]
pub enum InboundContext {
    None,
    /// The lineage of the real task that is calling.
    Caller(Lineage),
    /// Only a `traceparent`: the request, and a span that is the calling task's if it was passed on as it came.
    Trace {
        request: u64,
        span: Key,
    },
    /// The lineage that another hopmeter process meant for the new task.
    Foreign(Lineage),
}

#[derive(Clone, Copy, Debug)]
pub struct InboundCall {
    pub agent: AgentId,
    pub context: InboundContext,
    /// A hash of its context id, if it has one.
    pub conversation: Option<u32>,
    /// Another hopmeter process meant its key for this very task.
    pub keeps_key: bool,
}

impl ExternalTasks {
    /// The new task's lineage, and who gets its result.
    pub fn place<S: Sink>(&mut self, cx: &mut Context<S>, load: &LoadStatus, call: InboundCall) -> (Lineage, Parent) {
        let number = self.inbound_calls;
        self.inbound_calls += 1;
        let key = cx.root.to(Purpose::ExternalCall).at(number);
        let context = call.conversation.unwrap_or(key.0 as u32);
        let fresh =
            Lineage { key, request: number, context, depth: 1, attribution: Attribution::First, via: Via::Blocking };
        if !cx.has_load {
            return (as_request(&cx.plan.agent(call.agent).name, call, fresh), Parent::Request);
        }
        let unjoined = |is_measured: bool, attribution| {
            (
                Lineage { attribution: if is_measured { attribution } else { Attribution::Warmup }, ..fresh },
                Parent::Nobody,
            )
        };
        let context = match (call.context, self.only_request().filter(|_| self.has_model_calls)) {
            (InboundContext::None, Some(request)) => InboundContext::Trace { request, span: Key(0) },
            (context, _) => context,
        };
        let (lineage, parent) = match context {
            InboundContext::Caller(caller) => match self.task_with_key(caller.request, caller.key) {
                Some(parent) => self.below_task(parent),
                None => (below(caller, fresh.key), Parent::Nobody),
            },
            InboundContext::Trace { request, span } => {
                match self.task_with_key(request, span).or_else(|| self.newest_task(request, call.agent)) {
                    Some(parent) => self.below_task(parent),
                    None => {
                        let is_measured = load.first_measured.is_some_and(|(first, _)| request >= first);
                        (Lineage { request, ..unjoined(is_measured, Attribution::Unplaced).0 }, Parent::Nobody)
                    }
                }
            }
            // Another of the run's processes called the real agent, whose result can't carry this cost back there.
            InboundContext::Foreign(caller) if !load.is_local => {
                unjoined(caller.is_measured(), Attribution::Unattributed)
            }
            _ => unjoined(cx.now >= cx.recorder.measured_from(), Attribution::Unattributed),
        };
        if lineage.is_measured() {
            cx.recorder.task_behind_real(parent);
        }
        match parent {
            Parent::RealTask(parent) => {
                self.set_waiting(cx, parent, Wait::Peer, true);
                if lineage.is_measured() {
                    *cx.recorder.real(self.tasks[parent.index()].agent).callees.entry(call.agent).or_default() += 1;
                }
            }
            _ => self.note_unjoined_hop(call.agent),
        }
        if let (Parent::RealTask(parent), Some(tracer)) = (parent, cx.recorder.tracer()) {
            tracer.external_call(parent.index(), call.agent, &lineage, cx.now);
        }
        (lineage, parent)
    }

    fn task_with_key(&self, request: u64, key: Key) -> Option<RealTaskId> {
        self.by_request.get(&request)?.iter().copied().find(|id| self.tasks[id.index()].lineage.key == key)
    }

    /// With only a trace id to go by, the caller is taken to be the request's newest task at another real agent.
    fn newest_task(&self, request: u64, callee: AgentId) -> Option<RealTaskId> {
        self.by_request.get(&request)?.iter().copied().rfind(|id| self.tasks[id.index()].agent != callee)
    }

    fn below_task(&mut self, id: RealTaskId) -> (Lineage, Parent) {
        let parent = &mut self.tasks[id.index()];
        parent.children += 1;
        (below(parent.lineage, parent.lineage.key.to(Purpose::ExternalCall).at(parent.children)), Parent::RealTask(id))
    }
}

fn below(above: Lineage, key: Key) -> Lineage {
    let depth = above.depth.saturating_add(1).min(u16::MAX - 1);
    Lineage { key, depth, attribution: above.attribution.below(), via: Via::Blocking, ..above }
}

/// The lineage of a call to a process that only serves.
fn as_request(agent_name: &str, call: InboundCall, fresh: Lineage) -> Lineage {
    let InboundContext::Foreign(sent) = call.context else { return fresh };
    // The agent's name is mixed in, so that two servers with the same sequence of calls draw different values.
    let key =
        if call.keeps_key { sent.key } else { agent_name.bytes().fold(fresh.key, |key, byte| key.at(byte.into())) };
    Lineage { key, request: sent.request, ..fresh }
}
