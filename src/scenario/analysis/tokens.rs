//! The tokens that a request uses on average, with context that is read again, forwarded and kept between turns.

use super::{RuleShares, block, times};
use crate::{
    base::{limits, random::Key},
    import::TraceRow,
    scenario::{Action, AgentId, Dist, ModelId, Pc, Plan, Tokens, Work},
};

/// For one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct MeanBill {
    /// Caches aside, so it errs on the dear side.
    pub picos: f64,
    pub tokens: f64,
}

#[derive(Default)]
pub struct Demand {
    pub bill: MeanBill,
    pub models: Vec<ModelDemand>,
}

/// For one request.
#[derive(Clone, Copy, Default)]
pub struct ModelDemand {
    pub requests: f64,
    pub tokens: f64,
    /// Of a replica whose batch is full.
    pub server_time: f64,
}

/// In and out, less any context.
pub fn mean_tokens(plan: &Plan, work: &Work) -> [f64; 2] {
    [mean(plan, &work.tokens_in, |row| row.tokens_in), mean(plan, &work.tokens_out, |row| row.tokens_out)]
}

fn mean(plan: &Plan, tokens: &Tokens, column: fn(TraceRow) -> u32) -> f64 {
    const ROWS: u64 = 1000;
    match (tokens, &plan.load) {
        (Tokens::Drawn(count), _) => count.mean(),
        (Tokens::Traced, Some(load)) => {
            let rows = load.trace().iter().step_by(load.trace().len().div_ceil(ROWS as usize).max(1));
            rows.clone().map(|&row| f64::from(column(row))).sum::<f64>() / rows.len().max(1) as f64
        }
        (Tokens::Traced, None) => 0.0,
    }
}

fn has_cache(plan: &Plan, model: ModelId) -> bool {
    plan.model(model).price.is_some_and(|price| price.cached.is_some())
}

/// How many rounds have gone before one of a loop's, on average. A long loop has more of them, and so counts for more.
fn mean_earlier_rounds(rounds: &Dist) -> f64 {
    let draws = if let Dist::Constant(_) = rounds { 1 } else { 2000 };
    let counts = || (0..draws).map(|draw| rounds.count(Key(0).at(draw), limits::COUNT) as f64);
    counts().map(|count| count * (count - 1.0) / 2.0).sum::<f64>() / counts().sum::<f64>().max(1.0)
}

/// The tasks that reach an agent at one depth, and the sum of the contexts that they start with.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    tasks: f64,
    context: f64,
}

/// How a task stands after some steps.
#[derive(Clone, Copy)]
struct Progress {
    /// The share of tasks that get this far.
    through: f64,
    context: f64,
    /// The output of its last model step.
    answer: f64,
    /// The part of the context that no model has read yet.
    unread: f64,
}

struct Walk<'a> {
    plan: &'a Plan,
    demand: Demand,
    deeper: Vec<Arrivals>,
    /// By agent: what a caller gets back.
    answers: Vec<f64>,
}

