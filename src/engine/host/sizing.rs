//! Steps that share a machine, replicas that come and go, and how much of each was used.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Host, task::Phase};
use crate::{
    base::units::Nanos,
    engine::{
        ServiceCallId, Sink,
        arena::TaskIndex,
        context::Context,
        shared::{Autoscaler, JobId, MachineId, Machines, PoolId},
        timer::{TimerHandle, TimerTarget},
    },
    record::{Activity, Ledger, ReplicaUse},
    scenario::{Action, AgentId, ModelId, Plan},
};

pub struct Sizing {
    pub machines: Machines,
    /// By machine.
    timers: Vec<TimerHandle>,
    autoscalers: BTreeMap<AgentId, Autoscaler>,
    gauges: FxHashMap<PoolId, Gauge>,
}

/// The integral of what a pool has had in use.
#[derive(Clone, Copy, Default)]
struct Gauge {
    level: f64,
    since: Nanos,
    area: f64,
}

impl Gauge {
    fn area_until(self, time: Nanos) -> f64 {
        self.area + self.level * time.saturating_sub(self.since) as f64
    }
}

impl Sizing {
    pub fn new(plan: &Plan) -> Self {
        let machines = Machines::new(plan);
        let autoscaler = |id| Some((id, Autoscaler::new(plan.agent(id).autoscale?)));
        Self {
            timers: vec![TimerHandle::default(); machines.len()],
            machines,
            autoscalers: plan.agent_ids().filter_map(autoscaler).collect(),
            gauges: FxHashMap::default(),
        }
    }

    /// Notes each pool's mean use between two times.
    pub fn count(&self, plan: &Plan, ledger: &mut Ledger, from: Nanos, to: Nanos) {
        let usage = |pool, replicas: u32, autoscaler: Option<&Autoscaler>| {
            let fixed = (f64::from(replicas), f64::from(replicas), replicas);
            let (paid, ready, peak) = autoscaler.map_or(fixed, |autoscaler| autoscaler.replicas(from, to));
            let area = self.gauges.get(&pool).map_or(0.0, |gauge| gauge.area_until(to));
            ReplicaUse { paid, ready, peak, busy: area / to.saturating_sub(from).max(1) as f64 }
        };
        let with_cores =
            self.gauges.keys().filter_map(|pool| if let PoolId::Cores(id) = pool { Some(id) } else { None });
        for &id in self.autoscalers.keys().chain(with_cores) {
            ledger
                .agent_replicas
                .insert(id, usage(PoolId::Cores(id), plan.agent(id).replicas, self.autoscalers.get(&id)));
        }
        for (id, model) in (0..).zip(&plan.models) {
            if let Some(server) = model.server {
                let pool = PoolId::Server(id);
                ledger.server_replicas.insert(id, usage(pool, server.replicas, self.machines.autoscaler(pool)));
            }
        }
    }
}

impl<T> Host<T> {
    /// Call it before one of an agent's replicas is picked, and after the use of its slots or cores has changed.
    #[inline(always)]
    pub(super) fn rescale<S: Sink>(&mut self, cx: &Context<S>, agent: AgentId) {
        if !self.sizing.autoscalers.is_empty() {
            self.update_autoscaler(cx, agent);
        }
    }

    #[inline(never)]
    fn update_autoscaler<S: Sink>(&mut self, cx: &Context<S>, id: AgentId) {
        let Some(autoscaler) = self.sizing.autoscalers.get_mut(&id) else { return };
        let agent = cx.plan.agent(id);
        let slots = agent.slots.map_or(0.0, |slots| self.slots.busy(id) as f64 / f64::from(slots));
        let cores = self.sizing.machines.in_use(PoolId::Cores(id)).unwrap_or(0.0) / agent.cores;
        self.slots.set_ready(id, agent.balance, autoscaler.update(cx.now, [slots, cores]));
    }

