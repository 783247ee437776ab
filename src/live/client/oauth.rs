//! OAuth 2 client credentials: finds the token endpoint, gets a token, and renews it ahead of time.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap, Method,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{
    card::Card,
    credentials::Credentials,
    fetch::{Fetcher, shown},
};
use crate::{scenario::OAuth, text::shorten};

pub struct TokenSource {
    url: Url,
    client_id: String,
    client_secret: String,
    scope: String,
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
        Ok(Self {
            url,
            client_id: settings.client_id.clone(),
            client_secret: credentials.reveal(&settings.client_secret)?,
            scope: scopes.join(" "),
        })
    }

    /// Puts a fresh token in the credentials, and returns how long to wait before getting the next.
    pub async fn renew(&self, fetcher: &Fetcher, credentials: &Credentials) -> anyhow::Result<Duration> {
        // Servers must take the client's secret in a header, yet some take it only in the body.
        let mut reply = self.ask(fetcher, credentials, true).await?;
        if matches!(reply.status().as_u16(), 400 | 401) {
            reply = self.ask(fetcher, credentials, false).await?;
        }
        let grant: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let Some(token) = grant["access_token"].as_str().filter(|_| reply.status().is_success()) else {
            let reason = credentials.scrub(grant["error"].as_str().unwrap_or("no access_token"));
            bail!("{} gave no token: HTTP {}, {}", shown(&self.url), reply.status().as_u16(), shorten(&reason, 200));
        };
        credentials.set_bearer(token)?;
        let lifetime = grant["expires_in"]
            .as_f64()
            .or_else(|| grant["expires_in"].as_str()?.parse().ok())
            .filter(|seconds: &f64| seconds.is_finite());
        Ok(Duration::from_secs_f64((lifetime.unwrap_or(3600.0) / 2.0).clamp(0.2, 86_400.0)))
    }

    async fn ask(
        &self,
        fetcher: &Fetcher,
        credentials: &Credentials,
        in_header: bool,
    ) -> anyhow::Result<hyper::Response<bytes::Bytes>> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(Some(("scope", &*self.scope)).filter(|_| !self.scope.is_empty()));
        if in_header {
            let pair = [&self.client_id, &self.client_secret]
                .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
            let basic = BASE64_STANDARD.encode(pair.join(":"));
            credentials.keep_secret(&basic);
            headers.insert(AUTHORIZATION, format!("Basic {basic}").try_into()?);
        } else {
            form.extend([("client_id", &*self.client_id), ("client_secret", &*self.client_secret)]);
        }
        fetcher.send(Method::POST, &self.url, &headers, serde_urlencoded::to_string(form)?.into(), false).await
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
