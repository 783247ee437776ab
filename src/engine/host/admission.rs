//! What stands between a task's arrival and its first slot: faults, rate limits, deadlines and deduplication.

use rustc_hash::FxHashMap;

use super::Host;
use crate::{
    base::units::Nanos,
    engine::{
        Ending, RequestMetadata, ResponseMetadata, Sink, arena::TaskIndex, caller::Caller, context::Context,
        shared::TokenBucket, timer::TimerTarget,
    },
    record::Spend,
    scenario::{Agent, AgentId, Break, Plan, Work},
};

pub struct Admission {
    /// By agent: whether any of this can apply to its tasks. If not, they skip it all.
    applies: Vec<bool>,
    /// By agent.
    rate_limits: Vec<TokenBucket>,
    /// By real agent: what its stand-in leaves unknown.
    unknowns: FxHashMap<AgentId, Spend>,
}

impl Admission {
    pub fn new(plan: &Plan) -> Self {
        let has_history = !plan.models.is_empty() && plan.load.as_ref().is_some_and(|load| !load.turns.is_single());
        let applies = |agent: &Agent| {
            has_history
                || !agent.faults.is_empty()
                || agent.rate_limit.is_some()
                || agent.cold_start.is_some()
                || agent.remote.is_some()
        };
        Self {
            applies: plan.agents.iter().map(applies).collect(),
            rate_limits: vec![TokenBucket::default(); plan.agents.len()],
            unknowns: plan.agent_ids().filter_map(|agent| Some((agent, unknowns_of_stand_in(plan, agent)?))).collect(),
        }
    }

    #[inline]
    pub fn applies_to(&self, agent: AgentId) -> bool {
        self.applies[agent as usize]
    }
}

/// A real agent isn't free: what its stand-in doesn't price, or count, is unknown.
fn unknowns_of_stand_in(plan: &Plan, id: AgentId) -> Option<Spend> {
    let agent = plan.agent(id);
    agent.remote.as_ref()?;
    let mut spending = plan.work_of(id);
    spending.retain(|work| work.spends_tokens());
    let has_own_price =
        |work: &&Work| work.model.as_ref().is_some_and(|used| plan.models[used.model as usize].price.is_some());
    let is_priced = match agent.price {
        Some(price) => !price.counts_tokens() || !spending.is_empty(),
        None => !spending.is_empty() && spending.iter().all(has_own_price),
    };
    Some(Spend { unpriced: (!is_priced).into(), uncounted: spending.is_empty().into(), ..Spend::default() })
}

impl<T> Host<T> {
    /// Returns whether the task goes on to its steps. If not, it has ended or is a duplicate.
    pub(super) fn pass_admission<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        metadata: RequestMetadata,
    ) -> bool {
        let (plan, task) = (cx.plan.clone(), &self.tasks[index]);
        let (id, agent) = (task.agent, plan.agent(task.agent));
        if agent.faults.error(task.replica, cx.now, task.lineage.key).is_some() {
            self.end_task(cx, index, Ending::Broken(Break::Error));
            return false;
        }
        if let Some(&unknowns) = self.admission.unknowns.get(&id) {
            self.spend(cx, index, unknowns);
        }
        if let Some(limit) = agent.rate_limit {
            let bucket = &mut self.admission.rate_limits[id as usize];
            let wait = bucket.wait(limit, cx.now, 1.0);
            if wait > 0 {
                self.reject_for_now(cx, index, wait);
                return false;
            }
            bucket.take(limit, cx.now, 1.0);
        }
        if metadata.context > 0 {
            self.extra(index).context.tokens = metadata.context;
        }
        self.recall_history(cx, index);
        if let Some(deadline) = metadata.deadline {
            if deadline <= cx.now {
                self.expire(cx, caller, index);
                return false;
            }
            let extra = self.extra(index);
            extra.deadline = Some(deadline);
            cx.set_timer(&mut extra.deadline_timer, TimerTarget::Deadline(index), deadline);
        }
        match metadata.message.filter(|_| agent.dedupe.is_some()) {
            Some(message) => self.is_first_with(cx, index, message),
            None => true,
        }
    }

    /// Rejects a task with a Retry-After.
    pub(super) fn reject_for_now<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        wait: Nanos,
    ) {
        cx.recorder.count(&self.tasks[index].lineage, |attempts| attempts.rate_limited += 1);
        self.extra(index).response = ResponseMetadata::retry_after(wait);
        self.end_task(cx, index, Ending::Rejected);
    }
}
