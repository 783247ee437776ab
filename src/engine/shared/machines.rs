//! Replicas whose speed is shared: an agent's cores, and a model server's batch.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{
    Autoscaler,
    time_share::{Mark, ROUNDING, TimeShare},
};
use crate::{
    base::units::Nanos,
    engine::{ServiceCallId, arena::TaskIndex},
    scenario::{Action, AgentId, Faults, ModelId, ModelServer, Plan},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum JobId {
    Task(TaskIndex),
    /// A real agent's call to a mock model.
    Call(ServiceCallId),
}

/// The replicas of one agent or one server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolId {
    Cores(AgentId),
    Server(ModelId),
}

pub type MachineId = u32;

pub struct Job {
    pub machine: MachineId,
    place: Place,
    /// Tokens to write, or nanoseconds of processor time.
    units: f64,
    /// How long reading its prompt takes the whole replica.
    prompt_time: f64,
    /// A job on cores has none to wait for.
    pub first_token_at: Option<Nanos>,
}

#[derive(Clone, Copy)]
enum Place {
    Queued(u64),
    Running(Mark),
    Ended(Nanos),
}

struct Machine {
    pool: usize,
    replica: u32,
    running: TimeShare<JobId>,
    /// By ticket.
    queue: BTreeMap<u64, JobId>,
    since: Nanos,
}

enum Kind {
    Cores(f64),
    Server(ModelServer),
}

struct Pool {
    id: PoolId,
    kind: Kind,
    faults: Faults,
    first: MachineId,
    /// A server's ready replicas, by their calls.
    by_load: BTreeSet<(usize, u32)>,
    autoscaler: Option<Autoscaler>,
    /// Cores, or places in batches.
    in_use: f64,
}

#[derive(Default)]
pub struct Machines {
    pools: Vec<Pool>,
    places: FxHashMap<PoolId, usize>,
    machines: Vec<Machine>,
    jobs: FxHashMap<JobId, Job>,
    tickets: u64,
    /// Calls beyond a batch, and tasks beyond the cores.
    waiting: usize,
    /// Jobs that have left a queue, for the owner to take.
    pub started: Vec<JobId>,
}

impl Kind {
    /// The nanoseconds that a unit of each of `running` jobs takes.
    fn pace(&self, running: usize) -> f64 {
        match self {
            Self::Cores(cores) => (running as f64 / cores).max(1.0),
            Self::Server(server) => server.token_time(running as f64),
        }
    }

    /// How much of a machine is in use, and how many jobs are more than it has room for.
    fn usage(&self, machine: &Machine) -> (f64, usize) {
        let running = machine.running.len();
        match self {
            Self::Cores(cores) => (cores.min(running as f64), running.saturating_sub(cores.ceil() as usize)),
            Self::Server(_) => (running as f64, machine.queue.len()),
        }
    }
}

impl Machine {
    fn load(&self) -> (usize, u32) {
        (self.running.len() + self.queue.len(), self.replica)
    }
}

impl Pool {
    /// A model's faults hit all of its replicas.
    fn faulty_as(&self, machine: &Machine) -> u32 {
        if matches!(self.kind, Kind::Cores(_)) { machine.replica } else { 0 }
    }

    /// When every job will have done this many more units, if none comes or goes.
    fn time_of(&self, machine: &Machine, units: f64) -> Nanos {
        let time = machine.running.time_for(units, self.kind.pace(machine.running.len()));
        self.faults.finish(self.faulty_as(machine), machine.since, time.round() as Nanos)
    }
}

impl Machines {
    pub fn new(plan: &Plan) -> Self {
        let mut all = Self::default();
        let has_cores = plan.ops.iter().any(|op| matches!(op.action, Action::Cpu(_)));
        for id in plan.agent_ids().filter(|&id| has_cores && plan.uses_cores(id)) {
            let agent = plan.agent(id);
            all.add_pool(PoolId::Cores(id), Kind::Cores(agent.cores), &agent.faults, agent.replicas, None);
        }
        for (id, model) in (0..).zip(&plan.models) {
            if let Some(server) = model.server {
                let autoscaler = server.autoscale.map(Autoscaler::new);
                all.add_pool(PoolId::Server(id), Kind::Server(server), &model.faults, server.replicas, autoscaler);
            }
        }
        all
    }

