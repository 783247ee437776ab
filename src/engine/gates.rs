//! What stands between a task's arrival and its steps: faults, rate limits, deadlines, deduplication and
//! cold starts. A task that meets none of them has no entry here, and costs nothing more.

use rustc_hash::FxHashMap;

use super::{
    Ending, Engine, Remarks, Sink, Terms,
    dedupe::{Dedupe, Role},
    model::Context,
    provider::Provider,
    runaway::table_bytes,
    task::Phase,
    timer::{Alarm, Kind},
    trace::Slot,
};
use crate::{
    base::units::{Nanos, SECOND},
    record::{Attempts, Spend},
    scenario::{AgentId, Plan, RateLimit, Work},
};

pub struct Gates {
    /// By task.
    pub extras: FxHashMap<u32, Extra>,
    /// By agent.
    pub is_gated: Vec<bool>,
    buckets: Vec<Bucket>,
    /// By model.
    pub providers: Vec<Provider>,
    /// By agent and replica: when it last had a task, and when it is warm.
    warmth: FxHashMap<(AgentId, u32), (Nanos, Nanos)>,
    pub dedupe: Dedupe,
    /// By conversation: its target's context after the last turn that completed.
    pub histories: FxHashMap<u64, Context>,
    /// By real agent: what its stand-in leaves unknown.
    unknowns: FxHashMap<AgentId, Spend>,
}

#[derive(Default)]
pub struct Extra {
    pub deadline: Option<Nanos>,
    pub alarm: Alarm,
    pub context: Context,
    pub remarks: Remarks,
    /// Its place in the line for a provider.
    pub ticket: u64,
    pub dedupe: Option<Role>,
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy, Default)]
pub struct Bucket {
    full_at: f64,
}

impl Bucket {
    /// How long until it holds this much. What is larger than the whole bucket waits for a full one.
    pub fn wait(self, limit: RateLimit, now: Nanos, amount: f64) -> Nanos {
        (self.full_at - (limit.burst - amount).max(0.0) / limit.per_s * SECOND as f64 - now as f64).round() as Nanos
    }

