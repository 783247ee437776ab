//! A client for single calls to a real agent, outside any run.

use std::sync::Arc;

use anyhow::Context;

use super::{
    real::RealAgent,
    transport::{Failure, Transport},
};
use crate::{
    a2a::{AgentCard, CardRequest, Event, EventReader, Fault, Reply, Request, encode_request},
    http::{self, Incoming, shown},
    scenario::{Plan, WireChoice},
};

/// Makes any of the protocol's operations on the agent that a plan's load targets. Each call blocks.
pub struct Probe {
    agent: RealAgent,
    wire: WireChoice,
}

/// What a run would make of an agent. All of its text comes from the agent.
pub struct Inspection {
    pub card_url: String,
    pub card: AgentCard,
    /// The interface that would be used, and what was decided about it.
    pub notices: Vec<String>,
    pub signature_checked: bool,
    pub diagnostics: Vec<String>,
}

impl Probe {
    /// Reads the agent's card, and gets any token.
    pub fn connect(plan: &Plan) -> anyhow::Result<Self> {
        let load = plan.load.as_ref().context("the scenario has no [load]")?;
        let (target, call) = (plan.agent(load.targets.items()[0]), plan.call(load.call));
        let remote = target.remote.as_ref().context("the load's target has no `url`")?;
        let agent = http::block_on(async || RealAgent::discover(&target.name, remote, &[call]).await)??;
        Ok(Self { agent, wire: call.wire })
    }

    /// Makes a call that isn't a stream.
    pub fn call(&self, request: Request) -> Result<Reply, Fault> {
        let operation = request.operation();
        self.exchange(request, async |mut incoming, dialect| incoming.reply(dialect, operation).await)
    }

    /// Makes a streaming call, and hands over events until the stream ends or `each` returns false.
    pub fn stream(&self, request: Request, mut each: impl FnMut(Event) -> bool + Send) -> Result<(), Fault> {
        let operation = request.operation();
        self.exchange(request, async move |mut incoming, dialect| {
            let Some(mut reader) = EventReader::for_reply(dialect, operation, &incoming.head) else {
                return incoming.reply(dialect, operation).await.map(|reply| _ = reply.into_event().map(each));
            };
            while incoming.next_events(&mut reader, &mut each).await? {}
            Ok(())
        })
    }

    fn exchange<T: Send>(
        &self,
        mut request: Request,
        read: impl AsyncFnOnce(Incoming, crate::a2a::Dialect) -> Result<T, Failure> + Send,
    ) -> Result<T, Fault> {
        const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);
        let endpoint: &Arc<_> = &self.agent.endpoints[&self.wire];
        request.tenant_mut().clone_from(&endpoint.tenant);
        let mut outgoing = encode_request(endpoint.dialect, &request);
        self.agent.credentials.add_to(&mut outgoing.headers);
        let exchange = async || {
            let transport = Transport::to(endpoint, None);
            read(
                Incoming::receive(transport.pool.lease().await?, transport.address(outgoing)?).await?,
                endpoint.dialect,
            )
            .await
        };
        let result = http::block_on(async || tokio::time::timeout(TIMEOUT, exchange()).await)
            .map_err(|error| Fault::new("no runtime", error))?;
        let scrubbed =
            |failure: Failure| Fault { detail: self.agent.credentials.scrub(&failure.fault.detail), ..failure.fault };
        result.map_err(|_| Fault::new("no reply", ""))?.map_err(scrubbed)
    }

    /// Sends no message: it costs nothing.
    pub fn inspect(&self) -> Inspection {
        let agent = &self.agent;
        let (mut card, mut diagnostics) = (agent.card.card.clone(), agent.card.diagnostics());
        let remote = &agent.remote;
        let auth = &remote.auth;
        let has_credentials = auth.api_key.is_some()
            || auth.bearer.is_some()
            || auth.oauth.is_some()
            || auth.identity.is_some()
            || !remote.headers.is_empty();
        let mut notices = agent.notices.clone();
        if !card.security_requirements.is_empty() && !has_credentials {
            notices.push("The card asks for credentials, and none were given.".to_owned());
        } else if card.capabilities.extended_agent_card == Some(true) {
            match self.call(Request::ExtendedCard(CardRequest::default())) {
                Ok(Reply::Card(extended)) => card = *extended,
                Ok(_) => {}
                Err(fault) => diagnostics.push(format!("The extended card is offered but can't be read: {fault}")),
            }
        }
        Inspection {
            card_url: shown(&agent.card.url),
            card,
            notices,
            signature_checked: !remote.card_keys.is_empty(),
            diagnostics,
        }
    }
}