    fn add_pool(&mut self, id: PoolId, kind: Kind, faults: &Faults, replicas: u32, autoscaler: Option<Autoscaler>) {
        let (pool, first) = (self.pools.len(), self.machines.len() as MachineId);
        let machine =
            |replica| Machine { pool, replica, running: TimeShare::default(), queue: BTreeMap::new(), since: 0 };
        self.machines.extend((0..replicas).map(machine));
        let is_fixed_server = matches!(kind, Kind::Server(_)) && autoscaler.is_none();
        let by_load = (0..replicas).filter(|_| is_fixed_server).map(|replica| (0, replica)).collect();
        self.pools.push(Pool { id, kind, faults: faults.clone(), first, by_load, autoscaler, in_use: 0.0 });
        self.places.insert(id, pool);
    }

    pub fn len(&self) -> usize {
        self.machines.len()
    }

    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn in_use(&self, pool: PoolId) -> Option<f64> {
        Some(self.pools[*self.places.get(&pool)?].in_use)
    }

    pub fn autoscaler(&self, pool: PoolId) -> Option<&Autoscaler> {
        self.pools[*self.places.get(&pool)?].autoscaler.as_ref()
    }

    pub fn pool_of(&self, machine: MachineId) -> PoolId {
        self.pools[self.machines[machine as usize].pool].id
    }

    /// Tells a server's autoscaler what is in use, and lets calls go to the replicas that are ready.
    fn rescale(&mut self, pool: usize, now: Nanos) {
        let Pool { kind: Kind::Server(server), autoscaler: Some(autoscaler), by_load, first, in_use, .. } =
            &mut self.pools[pool]
        else {
            return;
        };
        let ready = autoscaler.update(now, [*in_use / f64::from(server.batch), 0.0]) as usize;
        if ready != by_load.len() {
            *by_load = self.machines[*first as usize..][..ready].iter().map(Machine::load).collect();
        }
    }

    /// Brings a machine up to `now`, changes its jobs, starts those that then have room, and keeps the counts.
    fn change(&mut self, id: MachineId, now: Nanos, edit: impl FnOnce(&mut Machine, &mut FxHashMap<JobId, Job>)) {
        let machine = &mut self.machines[id as usize];
        let (pool, now) = (&mut self.pools[machine.pool], now.max(machine.since));
        let time = pool.faults.work_done(pool.faulty_as(machine), std::mem::replace(&mut machine.since, now), now);
        machine.running.advance(time, pool.kind.pace(machine.running.len()));
        let (load, (in_use, waiting)) = (machine.load(), pool.kind.usage(machine));
        edit(machine, &mut self.jobs);
        if let Kind::Server(server) = &pool.kind {
            while machine.running.len() < server.batch as usize
                && let Some((_, next)) = machine.queue.pop_first()
                && let Some(job) = self.jobs.get_mut(&next)
            {
                let mark = machine.running.insert(next, job.units.clamp(2.0 * ROUNDING, 1.0));
                machine.running.stall_for(mark, job.prompt_time);
                job.place = Place::Running(mark);
                self.started.push(next);
            }
        }
        if pool.by_load.remove(&load) {
            pool.by_load.insert(machine.load());
        }
        let after = pool.kind.usage(machine);
        pool.in_use = (pool.in_use + after.0 - in_use).max(0.0);
        self.waiting = self.waiting + after.1 - waiting;
        let pool = machine.pool;
        self.rescale(pool, now);
    }

