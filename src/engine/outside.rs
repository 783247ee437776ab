//! The engine's inputs from beyond its own mocks: real agents, their calls, and the run's other processes.

use super::{
    Admitted, AttemptId, Engine, Headroom, InboundCall, Lineage, ModelBill, ModelCallEnd, ModelRequest, OtherNodes,
    OutsideCaller, Parent, RealTaskId, RealUpdate, Refusal, ServiceCallId, Sink, State, TaskId, ToolCallEnd, ToolStart,
    caller::Owner,
    external::{LateSpending, Receiver, Wait},
};
use crate::{
    base::units::{Nanos, Picos},
    record::{Outcome, Spend},
    result::Arrivals,
    scenario::{AgentId, ModelId, ToolId},
};

impl<S: Sink> Engine<S> {
    /// Places a call from outside in the run. Pass what it returns to [`Self::admit`] or [`Self::begin_real_task`].
    pub fn place_inbound(&mut self, now: Nanos, call: InboundCall) -> (Lineage, Parent) {
        self.cx.advance_to(now);
        let (lineage, parent) = self.external.place(&mut self.cx, self.load.status(), call);
        if let Parent::Request = parent {
            self.load.start_external_request(&mut self.cx);
        }
        (lineage, parent)
    }

    /// A message has gone out to a real agent. `may_call_back` says that real agents can reach this process.
    pub fn begin_real_task(
        &mut self,
        now: Nanos,
        agent: AgentId,
        lineage: Lineage,
        parent: Parent,
        may_call_back: bool,
    ) -> RealTaskId {
        self.cx.advance_to(now);
        self.external.begin(&mut self.cx, agent, lineage, parent, may_call_back)
    }

    /// Another message has gone out to a real task.
    pub fn resume_real_task(&mut self, now: Nanos, task: RealTaskId) {
        self.cx.advance_to(now);
        self.external.set_asking(&mut self.cx, task, false);
    }

    /// A real agent calls a model. Unless that is refused, [`Self::end_model_call`] must follow, once. It also returns what
    /// is left of the model's limits on requests and on tokens.
    pub fn begin_model_call(
        &mut self,
        now: Nanos,
        caller: OutsideCaller,
        request: ModelRequest,
    ) -> (Result<Admitted, Refusal>, [Option<Headroom>; 2]) {
        self.cx.advance_to(now);
        let provider = self.host.provider(request.model);
        self.external.begin_model_call(&mut self.cx, self.load.status(), provider, caller, request)
    }

    /// Puts an admitted call on its model's server. `tokens` are those to read that aren't cached, and those to write.
    pub fn serve_model_call(&mut self, now: Nanos, id: ServiceCallId, model: ModelId, tokens: [u64; 2]) {
        self.cx.advance_to(now);
        self.host.serve_call(&mut self.cx, id, model, tokens);
    }

    /// When such a call has its first token and its end. Those after `now` may still change.
    pub fn served_call_times(&self, now: Nanos, id: ServiceCallId) -> Option<[Nanos; 2]> {
        self.host.served_call_times(id, now)
    }

    pub fn end_model_call(&mut self, now: Nanos, ended: &ModelCallEnd<'_>) {
        self.cx.advance_to(now);
        self.host.end_served_call(&mut self.cx, ended.id);
        self.external.end_model_call(&mut self.cx, self.host.provider(ended.model), ended);
        self.drain();
    }

    /// Counts a request to a model's address that is no model call.
    pub fn count_other_request(&mut self, model: ModelId) {
        if let Some(counters) = self.cx.recorder.model(model, &Lineage::default()) {
            counters.counts.other_requests += 1;
        }
    }

    /// A real agent calls a tool. [`Self::end_tool_call`] must follow, once.
    pub fn begin_tool_call(&mut self, now: Nanos, caller: OutsideCaller, tool: ToolId) -> ToolStart {
        self.cx.advance_to(now);
        self.external.begin_tool_call(&mut self.cx, self.load.status(), caller, tool)
    }

    pub fn end_tool_call(&mut self, now: Nanos, ended: &ToolCallEnd<'_>) {
        self.cx.advance_to(now);
        self.external.end_tool_call(&mut self.cx, ended);
        self.drain();
    }

    /// An agent's span tells of a model call.
    pub fn on_span(&mut self, now: Nanos, agent: AgentId, bill: &ModelBill<'_>) {
        self.cx.advance_to(now);
        self.external.add_span(&mut self.cx, self.load.status(), agent, bill);
        self.drain();
    }