impl Walk<'_> {
    /// With `often` at zero it counts nothing, and only finds how the context grows.
    fn steps(&mut self, agent: AgentId, start: Pc, often: f64, context: f64) -> Progress {
        let plan = self.plan;
        let mut now = Progress { through: 1.0, context, answer: 0.0, unread: 0.0 };
        for pc in block(plan, start) {
            let op = plan.op(pc);
            let often = times(often, now.through * op.chance);
            let mut taken = Progress { through: 1.0, ..now };
            match &op.action {
                Action::Work(work) => taken = self.work(agent, work, often, taken),
                Action::Delegate(step) => {
                    let forward = plan.call(step.call).forward;
                    for to in step.targets.iter().filter_map(|&target| plan.agent(agent).resolve(target)) {
                        let calls = times(often, step.fanout.mean());
                        self.deeper[to as usize].tasks += calls;
                        self.deeper[to as usize].context += times(calls, forward * now.context);
                        let answers = step
                            .quorum
                            .map_or(step.fanout.mean(), |quorum| f64::from(quorum) / step.targets.len() as f64);
                        let returns = plan.call(step.call).returns.as_ref();
                        let returned = times(answers, returns.map_or(self.answers[to as usize], Dist::mean));
                        (taken.context, taken.unread) = (taken.context + returned, taken.unread + returned);
                    }
                }
                Action::Choose(branches) => {
                    taken = Progress { through: 0.0, context: 0.0, answer: 0.0, unread: 0.0 };
                    for (share, &branch) in branches.shares() {
                        let end = self.steps(agent, branch, often * share, now.context);
                        taken.through += share * end.through;
                        taken.context += times(share, end.context);
                        taken.answer += times(share, if end.answer > 0.0 { end.answer } else { now.answer });
                    }
                }
                Action::Repeat(rounds) => {
                    let one = self.steps(agent, pc + 1, 0.0, 0.0);
                    if often > 0.0 {
                        let mean_context = now.context + times(one.context, mean_earlier_rounds(rounds));
                        self.steps(agent, pc + 1, times(often, rounds.mean()), mean_context);
                    }
                    // Each round but the first reads what the round before it left.
                    if often > 0.0 {
                        self.read_between_rounds(pc + 1, times(often, one.unread * (rounds.mean() - 1.0).max(0.0)));
                    }
                    taken.unread = one.unread;
                    taken.through = one.through.powf(rounds.mean());
                    taken.context += times(one.context, rounds.mean());
                    taken.answer = if one.answer > 0.0 { one.answer } else { now.answer };
                }
                Action::Fail(_) => taken.through = 0.0,
                _ => {}
            }
            now.through *= 1.0 - op.chance * (1.0 - taken.through);
            now.context = times(1.0 - op.chance, now.context) + times(op.chance, taken.context);
            now.unread = times(1.0 - op.chance, now.unread) + times(op.chance, taken.unread);
            now.answer = times(1.0 - op.chance, now.answer) + times(op.chance, taken.answer);
        }
        now
    }

    fn read_between_rounds(&mut self, start: Pc, tokens: f64) {
        let plan = self.plan;
        let first = block(plan, start).find_map(|pc| match &plan.op(pc).action {
            Action::Work(work) => work.model.as_ref().filter(|used| used.context),
            _ => None,
        });
        let Some(model) = first.map(|used| used.model) else { return };
        if let Some(server) = plan.model(model).server.filter(|_| has_cache(plan, model)) {
            self.demand.models[model as usize].server_time += tokens * server.per_prompt_token as f64;
        }
    }

    fn work(&mut self, agent: AgentId, work: &Work, often: f64, mut progress: Progress) -> Progress {
        let [mut input, output] = mean_tokens(self.plan, work);
        let model_price = work.model.as_ref().and_then(|used| self.plan.models[used.model as usize].price);
        if let Some(used) = &work.model {
            let mut uncached = input * (1.0 - used.cached);
            if used.context {
                uncached += if has_cache(self.plan, used.model) { progress.unread } else { progress.context };
                input += progress.context;
                (progress.context, progress.unread) = (input + output, output);
            }
            progress.answer = output;
            let demand = &mut self.demand.models[used.model as usize];
            demand.requests += often;
            demand.tokens += times(often, input + output);
            if let Some(server) = self.plan.model(used.model).server {
                let each = server.token_time(server.batch.into()) / f64::from(server.batch);
                demand.server_time += times(often, times(uncached, server.per_prompt_token as f64) + output * each);
            }
        }
        if let Some(tool) = &work.tool {
            let returned = mean(self.plan, &tool.returns, |row| row.tokens_out);
            (progress.context, progress.unread) = (progress.context + returned, progress.unread + returned);
        }
        let price = model_price.or(self.plan.agent(agent).price).unwrap_or_default();
        let flat = model_price.map_or(0, |price| price.task) + work.tool.as_ref().map_or(0, |tool| tool.price);
        let picos = flat as f64 + times(input, price.input as f64) + times(output, price.output as f64);
        self.demand.bill.picos += times(often, picos);
        self.demand.bill.tokens += times(often, input + output);
        progress
    }

    /// The mean over an agent's own steps and its rules'.
    fn task(&mut self, agent: AgentId, shares: &RuleShares, often: f64, context: f64) -> Progress {
        let mut mean = Progress { through: 1.0, context: 0.0, answer: 0.0, unread: 0.0 };
        for (program, share) in shares.programs(self.plan, agent) {
            let end = self.steps(agent, program.start, times(often, share), context);
            mean.context += times(share, end.context);
            mean.answer += times(share, end.answer);
        }
        self.demand.bill.picos += times(often, self.plan.agent(agent).price.map_or(0.0, |price| price.task as f64));
        mean
    }
}

/// `entries` are the load's targets, with their shares.
pub fn demand(plan: &Plan, shares: &RuleShares, entries: &[(f64, AgentId)]) -> Demand {
    let nobody = vec![Arrivals::default(); plan.agents.len()];
    let demand = Demand { models: vec![ModelDemand::default(); plan.models.len()], ..Demand::default() };
    let mut walk = Walk { plan, demand, deeper: nobody.clone(), answers: vec![0.0; plan.agents.len()] };
    for agent in plan.agent_ids() {
        walk.answers[agent as usize] = walk.task(agent, shares, 0.0, 0.0).answer;
    }
    let earlier_turns = plan.load.as_ref().map_or(0.0, |load| load.turns.mean_earlier());
    for &(share, agent) in entries {
        let of_one_turn = walk.task(agent, shares, 0.0, 0.0).context;
        walk.deeper[agent as usize].tasks += share;
        walk.deeper[agent as usize].context += times(share * earlier_turns, of_one_turn);
    }
    for _ in 0..plan.max_hops {
        let level = std::mem::replace(&mut walk.deeper, nobody.clone());
        if level.iter().all(|arrivals| arrivals.tasks == 0.0) {
            break;
        }
        for (agent, Arrivals { tasks, context }) in plan.agent_ids().zip(level) {
            if tasks > 0.0 {
                walk.task(agent, shares, tasks, context / tasks);
            }
        }
    }
    walk.demand
}