    pub fn start_on_cores(&mut self, id: JobId, (agent, replica): (AgentId, u32), time: f64, now: Nanos) -> MachineId {
        let machine = self.pools[self.places[&PoolId::Cores(agent)]].first + replica;
        self.change(machine, now, |own, jobs| {
            let place = Place::Running(own.running.insert(id, time));
            jobs.insert(id, Job { machine, place, units: time, prompt_time: 0.0, first_token_at: Some(now) });
        });
        machine
    }

    /// `tokens` are those to read that aren't cached, and those to write.
    pub fn start_on_server(&mut self, id: JobId, model: ModelId, tokens: [f64; 2], now: Nanos) -> MachineId {
        let place = self.places[&PoolId::Server(model)];
        self.rescale(place, now);
        let pool = &self.pools[place];
        let machine = pool.first + pool.by_load.first().map_or(0, |(_, replica)| *replica);
        let each = if let Kind::Server(server) = &pool.kind { server.per_prompt_token as f64 } else { 0.0 };
        self.tickets += 1;
        let (ticket, prompt_time) = (self.tickets, tokens[0] * each);
        self.change(machine, now, |own, jobs| {
            own.queue.insert(ticket, id);
            jobs.insert(
                id,
                Job { machine, place: Place::Queued(ticket), units: tokens[1], prompt_time, first_token_at: None },
            );
        });
        machine
    }

    /// When a machine next has a first token or an end.
    pub fn next_event(&self, id: MachineId) -> Option<Nanos> {
        let machine = &self.machines[id as usize];
        let (mark, _) = machine.running.first()?;
        Some(self.pools[machine.pool].time_of(machine, machine.running.units_left(mark)))
    }

    /// Call it at the time of [`Self::next_event`]. Returns the job that has ended, which stays until it is removed.
    pub fn on_event(&mut self, id: MachineId, due: Nanos) -> Option<JobId> {
        let mut ended = None;
        self.change(id, due, |machine, jobs| {
            let Some((mark, &first)) = machine.running.first() else { return };
            let Some(job) = jobs.get_mut(&first) else { return };
            machine.running.remove(mark);
            let left = if job.first_token_at.is_none() { job.units - 1.0 } else { 0.0 };
            job.first_token_at.get_or_insert(due);
            if left > 0.0 {
                job.place = Place::Running(machine.running.insert(first, left));
            } else {
                (job.place, ended) = (Place::Ended(due), Some(first));
            }
        });
        ended
    }

    /// Returns the job, and the share of it that was done.
    pub fn remove(&mut self, id: JobId, now: Nanos) -> Option<(Job, f64)> {
        let &Job { machine, place, units, first_token_at, .. } = self.jobs.get(&id)?;
        let mut done = 0.0;
        match place {
            Place::Ended(_) => done = 1.0,
            Place::Queued(ticket) => self.change(machine, now, |own, _| _ = own.queue.remove(&ticket)),
            Place::Running(mark) => self.change(machine, now, |own, _| {
                done = first_token_at.map_or(0.0, |_| 1.0 - own.running.units_left(mark) / units);
                own.running.remove(mark);
            }),
        }
        Some((self.jobs.remove(&id)?, done))
    }

    /// The times of a call's first token and of its end. Those still to come are foretold, and lie after `now`.
    pub fn forecast(&self, id: JobId, now: Nanos) -> Option<[Nanos; 2]> {
        let job = self.jobs.get(&id)?;
        let machine = &self.machines[job.machine as usize];
        let at = |units| self.pools[machine.pool].time_of(machine, units).max(now + 1);
        Some(match (job.place, job.first_token_at) {
            (Place::Ended(end), first) => [first.unwrap_or(end), end],
            (Place::Queued(_), _) => [Nanos::MAX; 2],
            (Place::Running(mark), Some(first)) => [first, at(machine.running.units_left(mark))],
            (Place::Running(mark), None) => {
                [0.0, (job.units - 1.0).max(0.0)].map(|more| at(machine.running.units_left(mark) + more))
            }
        })
    }

    /// About what its jobs take.
    pub fn bytes(&self) -> usize {
        self.jobs.len() * 2 * size_of::<(JobId, Job)>()
    }
}
