//! What a plan implies without running it: its graph, its worst case, and its likely bottleneck.

mod rules;
mod tokens;

use self::{
    rules::RuleShares,
    tokens::{MeanBill, ModelDemand, mean_tokens},
};
use super::{Action, AgentId, Call, Delegate, Failure, OnInterrupt, Pc, Plan, Shape, Work};
use crate::base::{
    text::{duration, number, percent},
    units::{Nanos, SECOND},
};

const MOST_RULE_ROUNDS: usize = 8;

/// Estimates for one request, taking every call to succeed at the first try and nothing to queue.
#[derive(Debug)]
pub struct Analysis {
    /// By agent: whom it calls.
    pub edges: Vec<Vec<Edge>>,
    pub agents: Vec<AgentLoad>,
    pub tasks: f64,
    /// With every step taken and every retry and hedge spent. Infinite if a drawn count has no bound.
    pub worst_tasks: f64,
    /// A lower bound, since side-by-side calls are taken at their means.
    pub latency: f64,
    /// The rate limit or model limit that binds first, and the highest rate of requests that it can allow.
    pub tightest_limit: Option<(String, f64)>,
    pub bill: MeanBill,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub to: AgentId,
    /// Calls for each task, on average. A fallback has none.
    pub calls: f64,
    /// The op that makes them.
    pub pc: Pc,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct AgentLoad {
    /// For each request.
    pub tasks: f64,
    /// Requests a second at which its slots or its cores are all in use.
    pub capacity: Option<f64>,
}

/// The mean times of a task: in all, holding a slot, and on a core.
#[derive(Clone, Copy, Default)]
struct Times {
    total: f64,
    held: f64,
    cpu: f64,
}

fn attempts(call: &Call) -> f64 {
    f64::from(call.retries + 1) * if call.hedge.is_some() { 2.0 } else { 1.0 }
}

fn worst_of_call(call: &Call, target: AgentId, below: &[(f64, Times)]) -> f64 {
    let one_try = attempts(call) / f64::from(call.retries + 1);
    attempts(call) * below[target as usize].0
        + call.fallback.map_or(0.0, |fallback| one_try * below[fallback as usize].0)
}

/// A product in which nothing times no bound is still nothing.
fn times(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

impl Analysis {
    pub fn new(plan: &Plan) -> Self {
        let entries: Vec<(f64, AgentId)> = match &plan.load {
            Some(load) => load.targets.shares().map(|(share, &agent)| (share, agent)).collect(),
            None => plan.root_agent().map(|agent| (1.0, agent)).into_iter().collect(),
        };
        let mut analysis = Self::with_shares(plan, &entries, &RuleShares::default());
        // Which rules apply depends on who calls, and that on the rules above, so each round settles one more layer.
        for _ in 0..plan.agents.iter().filter(|agent| !agent.rules.is_empty()).take(MOST_RULE_ROUNDS).count() {
            let tasks: Vec<_> = analysis.agents.iter().map(|load| load.tasks).collect();
            analysis = Self::with_shares(plan, &entries, &RuleShares::new(plan, &entries, &tasks, &analysis.edges));
        }
        analysis
    }

    fn with_shares(plan: &Plan, entries: &[(f64, AgentId)], shares: &RuleShares) -> Self {
        let edges: Vec<_> = plan.agent_ids().map(|agent| edges_of(plan, agent, shares)).collect();
        // A cycle's figures depend on the hops that are left, so they are built up one hop at a time.
        let mut below = vec![(1.0, Times::default()); plan.agents.len()];
        let mut level = vec![0.0; plan.agents.len()];
        for &(share, agent) in entries {
            level[agent as usize] += share;
        }
        let mut agents = vec![AgentLoad::default(); plan.agents.len()];
        for _ in 0..plan.max_hops {
            let own = |agent: AgentId| {
                let (mut worst, mut mean) = (0.0_f64, Times::default());
                for (program, share) in shares.programs(plan, agent) {
                    worst = worst.max(worst_tasks(plan, agent, program.start, &below));
                    let Times { total, held, cpu } = mean_times(plan, agent, program.start, &below);
                    mean = Times {
                        total: mean.total + times(share, total),
                        held: mean.held + times(share, held),
                        cpu: mean.cpu + times(share, cpu),
                    };
                }
                (1.0 + worst, mean)
            };
            let next: Vec<_> = plan.agent_ids().map(own).collect();
            let settled = next.iter().zip(&below).all(|(a, b)| a.0 == b.0 && a.1.total == b.1.total);
            below = next;
            let mut deeper = vec![0.0; level.len()];
            for (index, &tasks) in level.iter().enumerate().filter(|(_, tasks)| **tasks > 0.0) {
                agents[index].tasks += tasks;
                for edge in &edges[index] {
                    deeper[edge.to as usize] += times(tasks, edge.calls);
                }
            }
            level = deeper;
            if settled && level.iter().all(|&tasks| tasks == 0.0) {
                break;
            }
        }
        for ((load, agent), (_, time)) in agents.iter_mut().zip(&plan.agents).zip(&below) {
            let rate = |room: f64, time: f64| {
                let demand = load.tasks * time / SECOND as f64;
                (demand > 0.0).then(|| room * f64::from(agent.replicas) / demand)
            };
            let of_slots = agent.slots.and_then(|slots| rate(slots.into(), time.held));
            load.capacity = of_slots.into_iter().chain(rate(agent.cores, time.cpu)).reduce(f64::min);
        }
        let round_trip = |agent: AgentId| below[agent as usize].1.total + 2.0 * plan.agent(agent).network.mean();
        let worst = |agent: AgentId| {
            plan.load
                .as_ref()
                .map_or(below[agent as usize].0, |load| worst_of_call(plan.call(load.call), agent, &below))
        };
        let demand = tokens::demand(plan, shares, entries);
        let mut analysis = Self {
            tasks: agents.iter().map(|load| load.tasks).chain(level).sum(),
            worst_tasks: entries.iter().map(|&(_, agent)| worst(agent)).fold(0.0, f64::max),
            latency: entries.iter().map(|&(share, agent)| share * round_trip(agent)).sum(),
            tightest_limit: tightest_limit(plan, &agents, &demand.models),
            bill: demand.bill,
            edges,
            agents,
            warnings: Vec::new(),
        };
        analysis.warnings = analysis.warn(plan, &round_trip);
        analysis
    }

    /// The agent whose slots fill first, and the rate at which they do.
    pub fn bottleneck(&self) -> Option<(AgentId, f64)> {
        let capacities =
            self.agents.iter().enumerate().filter_map(|(index, load)| Some((index as AgentId, load.capacity?)));
        capacities.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The least rate at which some slots or some limit run out.
    pub fn most_rate(&self) -> Option<f64> {
        let limit = self.tightest_limit.as_ref().map(|(_, rate)| *rate);
        self.bottleneck().map(|(_, rate)| rate).into_iter().chain(limit).reduce(f64::min)
    }

    fn warn(&self, plan: &Plan, round_trip: &dyn Fn(AgentId) -> f64) -> Vec<String> {
        let mut warnings = Vec::new();
        let name = |agent: AgentId| format!("`{}`", plan.agent(agent).name);
        let from_load =
            plan.load.iter().flat_map(|load| load.targets.items().iter().map(|&to| (None, to, plan.call(load.call))));
        let from_agents = plan.agent_ids().flat_map(|from| {
            self.edges[from as usize]
                .iter()
                .filter_map(move |edge| Some((Some(from), edge.to, plan.call(delegate_at(plan, edge.pc)?.call))))
        });
        for (from, to, call) in from_load.chain(from_agents) {
            let caller = from.map_or("the load".to_owned(), name);
            let interrupts = |&agent: &AgentId| {
                let mut found = false;
                visit(plan, plan.agent(agent).program.start, 1.0, &mut |pc, _| {
                    found |= matches!(plan.op(pc).action, Action::Interrupt(_))
                });
                found
            };
            // A question ends the exchange that a timeout bounds.
            let asks = || call.on_interrupt != OnInterrupt::Abandon && self.reachable(to).iter().any(interrupts);
            for (kind, limit) in [("timeout", call.timeout), ("deadline", call.deadline)] {
                if let Some(limit) =
                    limit.filter(|&limit| (limit as f64) < round_trip(to) && !(kind == "timeout" && asks()))
                {
                    let (limit, work) = (duration(limit), duration(round_trip(to) as Nanos));
                    warnings.push(format!("The {kind} from {caller} to {} ({limit}) is shorter than the work below it ({work} on average).", name(to)));
                }
            }
            let retries = |edge: &Edge| delegate_at(plan, edge.pc).is_some_and(|step| plan.call(step.call).retries > 0);
            let lower = || self.reachable(to).into_iter().find(|&agent| self.edges[agent as usize].iter().any(retries));
            if let Some(lower) = (call.retries > 0).then(lower).flatten() {
                warnings.push(format!("Retries are stacked: {caller} retries {}, and {} retries in turn, so they multiply. Retry at one layer.", name(to), name(lower)));
            }
            if warnings.len() > 8 {
                break;
            }
        }
        let of_servers =
            plan.models.iter().map(|model| (&model.name, model.server.and_then(|server| server.autoscale)));
        let mut rules = plan.agents.iter().map(|agent| (&agent.name, agent.autoscale)).chain(of_servers);
        if let Some((name, _)) = rules.find(|(_, rule)| rule.is_some_and(|rule| rule.target * 1.1 >= 1.0)) {
            warnings.push(format!(
                "`{name}` never scales up, since full use is within a tenth of its `target`. Use 90% or less."
            ));
        }
        let holds_slots = |&agent: &AgentId| plan.agent(agent).slots.is_some() && plan.agent(agent).hold_slot;
        // A cycle needs an edge that leads back, which spares most agents the search.
        let has_back_edge = plan.agent_ids().any(|from| self.edges[from as usize].iter().any(|edge| edge.to <= from));
        let on_cycle = |&agent: &AgentId| {
            has_back_edge && self.edges[agent as usize].iter().any(|edge| self.reachable(edge.to).contains(&agent))
        };
        if let Some(agent) = plan.agent_ids().filter(holds_slots).take(1000).find(on_cycle) {
            warnings.push(format!("{} is on a cycle and holds its slot while it waits, which can deadlock. Set `hold_slot = false` or a `timeout`.", name(agent)));
        }
        let rate =
            plan.load.as_ref().filter(|load| !matches!(load.shape, Shape::Users(_))).and_then(super::Load::peak_rate);
        if let Some(((agent, capacity), rate)) =
            self.bottleneck().zip(rate).filter(|((_, capacity), rate)| rate >= capacity)
        {
            let (share, capacity) = (percent(rate / capacity), number(capacity));
            warnings.push(format!(
                "{} is overloaded: the load needs {share} of its {}, which serve about {capacity}/s.",
                name(agent),
                if plan.uses_cores(agent) { "replicas" } else { "slots" }
            ));
        }
        if let Some(((limit, most), rate)) =
            self.tightest_limit.as_ref().zip(rate).filter(|((_, most), rate)| rate > most)
        {
            warnings.push(format!(
                "The load of {}/s is above {limit}, which can allow at most {}/s.",
                number(rate),
                number(*most)
            ));
        }
        warnings
    }

    /// An agent and all below it, nearest first.
    pub fn reachable(&self, start: AgentId) -> indexmap::IndexSet<AgentId> {
        let mut found = indexmap::IndexSet::from([start]);
        let mut next = 0;
        while let Some(&agent) = found.get_index(next) {
            found.extend(self.edges[agent as usize].iter().map(|edge| edge.to));
            next += 1;
        }
        found
    }
}

fn delegate_at(plan: &Plan, pc: Pc) -> Option<&Delegate> {
    if let Action::Delegate(step) = &plan.op(pc).action { Some(step) } else { None }
}

/// The steps of the block that starts here.
fn block(plan: &Plan, start: Pc) -> impl Iterator<Item = Pc> {
    let pcs = std::iter::successors(Some(start), |&pc| Some(plan.op(pc).next));
    pcs.take_while(|&pc| !matches!(plan.op(pc).action, Action::End | Action::Jump | Action::Again(_)))
}

/// Visits every step that does something, with how often a task takes it on average.
/// Returns the share of tasks that get through the block.
fn visit(plan: &Plan, start: Pc, mean: f64, each: &mut dyn FnMut(Pc, f64)) -> f64 {
    let mut through = 1.0;
    for pc in block(plan, start) {
        let op = plan.op(pc);
        let mean = mean * through * op.chance;
        let survives = match &op.action {
            Action::Choose(branches) => {
                branches.shares().map(|(share, &start)| share * visit(plan, start, mean * share, each)).sum()
            }
            Action::Repeat(rounds) => visit(plan, pc + 1, times(mean, rounds.mean()), each).powf(rounds.mean()),
            Action::Fail(Failure::Failed | Failure::Rejected | Failure::Hang | Failure::Break(_)) => 0.0,
            _ => {
                each(pc, mean);
                1.0
            }
        };
        through *= 1.0 - op.chance * (1.0 - survives);
    }
    through
}

fn edges_of(plan: &Plan, agent: AgentId, shares: &RuleShares) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (program, share) in shares.programs(plan, agent) {
        visit(plan, program.start, share, &mut |pc, mean| {
            let Some(step) = delegate_at(plan, pc) else { return };
            let calls = times(mean, step.fanout.mean());
            let targets = step.targets.iter().filter_map(|&target| plan.agent(agent).resolve(target));
            edges.extend(targets.map(|to| Edge { to, calls, pc }));
            edges.extend(plan.call(step.call).fallback.map(|to| Edge { to, calls: 0.0, pc }));
        });
    }
    edges
}

impl Plan {
    /// Whom an agent may call. Its rules' calls are taken never to happen.
    pub fn edges(&self, agent: AgentId) -> Vec<Edge> {
        edges_of(self, agent, &RuleShares::default())
    }

    /// The steps that take time or spend tokens, among an agent's own and its rules'.
    pub fn work_of(&self, agent: AgentId) -> Vec<&Work> {
        let mut found = Vec::new();
        for (program, _) in RuleShares::default().programs(self, agent) {
            visit(self, program.start, 1.0, &mut |pc, _| {
                if let Action::Work(work) = &self.op(pc).action {
                    found.push(work);
                }
            });
        }
        found
    }
}

/// Unlike the sum over edges, this takes only the worst branch of each `choose`.
fn worst_tasks(plan: &Plan, agent: AgentId, start: Pc, below: &[(f64, Times)]) -> f64 {
    let of_step = |pc: Pc| match &plan.op(pc).action {
        Action::Choose(branches) => {
            branches.items().iter().map(|&start| worst_tasks(plan, agent, start, below)).fold(0.0, f64::max)
        }
        Action::Repeat(rounds) => times(rounds.max(), worst_tasks(plan, agent, pc + 1, below)),
        Action::Delegate(step) => {
            let targets = step.targets.iter().filter_map(|&target| plan.agent(agent).resolve(target));
            times(step.fanout.max(), targets.map(|to| worst_of_call(plan.call(step.call), to, below)).sum())
        }
        _ => 0.0,
    };
    block(plan, start).filter(|&pc| plan.op(pc).chance > 0.0).map(of_step).fold(0.0, |sum, tasks| sum + tasks)
}

fn work_time(plan: &Plan, work: &Work) -> f64 {
    let Some(model) = work.model.as_ref().map(|used| &plan.models[used.model as usize]) else {
        return work.time.mean();
    };
    let [input, output] = mean_tokens(plan, work);
    if let Some((server, used)) = model.server.zip(work.model.as_ref()) {
        return times(input * (1.0 - used.cached), server.per_prompt_token as f64)
            + times(output, server.token_time(1.0));
    }
    work.time.mean() + model.first_token.mean() + times(output, model.token_time)
}

fn tightest_limit(plan: &Plan, loads: &[AgentLoad], demands: &[ModelDemand]) -> Option<(String, f64)> {
    let of_models = plan.models.iter().zip(demands).flat_map(|(model, &ModelDemand { requests, tokens, .. })| {
        [(model.requests, requests), (model.tokens, tokens)]
            .map(|(limit, demand)| ("limits of the model", &model.name, limit, demand))
    });
    let of_agents =
        plan.agents.iter().zip(loads).map(|(agent, load)| ("rate limit of", &agent.name, agent.rate_limit, load.tasks));
    let rates = of_models
        .chain(of_agents)
        .filter_map(|(kind, name, limit, demand)| Some((kind, name, limit.filter(|_| demand > 0.0)?.per_s / demand)));
    let of_servers = plan.models.iter().zip(demands).filter_map(|(model, demand)| {
        let server = model.server.filter(|_| demand.server_time > 0.0)?;
        Some(("server of the model", &model.name, f64::from(server.replicas) * SECOND as f64 / demand.server_time))
    });
    rates
        .chain(of_servers)
        .min_by(|a, b| a.2.total_cmp(&b.2))
        .map(|(kind, name, rate)| (format!("the {kind} {name}"), rate))
}

fn mean_times(plan: &Plan, agent: AgentId, start: Pc, below: &[(f64, Times)]) -> Times {
    let spec = plan.agent(agent);
    let (mut own, mut waiting, mut cpu) = (0.0, 0.0, 0.0);
    visit(plan, start, 1.0, &mut |pc, often| match &plan.op(pc).action {
        Action::Work(work) => own += times(often, work_time(plan, work)),
        Action::Cpu(time) => cpu += times(often, time.mean()),
        Action::Emit(emit) => own += times(often, times(emit.chunks.mean(), emit.every.mean())),
        Action::Delegate(step) => {
            let targets = step.targets.iter().filter_map(|&target| spec.resolve(target));
            let trips = targets.map(|to| below[to as usize].1.total + 2.0 * plan.agent(to).network.mean());
            let trip = trips.reduce(if step.quorum == Some(1) { f64::min } else { f64::max }).unwrap_or(0.0);
            waiting +=
                times(often, trip.min(plan.call(step.call).timeout.map_or(f64::INFINITY, |timeout| timeout as f64)));
        }
        _ => {}
    });
    own += cpu / spec.cores.min(1.0);
    Times { total: own + waiting, held: if spec.hold_slot { own + waiting } else { own }, cpu }
}
