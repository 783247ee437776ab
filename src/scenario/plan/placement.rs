//! What keeps its meaning when a plan is spread over processes. What wouldn't is refused, with the cause.

use std::collections::BTreeMap;

use super::{Action, AgentId, Balance, Call, CallId, Pc, Plan, Via};
use crate::base::{diagnostic::Diagnostic, shard::Shard, text::suggest};

impl Plan {
    pub fn mock_ids(&self) -> impl Iterator<Item = AgentId> {
        self.agent_ids().filter(|&agent| self.agent(agent).remote.is_none())
    }

    /// The mocks with these names, in the plan's order; all of them for no names. A layered agent's name means every layer.
    pub fn mocks_named(&self, names: &[String]) -> Result<Vec<AgentId>, Diagnostic> {
        let is_named = |id: AgentId, name: &str| {
            let agent = self.agent(id);
            let is_layered = agent.layer > 1 || agent.next_layer.is_some();
            agent.name == name || is_layered && agent.name.rsplit_once('-').is_some_and(|(stem, _)| stem == name)
        };
        if let Some(name) = names.iter().find(|name| !self.mock_ids().any(|id| is_named(id, name))) {
            let mocks: Vec<_> = self.mock_ids().map(|id| self.agent(id).name.as_str()).collect();
            let hint = if self.agent_ids().any(|id| is_named(id, name)) {
                "an agent with a `url` is in no part: whoever calls it does so directly".to_owned()
            } else {
                suggest(name, mocks.iter().copied())
            };
            return Err(Diagnostic::new(format!("there is no mock agent `{name}`"), hint));
        }
        Ok(self.mock_ids().filter(|&id| names.is_empty() || names.iter().any(|name| is_named(id, name))).collect())
    }

    /// Whom an agent calls, and by which rules.
    pub fn calls_from(&self, agent: AgentId) -> impl Iterator<Item = (CallId, AgentId)> {
        self.edges(agent).into_iter().filter_map(|edge| match &self.op(edge.pc).action {
            Action::Delegate(step) => Some((step.call, edge.to)),
            _ => None,
        })
    }

    /// Those of an agent's steps and its rules', fallbacks included.
    pub(super) fn actions_of(&self, agent: AgentId) -> impl Iterator<Item = &Action> {
        let agent = self.agent(agent);
        let programs = std::iter::once(agent.program).chain(agent.rules.iter().map(|rule| rule.program));
        let actions = |start: Pc| self.ops[start as usize..].iter().map(|op| &op.action);
        programs.flat_map(move |program| actions(program.start).take_while(|action| !matches!(action, Action::End)))
    }

    /// The models with limits or a server that an agent uses.
    fn limited_models(&self, agent: AgentId) -> Vec<&str> {
        let used = self.actions_of(agent).filter_map(|action| match action {
            Action::Work(work) => Some(&self.models[work.model.as_ref()?.model as usize]),
            _ => None,
        });
        let limited = used.filter(|model| model.requests.or(model.tokens).is_some() || model.server.is_some());
        limited.map(|model| model.name.as_str()).collect()
    }

    /// What a mock keeps from one request to the next, if anything. A copy in each shard would multiply it.
    fn shared_state(&self, id: AgentId) -> Option<String> {
        let agent = self.agent(id);
        let is_balanced_by_draw = matches!(agent.balance, Balance::Random | Balance::Sticky);
        let own = [
            (agent.slots.is_some(), "`slots`"),
            (agent.rate_limit.is_some(), "`rate_limit`"),
            (agent.autoscale.is_some(), "`autoscale`"),
            (self.uses_cores(id), "`cores`"),
            (agent.cold_start.is_some(), "`cold_start`"),
            (
                !is_balanced_by_draw && agent.faults.0.iter().any(|fault| fault.replicas < agent.replicas),
                "balancing over its faulty replicas",
            ),
        ];
        let own = own.into_iter().find_map(|(has, what)| has.then_some(what));
        let of_calls = || self.calls_from(id).find_map(|(call, _)| memory_of(self.call(call)));
        let of_models = || self.limited_models(id).first().map(|model| format!("limits on the model `{model}`"));
        own.or_else(of_calls).map(str::to_owned).or_else(of_models)
    }

