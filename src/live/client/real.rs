//! A real agent: everything that is settled about it before the clock starts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{anyhow, bail};
use hyper::{
    HeaderMap,
    header::{ACCEPT, HeaderValue},
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{card::Card, credentials::Credentials, endpoint::Endpoint, oauth::TokenSource, transport::Failure};
use crate::{
    a2a::{Dialect, ErrorKind, VERSION_HEADER},
    http::Fetcher,
    live::worker::Worker,
    protocol::client::PollPace,
    result::{Stop, StopCause},
    scenario::{Call, Http, Remote, Version, Via, WireChoice},
};

pub struct RealAgent {
    pub remote: Arc<Remote>,
    pub fetcher: Fetcher,
    pub card: Card,
    pub credentials: Credentials,
    /// With when its first token is to be renewed.
    pub tokens: Option<(TokenSource, Duration)>,
    pub endpoints: FxHashMap<WireChoice, Arc<Endpoint>>,
    /// What its tap forwards to, with no credentials of ours.
    pub tapped: Vec<Arc<Endpoint>>,
    pub notices: Vec<String>,
    pub health: Health,
    pub poll_pace: PollPace,
    /// Tasks that were fetched for their usage after a stream, and had none. `None` once one had.
    pub fruitless_lookups: Mutex<Option<u32>>,
    /// Whether it ends a stream of messages, once that has been seen.
    pub closes_streams: Mutex<Option<bool>>,
}

impl RealAgent {
    pub async fn discover(name: &str, remote: &Arc<Remote>, calls: &[&Call]) -> anyhow::Result<Self> {
        let mut fetcher = Fetcher::new(remote.ca.clone(), remote.auth.identity.clone());
        fetcher.crosses_origins = remote.trust_card;
        let first = Credentials::new(remote, None)?;
        let http2 = calls.iter().any(|call| call.wire.http == Some(Http::Two));
        let is_legacy = !calls.is_empty() && calls.iter().all(|call| call.wire.version == Some(Version::V03));
        let card = fetch_card(remote, &fetcher, &first, http2, is_legacy)
            .await
            .map_err(|error| anyhow!(first.scrub(&format!("{error:#}"))))?;
        let credentials = Credentials::new(remote, Some(&card.card))?;
        let mut tokens = None;
        if let Some(settings) = &remote.auth.oauth {
            let source = TokenSource::new(settings, &fetcher, Some(&card), &credentials).await?;
            let renew_after = source.renew(&fetcher, &credentials).await?;
            tokens = Some((source, renew_after));
        }
        let (endpoints, tapped, notices) = (FxHashMap::default(), Vec::new(), Vec::new());
        let mut agent = Self {
            remote: remote.clone(),
            fetcher,
            card,
            credentials,
            tokens,
            endpoints,
            tapped,
            notices,
            health: Health::new(name),
            poll_pace: PollPace::default(),
            fruitless_lookups: Some(0).into(),
            closes_streams: None.into(),
        };
        for call in calls {
            agent.prepare(name, call).await?;
        }
        agent.notices.dedup();
        for dialect in Dialect::CALLED {
            // An interface that can't be reached is left off the tap's card, and harms no other.
            if let Ok((endpoint, _)) = Endpoint::choose(&agent.fetcher, &agent.card, WireChoice::only(dialect)).await {
                agent.tapped.push(Arc::new(endpoint));
            }
        }
        Ok(agent)
    }

    async fn prepare(&mut self, name: &str, call: &Call) -> anyhow::Result<()> {
        let capabilities = &self.card.card.capabilities;
        let lacks = match call.via {
            Via::Stream => (capabilities.streaming != Some(true)).then_some("streaming"),
            Via::Push => (capabilities.push_notifications != Some(true)).then_some("push notifications"),
            Via::Blocking | Via::Poll => None,
        };
        if let Some(what) = lacks {
            bail!("its card doesn't offer {what}. Use another `via` (--via): blocking and poll need no capability");
        }
        if !self.endpoints.contains_key(&call.wire) {
            let (chosen, overruled) = Endpoint::choose(&self.fetcher, &self.card, call.wire).await?;
            let aside = overruled
                .map(|stated| format!(" (the card says {stated}; follow it with --trust-card)"))
                .unwrap_or_default();
            self.notices.push(self.credentials.scrub(&format!("{name}: {chosen}{aside}")));
            let mut url = chosen.url;
            self.credentials.add_to_query(&mut url);
            self.endpoints
                .insert(call.wire, Arc::new(Endpoint::new(chosen.dialect, url, chosen.route, chosen.tenant)?));
        }
        Ok(())
    }

    pub fn note_failed_renewal(&self, worker: &Worker, error: &anyhow::Error) {
        let example = || self.credentials.scrub(&format!("{error:#}"));
        worker.observed.borrow_mut().errors.add(&self.health.name, "token renewal failed", 1, example);
    }
}

async fn fetch_card(
    remote: &Remote,
    fetcher: &Fetcher,
    credentials: &Credentials,
    http2: bool,
    is_legacy: bool,
) -> anyhow::Result<Card> {
    // The card may itself be behind the token, which can be had first if the user named the endpoint.
    if let Some(settings) = remote.auth.oauth.as_ref().filter(|settings| settings.token_url.is_some()) {
        TokenSource::new(settings, fetcher, None, credentials).await?.renew(fetcher, credentials).await?;
    }
    let mut headers = HeaderMap::new();
    // A server may shape its card by the version, and takes a missing one for 0.3.
    let dialect = if is_legacy { Dialect::JsonRpc03 } else { Dialect::JsonRpc };
    headers.insert(VERSION_HEADER, HeaderValue::from_static(dialect.version()));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*"));
    credentials.add_to(&mut headers);
    Card::fetch(remote, fetcher, &headers, http2).await
}

/// Notices an agent that can't be called at all. One reply of any other kind clears it for good.
pub struct Health {
    name: String,
    proven: AtomicBool,
    /// How many calls were hopeless, and why the last was.
    hopeless: Mutex<(u32, String)>,
}

impl Health {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), proven: AtomicBool::new(false), hopeless: Mutex::default() }
    }

    #[inline]
    pub fn prove(&self) {
        if !self.proven.load(Ordering::Relaxed) {
            self.proven.store(true, Ordering::Relaxed);
        }
    }

    pub fn note(&self, failure: &Failure) {
        let advice = match failure.fault.kind {
            _ if failure.own_limit => return,
            _ if failure.unsent => "no connection opens",
            Some(ErrorKind::Unauthenticated) => "every call is refused for its credentials",
            Some(ErrorKind::MethodNotFound) => "it doesn't know the method; try another --protocol or --binding",
            _ => return self.prove(),
        };
        let mut hopeless = self.hopeless.lock();
        *hopeless = (hopeless.0 + 1, format!("{advice} ({})", failure.fault.cause));
    }

    /// The reason to stop, if at least `calls` were made and all were hopeless.
    pub fn verdict(&self, calls: u32) -> Option<Stop> {
        let hopeless = self.hopeless.lock();
        let message = || format!("`{}` can't be called: {}.", self.name, hopeless.1);
        (hopeless.0 >= calls && !self.proven.load(Ordering::Relaxed)).then(|| Stop::new(StopCause::Target, message()))
    }
}
