//! The served port's addresses, certificates and keys.

use std::{net::SocketAddr, sync::Arc, time::SystemTime};

use anyhow::Context;
use rustc_hash::FxHashMap;
use tokio_rustls::rustls::{ClientConfig, ServerConfig};

use super::guard::Guard;
use crate::{
    a2a::{CardSigner, escape},
    base::limits,
    http::tls::Certified,
    import::read_text,
    live::{Options, cluster::Cluster, paths::AGENTS_PATH},
    scenario::{Agent, AgentId, Plan},
};

pub struct ServerSettings {
    pub address: SocketAddr,
    /// The user fixed the port, or hopmeter told the agents of it, so they may call in.
    pub is_known: bool,
    public_url: Option<String>,
    pub webhook_base: String,
    pub allow_webhooks: Vec<String>,
    pub started: SystemTime,
    names: FxHashMap<String, AgentId>,
    /// Of the agents that demand credentials.
    pub guards: FxHashMap<AgentId, Guard>,
    pub tls: Option<Tls>,
    pub signer: Option<CardSigner>,
}

pub struct Tls {
    pub public: Arc<ServerConfig>,
    /// The certificate in PEM, if it was made for this run and so is in nobody's roots.
    pub generated: Option<String>,
    /// The fleet's own calls have a certificate to themselves, whatever names the public one bears.
    pub own: Arc<ServerConfig>,
    own_client: ClientConfig,
}

impl ServerSettings {
    pub fn new(plan: &Plan, options: &Options, address: SocketAddr, parts: &Cluster) -> anyhow::Result<Self> {
        let mut names = FxHashMap::default();
        let mut guards = FxHashMap::default();
        for (id, agent) in plan.agent_ids().zip(&plan.agents) {
            names.insert(agent.name.clone(), id);
            if let (1, Some(_), Some(stem)) = (agent.layer, agent.next_layer, agent.name.strip_suffix("-1")) {
                names.insert(stem.to_owned(), id);
            }
            if !parts.serves(id) {
                continue;
            }
            guards.extend(
                Guard::new(&agent.serving.require)
                    .with_context(|| format!("the agent `{}` can't be served", agent.name))?
                    .map(|guard| (id, guard)),
            );
        }
        let signer = |path: &std::path::PathBuf| {
            CardSigner::from_pem(&read_text(path, limits::MEGABYTE)?)
                .with_context(|| format!("can't sign cards with {}", path.display()))
        };
        let trimmed = |url: &url::Url| url.as_str().trim_end_matches('/').to_owned();
        let mut server = Self {
            address,
            is_known: options.port.is_some() || options.launcher.is_some(),
            public_url: options.public_url.as_ref().map(trimmed),
            webhook_base: String::new(),
            allow_webhooks: options
                .allow_webhooks
                .iter()
                .map(|host| host.trim_matches(['[', ']']).to_lowercase())
                .collect(),
            started: SystemTime::now(),
            names,
            guards,
            tls: plan.agents.iter().any(|agent| agent.serving.tls).then(|| Tls::new(plan, options)).transpose()?,
            signer: plan.server.signing_key.as_ref().map(signer).transpose()?,
        };
        server.webhook_base = options.webhook_url.as_ref().map_or_else(|| server.base_url(false, None), trimmed);
        Ok(server)
    }

    pub fn agent_named(&self, name: &str) -> Option<AgentId> {
        self.names.get(name).copied()
    }

    /// `asked_for` is the host that the caller used, which is the best guess when the port is on every interface.
    pub fn base_url(&self, tls: bool, asked_for: Option<&str>) -> String {
        let scheme = if tls { "https" } else { "http" };
        match (&self.public_url, asked_for) {
            (Some(url), _) => url.clone(),
            (None, Some(host)) => format!("{scheme}://{host}"),
            (None, None) if self.address.ip().is_unspecified() => {
                format!("{scheme}://localhost:{}", self.address.port())
            }
            (None, None) => format!("{scheme}://{}", self.address),
        }
    }

    pub fn agent_url(&self, agent: &Agent, replica: Option<u32>, asked_for: Option<&str>) -> String {
        let replica = replica.map(|replica| format!("/{replica}")).unwrap_or_default();
        format!("{}{AGENTS_PATH}{}{replica}", self.base_url(agent.serving.tls, asked_for), escape(&agent.name))
    }

    pub fn own_tls_client(&self) -> anyhow::Result<ClientConfig> {
        self.tls.as_ref().map(|tls| tls.own_client.clone()).context("no agent uses TLS")
    }
}

impl Tls {
    fn new(plan: &Plan, options: &Options) -> anyhow::Result<Self> {
        let (own, _) = Certified::generate(vec!["localhost".to_owned()])?;
        let public_host = options.public_url.as_ref().and_then(|url| url.host_str()).map(str::to_owned);
        let hosts = ["localhost".to_owned(), "127.0.0.1".to_owned(), "::1".to_owned(), options.host.to_string()]
            .into_iter()
            .chain(public_host);
        let (public, generated) = match &plan.server.identity {
            Some(identity) => (Certified::read(identity)?, None),
            None => Certified::generate(hosts.collect()).map(|(certified, pem)| (certified, Some(pem)))?,
        };
        Ok(Self {
            public: public.into_server(plan.server.client_ca.as_deref())?,
            generated,
            own_client: own.trusting_client()?,
            own: own.into_server(None)?,
        })
    }
}
