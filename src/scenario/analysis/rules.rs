//! How often each of an agent's rules applies, from the messages that the scenario itself sends it.

use rustc_hash::FxHashMap;

use super::{Edge, delegate_at};
use crate::{
    base::random::Key,
    scenario::{AgentId, CallId, Content, Plan, Program},
};

/// Of a call's texts, this many are tried.
const MOST_TEXTS: usize = 1000;

/// By agent that has rules: the tasks that take its own steps, and then those that take each rule's.
#[derive(Default)]
pub struct RuleShares(FxHashMap<AgentId, Vec<f64>>);

impl RuleShares {
    /// Each program with its share of the agent's tasks. One that no known message reaches has none.
    pub fn programs<'a>(&'a self, plan: &'a Plan, agent: AgentId) -> impl Iterator<Item = (Program, f64)> + 'a {
        let spec = plan.agent(agent);
        let tasks = self.0.get(&agent).map_or(&[1.0][..], Vec::as_slice);
        let all: f64 = tasks.iter().sum();
        let programs = std::iter::once(spec.program).chain(spec.rules.iter().map(|rule| rule.program));
        programs.enumerate().map(move |(place, program)| (program, tasks.get(place).map_or(0.0, |tasks| tasks / all)))
    }

    /// `tasks` and `edges` are by agent, and may themselves rest on earlier shares.
    pub fn new(plan: &Plan, entries: &[(f64, AgentId)], tasks: &[f64], edges: &[Vec<Edge>]) -> Self {
        let mut shares = Self::default();
        if let Some(load) = &plan.load {
            for &(share, agent) in entries {
                shares.add(plan, load.call, agent, share);
            }
        }
        for (&tasks, edges) in tasks.iter().zip(edges) {
            for edge in edges {
                if let Some(step) = delegate_at(plan, edge.pc) {
                    shares.add(plan, step.call, edge.to, tasks * edge.calls);
                }
            }
        }
        shares
    }

    fn add(&mut self, plan: &Plan, call: CallId, to: AgentId, calls: f64) {
        let agent = plan.agent(to);
        if agent.rules.is_empty() || !calls.is_normal() {
            return;
        }
        let texts = if let Content::Texts(texts) = &plan.call(call).content { texts.len() } else { 1 };
        let requests = (0..texts).step_by(texts.div_ceil(MOST_TEXTS));
        let each = calls / requests.len() as f64;
        let tasks = self.0.entry(to).or_insert_with(|| vec![0.0; agent.rules.len() + 1]);
        for request in requests {
            let program = agent.rule_for(&plan.message_text(call, request as u64, Key(0), 0), "", false);
            let rule = agent.rules.iter().position(|rule| Some(rule.program) == program);
            tasks[rule.map_or(0, |rule| rule + 1)] += each;
        }
    }
}