    /// Call it after a machine's jobs have changed.
    fn retime<S: Sink>(&mut self, cx: &mut Context<S>, machine: MachineId) {
        let Sizing { machines, timers, gauges, .. } = &mut self.sizing;
        match machines.next_event(machine) {
            Some(at) => cx.set_timer(&mut timers[machine as usize], TimerTarget::Machine(machine), at),
            None => cx.cancel_timer(&mut timers[machine as usize]),
        }
        for job in machines.started.drain(..) {
            if let JobId::Task(task) = job {
                cx.recorder.activity(cx.now, task, Activity::Work);
            }
        }
        cx.recorder.set_waiting_on_machines(machines.waiting());
        let (pool, since) = (machines.pool_of(machine), cx.recorder.clip(cx.now));
        let gauge = gauges.entry(pool).or_default();
        *gauge = Gauge { level: machines.in_use(pool).unwrap_or(0.0), since, area: gauge.area_until(since) };
        if let PoolId::Cores(agent) = pool {
            self.rescale(cx, agent);
        }
    }

    pub(super) fn start_cpu<S: Sink>(&mut self, cx: &mut Context<S>, index: TaskIndex, time: Nanos) {
        let task = &mut self.tasks[index];
        task.phase = Phase::Sharing { since: cx.now };
        let time = time as f64 * cx.plan.agent(task.agent).time_scale;
        let machine = self.sizing.machines.start_on_cores(JobId::Task(index), (task.agent, task.replica), time, cx.now);
        self.retime(cx, machine);
    }

    /// `tokens` are those to read that aren't cached, and those to write.
    #[inline(never)]
    pub(super) fn start_on_server<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        model: ModelId,
        tokens: [u64; 2],
    ) {
        let task = &mut self.tasks[index];
        task.phase = Phase::Sharing { since: cx.now };
        let tokens = tokens.map(|count| count as f64 * cx.plan.agent(task.agent).time_scale);
        cx.recorder.activity(cx.now, index, Activity::Queue);
        let machine = self.sizing.machines.start_on_server(JobId::Task(index), model, tokens, cx.now);
        self.retime(cx, machine);
    }

    /// The same for a real agent's call, which stays until [`Self::end_served_call`].
    pub fn serve_call<S: Sink>(&mut self, cx: &mut Context<S>, id: ServiceCallId, model: ModelId, tokens: [u64; 2]) {
        let machine =
            self.sizing.machines.start_on_server(JobId::Call(id), model, tokens.map(|count| count as f64), cx.now);
        self.retime(cx, machine);
    }

    pub fn served_call_times(&self, id: ServiceCallId, now: Nanos) -> Option<[Nanos; 2]> {
        self.sizing.machines.forecast(JobId::Call(id), now)
    }

    pub fn end_served_call<S: Sink>(&mut self, cx: &mut Context<S>, id: ServiceCallId) {
        if let Some((job, _)) = self.sizing.machines.remove(JobId::Call(id), cx.now) {
            self.retime(cx, job.machine);
        }
    }

    pub fn machine_timer(&self, machine: MachineId) -> TimerHandle {
        self.sizing.timers[machine as usize]
    }

    #[inline(never)]
    pub fn on_machine_timer<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, machine: MachineId, due: Nanos) {
        cx.progressed = cx.now;
        let Some(JobId::Task(index)) = self.sizing.machines.on_event(machine, due) else {
            return self.retime(cx, machine);
        };
        self.leave_machine(cx, index);
        let task = &mut self.tasks[index];
        task.pc = cx.plan.op(task.pc).next;
        self.ready.push_back(self.tasks.id(index));
    }

    /// Ends a step that shares a machine, whether or not it is done.
    #[inline(never)]
    pub(super) fn leave_machine<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex) {
        let Phase::Sharing { since } = self.tasks[index].phase else { return };
        let Some((job, done)) = self.sizing.machines.remove(JobId::Task(index), cx.now) else { return };
        self.retime(cx, job.machine);
        let (plan, task) = (cx.plan.clone(), &mut self.tasks[index]);
        let op = plan.op(task.pc);
        if let Action::Work(work) = &op.action {
            let (key, first_token) = (task.step_key(op), job.first_token_at.unwrap_or(cx.now).saturating_sub(since));
            if let Some(used) = work.model.as_ref().filter(|used| used.context && job.first_token_at.is_none()) {
                self.extra(index).context.forget_last_read(used.model);
            }
            self.end_work(cx, index, work, key, (since, Some(first_token)), done);
        } else {
            task.own_time = task.own_time.wrapping_add(cx.now - since);
            task.phase = Phase::Ready;
        }
    }
}
