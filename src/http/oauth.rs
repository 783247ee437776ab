//! OAuth 2's grant of client credentials.

use std::time::Duration;

use anyhow::bail;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hyper::{
    HeaderMap, Method, Response,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{Fetcher, Secrets, shown};
use crate::base::text::shorten;

pub struct Client {
    pub token_url: Url,
    pub id: String,
    pub secret: String,
    /// The members of the form beside the grant type and the client's credentials.
    pub parameters: Vec<(&'static str, String)>,
}

pub struct Token {
    pub value: String,
    /// Half of its life.
    pub renew_after: Duration,
}

impl Client {
    pub async fn fetch_token(&self, fetcher: &Fetcher) -> anyhow::Result<Token> {
        // Servers must take the client's secret in a header, yet some take it only in the body.
        let mut reply = self.request(fetcher, true).await?;
        if matches!(reply.status().as_u16(), 400 | 401) {
            reply = self.request(fetcher, false).await?;
        }
        let grant: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let Some(token) = grant["access_token"].as_str().filter(|_| reply.status().is_success()) else {
            let said: Vec<_> = ["error", "error_description"].iter().filter_map(|key| grant[key].as_str()).collect();
            let reason = if said.is_empty() { "no access_token".to_owned() } else { self.scrub(&said.join(": ")) };
            bail!(
                "{} gave no token: HTTP {}, {}",
                shown(&self.token_url),
                reply.status().as_u16(),
                shorten(&reason, 200)
            );
        };
        let lifetime = grant["expires_in"].as_f64().or_else(|| grant["expires_in"].as_str()?.parse().ok());
        let lifetime = lifetime.filter(|seconds| seconds.is_finite()).unwrap_or(3600.0);
        Ok(Token {
            value: token.to_owned(),
            renew_after: Duration::from_secs_f64((lifetime / 2.0).clamp(0.2, 86_400.0)),
        })
    }

    fn basic_credentials(&self) -> String {
        let pair =
            [&self.id, &self.secret].map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        BASE64_STANDARD.encode(pair.join(":"))
    }

    fn scrub(&self, text: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.add(&self.secret);
        secrets.add(&self.basic_credentials());
        secrets.add_proxy(&self.token_url);
        secrets.scrub(text)
    }

    async fn request(&self, fetcher: &Fetcher, in_header: bool) -> anyhow::Result<Response<Bytes>> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.parameters.iter().map(|(name, value)| (*name, value.as_str())));
        if in_header {
            headers.insert(AUTHORIZATION, format!("Basic {}", self.basic_credentials()).try_into()?);
        } else {
            form.extend([("client_id", &*self.id), ("client_secret", &*self.secret)]);
        }
        fetcher.send(Method::POST, &self.token_url, &headers, serde_urlencoded::to_string(form)?.into(), false).await
    }
}