    /// Checks that the load can be split. Without a fleet, every shard hosts a copy of every mock.
    pub fn check_shard(&self, shard: Shard, has_fleet: bool) -> Result<(), Diagnostic> {
        let Some(load) = self.load.as_ref().filter(|_| !shard.is_only()) else { return Ok(()) };
        let count = shard.count();
        if let Some(memory) = memory_of(self.call(load.call)) {
            return Err(Diagnostic::new(
                format!("each of the {count} shards would have its own copy of the load's {memory}"),
                "remove it, or put it on a mock that the load calls",
            ));
        }
        if let Some(limit) = load.max_in_flight.filter(|&limit| limit < count.into()) {
            return Err(Diagnostic::new(
                format!("a `max_in_flight` of {limit} can't be split between {count} shards"),
                "raise it, or use fewer shards",
            ));
        }
        if let Some(model) = self.models.iter().find(|model| model.budget.picos.or(model.budget.tokens).is_some()) {
            return Err(Diagnostic::new(
                format!("each of the {count} shards could spend the whole `budget` of the model `{}`", model.name),
                "give it to [load], which shards share, or to one `hopmeter serve` that the agents call",
            ));
        }
        let copied = self.mock_ids().filter(|_| !has_fleet).find_map(|id| Some((id, self.shared_state(id)?)));
        copied.map_or(Ok(()), |(id, state)| {
            Err(Diagnostic::new(
                format!(
                    "each of the {count} shards would host `{}`, which multiplies its {state}",
                    self.agent(id).name
                ),
                "host the mocks once with `hopmeter serve FILE --part --port N`, and give each shard --fleet URL",
            ))
        })
    }

    /// Checks that the load can call mocks in other processes.
    pub fn check_load_of_fleet(&self) -> Result<(), Diagnostic> {
        let Some(load) = &self.load else { return Ok(()) };
        let mut targets = load.targets.items().iter().copied().chain(self.call(load.call).fallback);
        targets.try_for_each(|target| self.check_crossing("the load", load.call, target))
    }

    /// Checks that these mocks, which are sorted, can be hosted apart from the others.
    pub fn check_part(&self, hosted: &[AgentId]) -> Result<(), Diagnostic> {
        let is_here = |agent: AgentId| hosted.binary_search(&agent).is_ok();
        let mut users = BTreeMap::new();
        for agent in self.mock_ids() {
            let name = &self.agent(agent).name;
            let mut shared: Vec<_> = self
                .limited_models(agent)
                .iter()
                .map(|model| (None, format!("the limits of the model `{model}`")))
                .collect();
            for (call, target) in self.calls_from(agent) {
                if is_here(agent) != is_here(target) {
                    self.check_crossing(&format!("`{name}`"), call, target)?;
                }
                // The layers of one agent make the same calls.
                shared.extend(memory_of(self.call(call)).map(|memory| (Some((call, target)), format!("a {memory}"))));
            }
            for thing in shared {
                let first = *users.entry(thing.clone()).or_insert(agent);
                if is_here(first) != is_here(agent) {
                    return Err(Diagnostic::new(
                        format!(
                            "`{}` and `{name}` share {}, which two parts would double",
                            self.agent(first).name,
                            thing.1
                        ),
                        "put them in one part",
                    ));
                }
            }
        }
        Ok(())
    }

    fn check_crossing(&self, caller: &str, call: CallId, target: AgentId) -> Result<(), Diagnostic> {
        let agent = self.agent(target);
        let (how, hint) = match agent.remote {
            None if self.call(call).via == Via::Push => ("by push", r#"use via = "stream" or "poll""#),
            None if agent.serving.tls => ("over TLS", "remove its `tls`"),
            _ => return Ok(()),
        };
        Err(Diagnostic::new(
            format!("{caller} calls `{}` {how}, which works only within one process", agent.name),
            format!("keep the two in one process, or {hint}"),
        ))
    }
}

/// What a caller remembers between its calls.
fn memory_of(call: &Call) -> Option<&'static str> {
    call.breaker.map(|_| "`breaker`").or(call.retry_budget.map(|_| "`retry_budget`"))
}
