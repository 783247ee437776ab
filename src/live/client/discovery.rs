//! Reads the card of every agent with a `url`, and waits for those that hopmeter has started.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::RealAgent;
use crate::{
    base::{text::duration, units::nanos},
    http::shown,
    live::{
        launch::{Launcher, START_TIMEOUT, is_listening},
        shared::Shared,
    },
    scenario::{AgentId, Call, Plan},
};

/// A server may open its port some time before it answers.
const READY_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn discover_all(shared: &Shared, launcher: Option<&Launcher>) -> anyhow::Result<()> {
    let plan = &shared.plan;
    let budget = plan.load.as_ref().filter(|_| shared.has_load).and_then(|load| load.budget.picos);
    let discover = async |id: AgentId| {
        let agent = plan.agent(id);
        let Some(remote) = &agent.remote else { return Ok(()) };
        // An agent that can reach this process may send its model calls or its spans, which have list prices.
        if budget.is_some() && agent.price.is_none() && !shared.server.is_known {
            bail!(
                "The budget can't be measured: `{}` has no price. Give it one (--price-input and --price-output, or `price`), or set the budget in tokens",
                agent.name
            );
        }
        let calls = calls_to(plan, id, shared.has_load);
        let read_card = async || RealAgent::discover(&agent.name, remote, &calls).await;
        let found = match launcher.filter(|_| agent.command.is_some()) {
            Some(launcher) => once_started(plan, launcher, &remote.url, read_card).await,
            None if agent.command.is_some() => read_card().await.context("it has a `command`, which only --start runs"),
            None => read_card().await,
        };
        let found = found.with_context(|| format!("the agent `{}` can't be called", agent.name))?;
        shared.real[id as usize].get_or_init(|| Box::new(found));
        Ok(())
    };
    futures_util::future::try_join_all(plan.agent_ids().map(discover)).await.map(drop)
}

async fn once_started(
    plan: &Plan,
    launcher: &Launcher,
    url: &url::Url,
    read_card: impl AsyncFn() -> anyhow::Result<RealAgent>,
) -> anyhow::Result<RealAgent> {
    let (started, mut listening_since) = (Instant::now(), None);
    loop {
        if let Some((agent, how)) = launcher.death() {
            bail!("the command of `{}` ended before it was ready ({how})", plan.agent(agent).name);
        }
        if listening_since.is_some() || is_listening(url) {
            let since = *listening_since.get_or_insert_with(Instant::now);
            match read_card().await {
                Err(_) if since.elapsed() < READY_TIMEOUT => {}
                read => return read,
            }
        } else if started.elapsed() > START_TIMEOUT {
            bail!(
                "nothing listens at {} after {}. Check the port that its command uses",
                shown(url),
                duration(nanos(START_TIMEOUT))
            );
        }
        tokio::time::sleep(Duration::from_millis(if listening_since.is_some() { 250 } else { 50 })).await;
    }
}

/// The calls that this process makes to an agent. A real agent's own steps are only a stand-in, and make none.
fn calls_to(plan: &Plan, target: AgentId, has_load: bool) -> Vec<&Call> {
    let from_load = plan
        .load
        .iter()
        .filter(|load| {
            has_load && (load.targets.items().contains(&target) || plan.call(load.call).fallback == Some(target))
        })
        .map(|load| load.call);
    let calls = plan.mock_ids().flat_map(|from| plan.calls_from(from));
    let from_mocks = calls.filter(|(_, to)| *to == target).map(|(call, _)| call);
    from_load.chain(from_mocks).map(|call| plan.call(call)).collect()
}
