//! Each replica's slots, and its first-in, first-out queue for them.

use super::{Engine, Sink, Update, arena::NONE, balance::Balancer};
use crate::{base::units::Nanos, record::Activity, scenario::Agent};

/// The replicas of one agent.
pub struct Pool {
    pub replicas: Vec<Replica>,
    pub balancer: Balancer,
    slots: u32,
    queue: u32,
    /// Over all replicas.
    pub busy: usize,
    pub waiting: usize,
}

#[derive(Clone, Copy)]
pub struct Replica {
    busy: u32,
    waiting: u32,
    first: u32,
    last: u32,
}

/// A place in a queue, linked both ways so that a canceled task leaves at once.
pub struct Waiter {
    task: u32,
    since: Nanos,
    before: u32,
    after: u32,
}

impl Replica {
    #[inline]
    pub fn load(&self) -> u32 {
        self.busy + self.waiting
    }
}

impl Pool {
    pub fn new(agent: &Agent) -> Self {
        Self {
            replicas: vec![Replica { busy: 0, waiting: 0, first: NONE, last: NONE }; agent.replicas as usize],
            balancer: Balancer::new(agent.balance, agent.replicas),
            slots: agent.slots.unwrap_or(u32::MAX),
            queue: agent.queue.unwrap_or(u32::MAX),
            busy: 0,
            waiting: 0,
        }
    }

    #[inline]
    pub fn is_full(&self, replica: u32) -> bool {
        let replica = &self.replicas[replica as usize];
        replica.busy >= self.slots && replica.waiting >= self.queue
    }
}

impl<S: Sink> Engine<S> {
    /// Gives a task a slot and returns true, or else puts it in the queue.
    #[inline(always)]
    pub(super) fn take_slot(&mut self, index: u32) -> bool {
        let task = &mut self.tasks[index];
        let pool = &mut self.pools[task.agent as usize];
        let replica = &mut pool.replicas[task.replica as usize];
        pool.balancer.raised(task.replica, replica.load() + 1);
        if replica.busy < pool.slots {
            replica.busy += 1;
            pool.busy += 1;
            self.ledger.agents[task.agent as usize].busy -= i128::from(self.load.clip(self.now));
            self.grant_slot(index, 0);
            return true;
        }
        self.join_queue(index);
        false
    }

    fn join_queue(&mut self, index: u32) {
        let task = &mut self.tasks[index];
        let pool = &mut self.pools[task.agent as usize];
        let replica = &mut pool.replicas[task.replica as usize];
        task.waiter =
            self.waiters.insert(Waiter { task: index, since: self.now, before: replica.last, after: NONE }).index();
        *(if replica.last == NONE { &mut replica.first } else { &mut self.waiters[replica.last].after }) = task.waiter;
        replica.last = task.waiter;
        replica.waiting += 1;
        pool.waiting += 1;
        self.mark(index, Activity::Queue);
    }

    #[inline(always)]
    fn grant_slot(&mut self, index: u32, waited: Nanos) {
        let task = &mut self.tasks[index];
        task.has_slot = true;
        if task.lineage.standing.is_measured() {
            self.ledger.agents[task.agent as usize].queue.record(waited);
        }
        if !std::mem::replace(&mut task.started, true) {
            let (announced, price) = (task.announced, self.plan.agent(task.agent).price);
            if let Some(price) = price {
                self.bill(index, price.task, 0, 0);
            }
            if announced {
                self.tell(index, Update::Working);
            }
            if self.gates.is_gated[self.tasks[index].agent as usize] {
                self.await_warmth(index);
            }
        }
    }

    /// Gives up a task's slot or its place in the queue, if it has either.
    #[inline(always)]
    pub(super) fn release_slot(&mut self, index: u32) {
        let task = &mut self.tasks[index];
        let (agent, number) = (task.agent as usize, task.replica);
        if task.waiter != NONE {
            self.leave_queue(index);
        } else if !std::mem::take(&mut task.has_slot) {
            return;
        } else if self.pools[agent].replicas[number as usize].waiting > 0 {
            self.pass_slot(self.pools[agent].replicas[number as usize].first);
        } else {
            self.pools[agent].replicas[number as usize].busy -= 1;
            self.pools[agent].busy -= 1;
            self.ledger.agents[agent].busy += i128::from(self.load.clip(self.now));
        }
        if self.gates.is_gated[agent] {
            self.keep_warm(agent as u32, number);
        }
        let pool = &mut self.pools[agent];
        pool.balancer.lowered(number, pool.replicas[number as usize].load());
    }

    /// The slot passes straight on, so that nobody can jump the queue.
    fn pass_slot(&mut self, waiter: u32) {
        let next = self.waiters[waiter].task;
        let waited = self.leave_queue(next);
        self.grant_slot(next, waited);
        self.ready.push_back(self.tasks.id(next));
    }

    /// Returns how long the task waited.
    fn leave_queue(&mut self, index: u32) -> Nanos {
        let task = &mut self.tasks[index];
        let Waiter { since, before, after, .. } = self.waiters.remove(std::mem::replace(&mut task.waiter, NONE));
        let pool = &mut self.pools[task.agent as usize];
        let replica = &mut pool.replicas[task.replica as usize];
        *(if before == NONE { &mut replica.first } else { &mut self.waiters[before].after }) = after;
        *(if after == NONE { &mut replica.last } else { &mut self.waiters[after].before }) = before;
        replica.waiting -= 1;
        pool.waiting -= 1;
        self.now - since
    }
}
