//! Finds which part hosts which mock, and keeps the connections to them.

use std::{cell::RefCell, rc::Rc, time::Duration};

use hyper::header::HeaderValue;
use rustc_hash::FxHashMap;
use url::Url;

use super::control::{ControlMessage, ControlResponse, PeerClient};
use crate::{
    base::{diagnostic::Diagnostic, shard::Shard},
    http::{Pool, Route},
    live::shared::Shared,
    result::PartLabel,
    scenario::AgentId,
};

const RETRY: Duration = Duration::from_millis(100);

pub struct Directory {
    pub parts: Vec<Node>,
    /// By agent.
    hosts: Vec<Option<usize>>,
}

pub struct Node {
    pub label: PartLabel,
    pub peer: PeerClient,
    pub pass: HeaderValue,
    /// Over HTTP/1.1 and HTTP/2.
    routes: [Route; 2],
}

impl Directory {
    #[inline]
    pub fn host_of(&self, agent: AgentId) -> Option<&Node> {
        self.hosts[agent as usize].map(|node| &self.parts[node])
    }

    pub fn labels(&self) -> Vec<PartLabel> {
        self.parts.iter().map(|node| node.label.clone()).collect()
    }

    /// Every process may be given the same addresses, so this one may be among them, and one part may have two.
    fn add(
        &mut self,
        shared: &Shared,
        peer: PeerClient,
        ControlResponse { id, agents, .. }: ControlResponse,
    ) -> anyhow::Result<()> {
        if id == shared.propagator.nonce() || self.parts.iter().any(|node| node.label.id == id) {
            return Ok(());
        }
        for agent in agents.iter().filter_map(|name| shared.server.agent_named(name)) {
            let other = self.host_of(agent).map(|node| node.peer.name());
            if let Some(other) = other.or_else(|| shared.cluster.serves(agent).then(|| "this part".to_owned())) {
                let what = format!("both {other} and {} host `{}`", peer.name(), shared.plan.agent(agent).name);
                return Err(Diagnostic::new(what, "put each mock in one part").into());
            }
            self.hosts[agent as usize] = Some(self.parts.len());
        }
        let routes = [peer.fetcher.route(&peer.url, false)?, peer.fetcher.route(&peer.url, true)?];
        self.parts.push(Node { pass: shared.cluster.pass(&id), label: PartLabel { id, agents }, peer, routes });
        Ok(())
    }
}

/// Asks each address what it hosts, for as long as `gives_up` says no. A shard also waits until each is ready.
pub async fn find_others(
    shared: &Shared,
    addresses: &[Url],
    shard: Option<Shard>,
    gives_up: impl Fn() -> bool,
) -> anyhow::Result<()> {
    let mut directory = Directory { parts: Vec::new(), hosts: vec![None; shared.plan.agents.len()] };
    for peer in addresses.iter().map(PeerClient::new) {
        let response = loop {
            let error = match peer.send(&shared.cluster, ControlMessage::Hello(shard)).await {
                Ok(response) if response.is_ready || shard.is_none() => break response,
                Ok(_) => anyhow::anyhow!("{} is still waiting for the other parts", peer.name()),
                Err(error) if error.is::<Diagnostic>() => return Err(error),
                Err(error) => error,
            };
            if gives_up() {
                return Err(error.context("the fleet didn't come up"));
            }
            tokio::time::sleep(RETRY).await;
        };
        directory.add(shared, peer, response)?;
    }
    let needed =
        shared.cluster.node.as_ref().map_or_else(|| shared.plan.mock_ids().collect(), |node| node.callees.clone());
    if let Some(agent) = needed.into_iter().find(|&agent| directory.host_of(agent).is_none()) {
        return Err(unplaced(&shared.plan.agent(agent).name).into());
    }
    let _ = shared.cluster.others.set(directory);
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
pub struct NodePools(RefCell<FxHashMap<(usize, bool), Rc<Pool>>>);

impl NodePools {
    /// `None` if the agent is in this process.
    pub fn of(&self, shared: &Shared, agent: AgentId, http2: bool) -> Option<(Url, Rc<Pool>)> {
        let directory = shared.cluster.others.get()?;
        let index = directory.hosts[agent as usize]?;
        let node = &directory.parts[index];
        let open = || Pool::new(node.routes[usize::from(http2)].clone());
        Some((node.peer.url.clone(), self.0.borrow_mut().entry((index, http2)).or_insert_with(open).clone()))
    }
}