    /// Returns what the task's result has cost. `attempt` is the one that waits for it, if any does.
    pub fn on_real_update(
        &mut self,
        now: Nanos,
        task: RealTaskId,
        attempt: Option<AttemptId>,
        update: RealUpdate,
    ) -> Picos {
        self.cx.advance_to(now);
        let Self { cx, external, .. } = self;
        if update.was_refused || update.has_started {
            external.note_start(cx, task, !update.was_refused);
        }
        if let Some(usage) = update.usage {
            external.add_usage(cx, task, usage);
        }
        if let Some(shortfall) = update.shortfall {
            external.add_shortfall(cx, task, shortfall);
        }
        let spent = external.spent(task).unwrap_or(0);
        match update.state {
            State::Running => {}
            State::Asking(_) => external.set_asking(cx, task, true),
            State::Ended(outcome) if update.awaits_usage => {
                let receiver = match attempt.and_then(|attempt| self.owner_of(attempt)) {
                    Some(Owner::Task(caller)) => Receiver::Task(self.host.id(caller)),
                    Some(Owner::Request(_)) => Receiver::Request,
                    None => Receiver::Nobody,
                };
                self.external.deliver(&mut self.cx, task, outcome, receiver);
            }
            State::Ended(outcome) => self.end_real_task(task, outcome),
        }
        self.drain();
        spent
    }

    /// Nobody watches these real tasks any more, so their ends will never be seen.
    pub fn forget_real_tasks(&mut self, now: Nanos, tasks: impl Iterator<Item = RealTaskId>) {
        let progressed = self.cx.progressed;
        for task in tasks {
            self.cx.advance_to(now);
            self.end_real_task(task, Outcome::Unfinished);
        }
        self.drain();
        self.cx.progressed = progressed;
    }

    fn end_real_task(&mut self, task: RealTaskId, outcome: Outcome) {
        let Some(LateSpending { receiver, is_measured, before, after }) =
            self.external.end(&mut self.cx, task, outcome)
        else {
            return;
        };
        match receiver {
            Receiver::Task(caller) if self.host.add_spending(caller, after - before) => {}
            Receiver::Task(_) | Receiver::Request if is_measured => self.cx.recorder.useful_spending(before, after),
            _ => {}
        }
    }

    fn owner_of(&self, attempt: AttemptId) -> Option<Owner> {
        Some(self.caller.owner(self.caller.call_of(attempt)?))
    }

    /// Takes a wait that was the driver's own, and no caller's, out of a real task's latency and its request's.
    pub fn discount(&mut self, attempt: Option<AttemptId>, task: RealTaskId, wait: Nanos) {
        self.external.discount(task, wait);
        if let Some(Owner::Request(request)) = attempt.and_then(|attempt| self.owner_of(attempt)) {
            self.load.discount(request, wait);
        }
    }

    /// A caller from outside hung up on a mock's task. Returns whether that leaves a measured task running.
    pub fn orphan_task(&mut self, task: TaskId) -> bool {
        let detached = self.host.detach(task);
        self.leave_orphan(detached)
    }

    /// The same for a tapped agent's task.
    pub fn orphan_real_task(&mut self, task: RealTaskId) -> bool {
        let detached = self.external.detach(task);
        self.leave_orphan(detached)
    }

    fn leave_orphan(&mut self, detached: Option<(Lineage, Parent)>) -> bool {
        if let Some((_, Parent::RealTask(parent))) = detached {
            self.external.set_waiting(&mut self.cx, parent, Wait::Peer, false);
        }
        detached.is_some_and(|(lineage, _)| lineage.is_measured())
    }

    /// Counts a request about a task that the engine didn't ask for, such as a webhook or a resubscription.
    pub fn count_request(&mut self, lineage: &Lineage) {
        if let Some(channel) = self.cx.recorder.channel(lineage) {
            channel.requests += 1;
        }
    }

    pub fn set_other_nodes(&mut self, nodes: OtherNodes) {
        self.cx.other_nodes = nodes;
    }

    /// In a shard: counts its share of what the nodes have spent, from `before` to `after`, against its budget.
    pub fn on_remote_spending(&mut self, now: Nanos, before: (Picos, u64), after: (Picos, u64)) {
        self.cx.advance_to(now);
        let added = |before, after| self.load.share_of(after) - self.load.share_of(before);
        let spend =
            Spend { picos: added(before.0, after.0).into(), tokens_in: added(before.1, after.1), ..Spend::default() };
        self.cx.spend_budget(None, spend);
        self.drain();
    }

    /// In a node: a load has joined, whose clock is now this one's.
    pub fn on_shards_start(&mut self) {
        self.load.follow_shards(&mut self.cx);
    }

    /// In a node: a shard says how many requests the whole load has made, and whether its own arrivals are over.
    pub fn on_shard_progress(&mut self, requests: u64, is_over: bool) {
        self.load.on_shard_progress(&self.cx, requests, is_over);
    }

    /// In a node: the load has left.
    pub fn on_shards_end(&mut self, now: Nanos, shards: &[Arrivals]) {
        self.load.on_shards_end(&self.cx, now, shards);
        // A shard that ran to its end left only once nothing moved.
        if !self.liveness().has_work && self.caller.delayed_messages() == 0 {
            self.cx.other_nodes = OtherNodes::Quiet;
        }
    }
}