    pub fn take(&mut self, limit: RateLimit, at: Nanos, amount: f64) {
        self.full_at = self.full_at.max(at as f64) + amount / limit.per_s * SECOND as f64;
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

impl Gates {
    /// Tasks that wait for a provider.
    pub fn throttled(&self) -> usize {
        self.providers.iter().map(Provider::waiting).sum()
    }

    pub fn bytes(&self) -> usize {
        table_bytes(&self.extras) + table_bytes(&self.histories) + self.remembered_bytes()
    }

    /// What deduplication takes.
    pub fn remembered_bytes(&self) -> usize {
        self.dedupe.bytes()
    }

    pub fn new(plan: &Plan) -> Self {
        let has_history = !plan.models.is_empty() && plan.load.as_ref().is_some_and(|load| !load.turns.is_single());
        Self {
            extras: FxHashMap::default(),
            is_gated: plan
                .agents
                .iter()
                .map(|agent| {
                    has_history
                        || !agent.faults.is_empty()
                        || agent.rate_limit.is_some()
                        || agent.cold_start.is_some()
                        || agent.remote.is_some()
                })
                .collect(),
            buckets: vec![Bucket::default(); plan.agents.len()],
            providers: vec![Default::default(); plan.models.len()],
            warmth: FxHashMap::default(),
            dedupe: Dedupe::default(),
            histories: FxHashMap::default(),
            unknowns: plan.agent_ids().filter_map(|agent| Some((agent, unknowns_of_stand_in(plan, agent)?))).collect(),
        }
    }
}

impl<S: Sink> Engine<S> {
    pub(super) fn note_task(&mut self, index: u32, count: impl FnOnce(&mut Attempts)) {
        if self.tasks[index].lineage.standing.is_measured() {
            count(&mut self.ledger.attempts);
        }
    }

    pub(super) fn extra(&mut self, index: u32) -> &mut Extra {
        self.gates.extras.entry(index).or_default()
    }

    /// Returns whether the task goes on to its steps. If not, it has ended or follows another.
    pub(super) fn pass_gates(&mut self, index: u32, terms: Terms) -> bool {
        let (plan, task) = (self.plan.clone(), &self.tasks[index]);
        let agent = plan.agent(task.agent);
        if let Some(how) = agent.fault(task.replica, self.now, task.lineage.key) {
            self.end_task(index, Ending::Broken(how));
            return false;
        }
        let (id, lineage) = (task.agent, task.lineage);
        if let Some(&unknowns) = self.gates.unknowns.get(&id) {
            self.book_spend(id, &lineage, unknowns);
            self.traced(|tracer, _| tracer.spend(Slot::Mock(index), unknowns));
        }
        if let Some(limit) = agent.rate_limit {
            let bucket = &mut self.gates.buckets[id as usize];
            match bucket.wait(limit, self.now, 1.0) {
                0 => bucket.take(limit, self.now, 1.0),
                wait => {
                    self.reject_for_now(index, wait);
                    return false;
                }
            }
        }
        if terms.context > 0 {
            self.extra(index).context.tokens = terms.context;
        }
        self.recall_history(index);
        if let Some(deadline) = terms.deadline {
            if deadline <= self.now {
                self.expire(index);
                return false;
            }
            let extra = self.gates.extras.entry(index).or_default();
            extra.deadline = Some(deadline);
            self.clock.set(&mut extra.alarm, &mut self.sink, Kind::Deadline, index, deadline);
        }
        terms.message.filter(|_| agent.dedupe.is_some()).is_none_or(|message| self.is_first_of(index, message))
    }

    pub(super) fn reject_for_now(&mut self, index: u32, wait: Nanos) {
        self.note_task(index, |attempts| attempts.rate_limited += 1);
        self.extra(index).remarks = Remarks::retry_after(wait);
        self.end_task(index, Ending::Rejected);
    }

    /// A deadline rings at once for a task, its caller and all below it. Whichever is heard first, the task expires.
    #[inline]
    pub(super) fn expire_if_late(&mut self, index: u32) -> bool {
        let deadline = || self.gates.extras.get(&index)?.deadline;
        let is_late = !self.gates.extras.is_empty() && deadline().is_some_and(|deadline| deadline <= self.now);
        if is_late {
            self.expire(index);
        }
        is_late
    }

    /// A task stops at its deadline as if it were canceled.
    #[inline(never)]
    pub(super) fn expire(&mut self, index: u32) {
        self.note_task(index, |attempts| attempts.expired += 1);
        self.stop_step(index);
        self.end_task(index, Ending::Canceled);
    }

    /// Closes what an ending task has here, and returns what goes up with its result.
    pub(super) fn leave_gates(&mut self, index: u32, ending: Ending) -> Remarks {
        let Some(mut extra) = self.gates.extras.remove(&index) else { return Remarks::default() };
        self.clock.clear(&mut extra.alarm);
        if let Some(Role::Original(message)) = extra.dedupe {
            self.share_result(index, message, ending, extra.remarks);
        }
        if ending == Ending::Completed && extra.context.tokens > 0 && !matches!(extra.dedupe, Some(Role::Duplicate(_)))
        {
            self.keep_history(index, extra.context);
        }
        extra.remarks
    }

    /// Holds a task that has just got its first slot until its replica is warm.
    pub(super) fn await_warmth(&mut self, index: u32) {
        let task = &self.tasks[index];
        let Some(cold) = self.plan.agent(task.agent).cold_start else { return };
        let is_alone = self.pools[task.agent as usize].replicas[task.replica as usize].load() == 1;
        let known = self.gates.warmth.get(&(task.agent, task.replica)).copied();
        let warm_at = match known.filter(|(used, _)| !is_alone || self.now - used <= cold.idle) {
            Some((_, warm_at)) => warm_at,
            None => {
                let warm_at = self.now.saturating_add(cold.time);
                self.gates.warmth.insert((task.agent, task.replica), (self.now, warm_at));
                self.note_task(index, |attempts| attempts.cold_starts += 1);
                warm_at
            }
        };
        if warm_at > self.now {
            self.hold(index, Phase::Starting, warm_at);
        }
    }

    pub(super) fn keep_warm(&mut self, agent: AgentId, replica: u32) {
        self.gates.warmth.entry((agent, replica)).and_modify(|(used, _)| *used = self.now);
    }
}
