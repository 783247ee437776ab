//! Finds which part hosts which mock, and keeps the connections to them.

use std::{cell::RefCell, rc::Rc, time::Duration};

use hyper::header::HeaderValue;
use rustc_hash::FxHashMap;
use url::Url;

use super::visit::{Door, News, Standing};
use crate::{
    base::{diagnostic::Diagnostic, shard::Shard},
    http::{Pool, Route},
    live::hub::Hub,
    result::PartLabel,
    scenario::AgentId,
};

const RETRY: Duration = Duration::from_millis(100);

pub struct Directory {
    pub parts: Vec<Part>,
    /// By agent.
    hosts: Vec<Option<usize>>,
}

pub struct Part {
    pub label: PartLabel,
    pub door: Door,
    pub pass: HeaderValue,
    /// Over HTTP/1.1 and HTTP/2.
    routes: [Route; 2],
}

impl Directory {
    #[inline]
    pub fn host_of(&self, agent: AgentId) -> Option<&Part> {
        self.hosts[agent as usize].map(|part| &self.parts[part])
    }

    pub fn labels(&self) -> Vec<PartLabel> {
        self.parts.iter().map(|part| part.label.clone()).collect()
    }

    /// Every process may be given the same addresses, so this one may be among them, and one part may have two.
    fn add(&mut self, hub: &Hub, door: Door, Standing { id, agents, .. }: Standing) -> anyhow::Result<()> {
        if id == hub.stamp.nonce() || self.parts.iter().any(|part| part.label.id == id) {
            return Ok(());
        }
        for agent in agents.iter().filter_map(|name| hub.site.agent_named(name)) {
            let other = self.host_of(agent).map(|part| part.door.name());
            if let Some(other) = other.or_else(|| hub.parts.serves(agent).then(|| "this part".to_owned())) {
                let what = format!("both {other} and {} host `{}`", door.name(), hub.plan.agent(agent).name);
                return Err(Diagnostic::new(what, "put each mock in one part").into());
            }
            self.hosts[agent as usize] = Some(self.parts.len());
        }
        let routes = [door.fetcher.route(&door.url, false)?, door.fetcher.route(&door.url, true)?];
        self.parts.push(Part { pass: hub.parts.pass(&id), label: PartLabel { id, agents }, door, routes });
        Ok(())
    }
}

/// Asks each address what it hosts, for as long as `gives_up` says no. A shard also waits until each is ready.
pub async fn find_others(
    hub: &Hub,
    addresses: &[Url],
    shard: Option<Shard>,
    gives_up: impl Fn() -> bool,
) -> anyhow::Result<()> {
    let mut directory = Directory { parts: Vec::new(), hosts: vec![None; hub.plan.agents.len()] };
    for door in addresses.iter().map(Door::new) {
        let standing = loop {
            let error = match door.tell(&hub.parts, News::Hello(shard)).await {
                Ok(standing) if standing.is_ready || shard.is_none() => break standing,
                Ok(_) => anyhow::anyhow!("{} is still waiting for the other parts", door.name()),
                Err(error) if error.is::<Diagnostic>() => return Err(error),
                Err(error) => error,
            };
            if gives_up() {
                return Err(error.context("the fleet didn't come up"));
            }
            tokio::time::sleep(RETRY).await;
        };
        directory.add(hub, door, standing)?;
    }
    let needed = hub.parts.host.as_ref().map_or_else(|| hub.plan.mock_ids().collect(), |host| host.callees.clone());
    if let Some(agent) = needed.into_iter().find(|&agent| directory.host_of(agent).is_none()) {
        return Err(unplaced(&hub.plan.agent(agent).name).into());
    }
    let _ = hub.parts.others.set(directory);
    Ok(())
}

pub(super) fn unplaced(agent: &str) -> Diagnostic {
    Diagnostic::new(
        format!("no part hosts `{agent}`"),
        "add it to a --part, and give every part's address with --fleet",
    )
}

/// One worker's connections, by part and by whether they use HTTP/2. All mocks of a part share them.
#[derive(Default)]
pub struct PartPools(RefCell<FxHashMap<(usize, bool), Rc<Pool>>>);

impl PartPools {
    /// `None` if the agent is in this process.
    pub fn of(&self, hub: &Hub, agent: AgentId, http2: bool) -> Option<(Url, Rc<Pool>)> {
        let directory = hub.parts.others.get()?;
        let index = directory.hosts[agent as usize]?;
        let part = &directory.parts[index];
        let open = || Pool::new(part.routes[usize::from(http2)].clone());
        Some((part.door.url.clone(), self.0.borrow_mut().entry((index, http2)).or_insert_with(open).clone()))
    }
}
