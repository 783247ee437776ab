//! What stands between a task's arrival and its steps: faults, rate limits, deadlines, deduplication and
//! cold starts. A task that meets none of them has no entry here, and costs nothing more.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Ending, Engine, Id, Remarks, Sink, Terms,
    provider::Provider,
    runaway::table_bytes,
    task::Phase,
    timer::{Alarm, Kind},
};
use crate::{
    metrics::{Attempts, Spend},
    random::Key,
    scenario::{AgentId, Plan, RateLimit},
    units::{Nanos, Picos, SECOND},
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
    /// By agent and message.
    messages: FxHashMap<(AgentId, Key), Seen>,
    /// The completed ones of those, with when to forget each.
    forget: VecDeque<(Nanos, (AgentId, Key))>,
}

#[derive(Default)]
pub struct Extra {
    pub deadline: Option<Nanos>,
    pub alarm: Alarm,
    /// Tokens of context, and how many of them the provider has cached.
    pub context: u64,
    pub cached: u64,
    pub remarks: Remarks,
    /// Its place in the line for a provider.
    pub ticket: u64,
    message: Option<Key>,
}

enum Seen {
    /// With the duplicates that wait for it.
    Running(Key, Vec<Id>),
    Completed(Key, Picos, Remarks),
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

impl Gates {
    /// Tasks that wait for a provider.
    pub fn throttled(&self) -> usize {
        self.providers.iter().map(Provider::waiting).sum()
    }

    pub fn bytes(&self) -> usize {
        table_bytes(&self.extras) + self.remembered_bytes()
    }

    /// What deduplication takes.
    pub fn remembered_bytes(&self) -> usize {
        table_bytes(&self.messages) + self.forget.len() * size_of::<(Nanos, (AgentId, Key))>()
    }

    pub fn new(plan: &Plan) -> Self {
        Self {
            extras: FxHashMap::default(),
            is_gated: plan
                .agents
                .iter()
                .map(|agent| {
                    !agent.faults.is_empty()
                        || agent.rate_limit.is_some()
                        || agent.cold_start.is_some()
                        || agent.remote.is_some()
                })
                .collect(),
            buckets: vec![Bucket::default(); plan.agents.len()],
            providers: vec![Default::default(); plan.models.len()],
            warmth: FxHashMap::default(),
            messages: FxHashMap::default(),
            forget: VecDeque::new(),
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
        if agent.remote.is_some() && agent.price.is_none() && plan.models.iter().all(|model| model.price.is_none()) {
            // A stand-in for a real agent isn't free: its cost is unknown.
            self.book_spend(id, &lineage, Spend { unpriced: 1, ..Spend::default() });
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
            self.extra(index).context = terms.context;
        }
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

    /// A task stops at its deadline as if it were canceled.
    pub(super) fn expire(&mut self, index: u32) {
        self.note_task(index, |attempts| attempts.expired += 1);
        self.stop_step(index);
        self.end_task(index, Ending::Canceled);
    }

    fn is_first_of(&mut self, index: u32, message: Key) -> bool {
        let gates = &mut self.gates;
        while let Some((_, old)) = gates.forget.front().filter(|(at, _)| *at <= self.now) {
            gates.messages.remove(old);
            gates.forget.pop_front();
        }
        let (id, task) = (self.tasks.id(index), &mut self.tasks[index]);
        let (original, completed) = match gates.messages.get_mut(&(task.agent, message)) {
            None => {
                gates.messages.insert((task.agent, message), Seen::Running(task.lineage.key, Vec::new()));
                self.extra(index).message = Some(message);
                return true;
            }
            Some(Seen::Running(original, followers)) => {
                followers.push(id);
                (*original, None)
            }
            Some(Seen::Completed(original, spent, remarks)) => (*original, Some((*spent, *remarks))),
        };
        task.phase = Phase::Hung;
        self.note_task(index, |attempts| attempts.deduplicated += 1);
        self.traced(|tracer, _| tracer.stand_in(index, original));
        match completed {
            Some((spent, remarks)) => self.end_as(index, Ending::Completed, spent, remarks),
            None => self.announce(index),
        }
        false
    }

    /// Ends a duplicate with the result of its original.
    fn end_as(&mut self, index: u32, ending: Ending, spent: Picos, remarks: Remarks) {
        self.tasks[index].spent = spent;
        self.extra(index).remarks = remarks;
        self.end_task(index, ending);
    }

    /// Closes what an ending task has here, and returns what goes up with its result.
    pub(super) fn leave_gates(&mut self, index: u32, ending: Ending) -> Remarks {
        let Some(mut extra) = self.gates.extras.remove(&index) else { return Remarks::default() };
        self.clock.clear(&mut extra.alarm);
        let (agent, spent) = (self.tasks[index].agent, self.tasks[index].spent);
        if let Some(message) = extra.message.map(|message| (agent, message))
            && let Some(Seen::Running(original, followers)) = self.gates.messages.remove(&message)
        {
            // Only a success is remembered, so that a retry after a failure runs afresh.
            if let (Ending::Completed, Some(memory)) = (ending, self.plan.agent(agent).dedupe) {
                self.gates.messages.insert(message, Seen::Completed(original, spent, extra.remarks));
                self.gates.forget.push_back((self.now.saturating_add(memory), message));
            }
            for follower in followers {
                if self.tasks.get(follower).is_some() {
                    self.end_as(follower.index(), ending, spent, extra.remarks);
                }
            }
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
