//! Each replica's slots, and its first-in, first-out queue for them.

use super::balance::Balancer;
use crate::{
    base::units::Nanos,
    engine::{
        Lineage,
        arena::{Arena, Index, TaskIndex, tag},
    },
    scenario::{Agent, AgentId, Balance},
};

pub type WaiterIndex = Index<tag::Waiter>;

pub struct Slots {
    /// By agent.
    pools: Vec<Pool>,
    waiters: Arena<tag::Waiter, Waiter>,
}

/// The replicas of one agent.
struct Pool {
    replicas: Vec<Replica>,
    /// How many of them, from the first, get new tasks.
    ready: usize,
    balancer: Balancer,
    /// For each replica.
    slots: u32,
    queue: u32,
    /// Over all replicas.
    busy: usize,
    waiting: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Replica {
    busy: u32,
    waiting: u32,
    first: Option<WaiterIndex>,
    last: Option<WaiterIndex>,
}

/// A place in a queue, linked both ways so that a canceled task leaves at once.
struct Waiter {
    task: TaskIndex,
    since: Nanos,
    before: Option<WaiterIndex>,
    after: Option<WaiterIndex>,
}

impl Replica {
    #[inline]
    pub fn load(&self) -> u32 {
        self.busy + self.waiting
    }
}

impl Slots {
    pub fn new(agents: &[Agent], reserved_entries: usize) -> Self {
        let pool = |agent: &Agent| Pool {
            replicas: vec![Replica::default(); agent.replicas as usize],
            ready: agent.replicas as usize,
            balancer: Balancer::new(agent.balance, agent.replicas),
            slots: agent.slots.unwrap_or(u32::MAX),
            queue: agent.queue.unwrap_or(u32::MAX),
            busy: 0,
            waiting: 0,
        };
        Self { pools: agents.iter().map(pool).collect(), waiters: Arena::new(reserved_entries) }
    }

    #[inline(always)]
    pub fn pick_replica(&mut self, agent: AgentId, lineage: &Lineage) -> u32 {
        let pool = &mut self.pools[agent as usize];
        pool.balancer.pick(&pool.replicas[..pool.ready], lineage)
    }

    pub fn set_ready(&mut self, agent: AgentId, balance: Balance, ready: u32) {
        let pool = &mut self.pools[agent as usize];
        if std::mem::replace(&mut pool.ready, ready as usize) == ready as usize {
            return;
        }
        pool.balancer = Balancer::new(balance, ready);
        for (number, replica) in (0..ready).zip(&pool.replicas).filter(|_| balance == Balance::LeastLoaded) {
            for load in 1..=replica.load() {
                pool.balancer.raised(number, load);
            }
        }
    }

    /// Whether it has no room even in its queue.
    #[inline]
    pub fn is_full(&self, (agent, replica): (AgentId, u32)) -> bool {
        let pool = &self.pools[agent as usize];
        let replica = &pool.replicas[replica as usize];
        replica.busy >= pool.slots && replica.waiting >= pool.queue
    }

    /// Gives a task a slot, or else a place in the queue.
    #[inline(always)]
    pub fn acquire(&mut self, (agent, number): (AgentId, u32), task: TaskIndex, now: Nanos) -> Result<(), WaiterIndex> {
        let pool = &mut self.pools[agent as usize];
        let replica = &mut pool.replicas[number as usize];
        pool.balancer.raised(number, replica.load() + 1);
        if replica.busy < pool.slots {
            replica.busy += 1;
            pool.busy += 1;
            return Ok(());
        }
        let waiter = self.waiters.insert(Waiter { task, since: now, before: replica.last, after: None }).index();
        match replica.last.replace(waiter) {
            Some(before) => self.waiters[before].after = Some(waiter),
            None => replica.first = Some(waiter),
        }
        replica.waiting += 1;
        pool.waiting += 1;
        Err(waiter)
    }

    /// If a task is waiting, the slot passes straight to it, so that nobody can jump the queue. Returns that task, and
    /// since when it has waited.
    #[inline(always)]
    pub fn release(&mut self, (agent, number): (AgentId, u32)) -> Option<(TaskIndex, Nanos)> {
        let pool = &mut self.pools[agent as usize];
        let replica = &mut pool.replicas[number as usize];
        if let Some(first) = replica.first {
            return Some(self.leave_queue((agent, number), first));
        }
        replica.busy -= 1;
        pool.busy -= 1;
        pool.balancer.lowered(number, replica.load());
        None
    }

    /// Returns the task, and since when it has waited.
    pub fn leave_queue(&mut self, (agent, number): (AgentId, u32), waiter: WaiterIndex) -> (TaskIndex, Nanos) {
        let Waiter { task, since, before, after } = self.waiters.remove(waiter);
        let pool = &mut self.pools[agent as usize];
        let replica = &mut pool.replicas[number as usize];
        match before {
            Some(before) => self.waiters[before].after = after,
            None => replica.first = after,
        }
        match after {
            Some(after) => self.waiters[after].before = before,
            None => replica.last = before,
        }
        replica.waiting -= 1;
        pool.waiting -= 1;
        pool.balancer.lowered(number, replica.load());
        (task, since)
    }

    /// The tasks that hold a slot of a replica, or wait for one.
    pub fn load(&self, (agent, replica): (AgentId, u32)) -> u32 {
        self.pools[agent as usize].replicas[replica as usize].load()
    }

    pub fn busy(&self, agent: AgentId) -> usize {
        self.pools[agent as usize].busy
    }

    /// The agent for which the most tasks wait, and their number.
    pub fn longest_queue(&self) -> Option<(AgentId, usize)> {
        (0..).zip(&self.pools).map(|(agent, pool)| (agent, pool.waiting)).max_by_key(|(_, waiting)| *waiting)
    }

    /// The slots in use, the load of all replicas and the places in queues, each by its own count.
    pub fn totals(&self) -> [usize; 3] {
        let load = self.pools.iter().flat_map(|pool| &pool.replicas).map(|replica| replica.load() as usize).sum();
        [self.pools.iter().map(|pool| pool.busy).sum(), load, self.waiters.len()]
    }

    pub fn bytes(&self) -> usize {
        self.waiters.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::plan;

    #[test]
    fn a_slot_goes_to_the_first_task_that_still_waits() {
        let (mut slots, replica) = (Slots::new(&plan("agents.a = { slots = 1, queue = 3 }").agents, 0), (0, 0));
        let places = [0, 1, 2, 3].map(|task| slots.acquire(replica, Index::new(task), task.into()));
        assert!(places[0].is_ok() && slots.is_full(replica));
        slots.leave_queue(replica, places[2].unwrap_err());
        let passed = [(); 3].map(|()| slots.release(replica));
        assert_eq!(passed, [Some((Index::new(1), 1)), Some((Index::new(3), 3)), None]);
        assert_eq!(slots.totals(), [0; 3]);
    }
}
