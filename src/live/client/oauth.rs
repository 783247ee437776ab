//! Finds an agent's OAuth token endpoint, and keeps a fresh token in its credentials.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use hyper::HeaderMap;
use serde_json::Value;
use url::Url;

use super::{card::Card, credentials::Credentials};
use crate::{
    http::{Fetcher, oauth::Client, shown},
    scenario::OAuth,
};

pub struct TokenSource {
    client: Client,
    /// Counts the tokens, so that a refusal of an old one is known for that.
    serial: AtomicU64,
    /// When a refusal last caused a renewal. Requests that are refused together wait here for one.
    forced_at: tokio::sync::Mutex<Option<Instant>>,
    was_accepted: AtomicBool,
}

impl TokenSource {
    pub async fn new(
        settings: &OAuth,
        fetcher: &Fetcher,
        card: Option<&Card>,
        credentials: &Credentials,
    ) -> anyhow::Result<Self> {
        let url = match (&settings.token_url, card) {
            (Some(url), _) => url.clone(),
            (None, Some(card)) => discover(fetcher, card).await?,
            (None, None) => bail!("there is no card to name a token endpoint"),
        };
        let demanded = card
            .iter()
            .flat_map(|card| card.card.security_requirements.first())
            .flat_map(|requirement| requirement.schemes.values());
        let scopes =
            settings.scopes.clone().unwrap_or_else(|| demanded.flat_map(|scopes| scopes.list.clone()).collect());
        let mut parameters =
            vec![("scope", scopes.join(" ")), ("audience", settings.audience.clone().unwrap_or_default())];
        parameters.extend(settings.resources.iter().map(|resource| ("resource", resource.clone())));
        parameters.retain(|(_, value)| !value.is_empty());
        Ok(Self {
            client: Client {
                token_url: url,
                id: settings.client_id.clone(),
                secret: credentials.reveal(&settings.client_secret)?,
                parameters,
            },
            serial: 0.into(),
            forced_at: None.into(),
            was_accepted: false.into(),
        })
    }

    pub fn serial(&self) -> u64 {
        self.serial.load(Ordering::Acquire)
    }

    pub fn note_accepted(&self) {
        self.was_accepted.store(true, Ordering::Relaxed);
    }

    /// The agent has refused the token with this serial number. Returns whether there is now another to try.
    pub async fn replace(&self, refused: u64, fetcher: &Fetcher, credentials: &Credentials) -> anyhow::Result<bool> {
        /// An agent that refuses every token must not turn its load on the token endpoint.
        const PAUSE: Duration = Duration::from_secs(5);
        let mut forced_at = self.forced_at.lock().await;
        if self.serial() != refused {
            return Ok(true);
        }
        if !self.was_accepted.swap(false, Ordering::Relaxed) && forced_at.is_some_and(|at| at.elapsed() < PAUSE) {
            return Ok(false);
        }
        *forced_at = Some(Instant::now());
        self.renew(fetcher, credentials).await.map(|_| true)
    }

    /// Puts a fresh token in the credentials, and returns how long to wait before getting the next.
    pub async fn renew(&self, fetcher: &Fetcher, credentials: &Credentials) -> anyhow::Result<Duration> {
        let token = self.client.fetch_token(fetcher).await?;
        credentials.set_bearer(&token.value)?;
        self.serial.fetch_add(1, Ordering::Release);
        Ok(token.renew_after)
    }
}

/// A card may name any server, so one on another origin needs the user's word before it is sent anything.
async fn discover(fetcher: &Fetcher, card: &Card) -> anyhow::Result<Url> {
    let confirmed = |address: &str, what: &str| {
        let url = card.url.join(address).with_context(|| format!("the card's {what} can't be read"))?;
        if !fetcher.may_follow(&card.url, &url) {
            bail!(
                "the card's {what} is on another origin, {}. Confirm the token endpoint with --token-url (`token_url`), or use --trust-card",
                shown(&url)
            );
        }
        Ok(url)
    };
    let schemes = || card.card.security_schemes.values();
    let oauth = || schemes().filter_map(|scheme| scheme.oauth2_security_scheme.as_ref());
    if let Some(flow) = oauth().find_map(|scheme| scheme.flows.client_credentials.as_ref()) {
        return confirmed(&flow.token_url, "token endpoint");
    }
    let open_id =
        schemes().filter_map(|scheme| Some(&scheme.open_id_connect_security_scheme.as_ref()?.open_id_connect_url));
    let document = open_id.chain(oauth().map(|scheme| &scheme.oauth2_metadata_url)).find(|address| !address.is_empty());
    let document = document
        .context("the card names no token endpoint for client credentials; give one with --token-url (`token_url`)")?;
    let (url, reply) = fetcher.get(&confirmed(document, "discovery document")?, &HeaderMap::new(), false).await?;
    let document: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    confirmed(
        document["token_endpoint"].as_str().with_context(|| format!("{} names no token_endpoint", shown(&url)))?,
        "token endpoint",
    )
}
