//! What a run's processes tell a part, and what it answers.

use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Cluster, PASS};
use crate::{
    base::{diagnostic::Diagnostic, shard::Shard, text::shorten, units::Nanos},
    http::Fetcher,
    result::{Arrivals, ShardLabel},
    run::NodeStatus,
};

pub const FLEET_PATH: &str = "/fleet";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct ControlRequest {
    pub fingerprint: String,
    pub message: ControlMessage,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ControlMessage {
    /// From a shard that means to join, or from another part.
    Hello(Option<Shard>),
    Join {
        label: ShardLabel,
        starts_in: Nanos,
        unix_start: Nanos,
    },
    Heartbeat {
        id: String,
        requests: u64,
        is_over: bool,
    },
    Leave {
        id: String,
        arrivals: Arrivals,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct ControlResponse {
    pub id: String,
    /// Only in answer to a hello.
    pub agents: Vec<String>,
    /// It has found the parts that it calls.
    pub is_ready: bool,
    pub status: NodeStatus,
}

/// The way to one part.
pub struct PeerClient {
    pub url: Url,
    pub fetcher: Fetcher,
}

impl PeerClient {
    pub fn new(url: &Url) -> Self {
        Self { url: url.clone(), fetcher: Fetcher::new(None, None) }
    }

    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// An error that is a [`Diagnostic`] is a refusal, which trying again won't mend.
    pub async fn send(&self, parts: &Cluster, message: ControlMessage) -> anyhow::Result<ControlResponse> {
        let body = serde_json::to_vec(&ControlRequest { fingerprint: parts.fingerprint.clone(), message })?;
        let (url, headers) = (self.url.join(FLEET_PATH)?, HeaderMap::from_iter([(PASS, parts.pass(""))]));
        let reply = tokio::time::timeout(TIMEOUT, self.fetcher.send(Method::POST, &url, &headers, body.into(), false));
        let reply = reply.await.with_context(|| format!("{} gave no reply", self.name()))??;
        let refused = |what: &str, hint: &str| {
            Diagnostic::new(format!("{} {}", self.name(), shorten(what, 200)), shorten(hint, 200))
        };
        let no_part = || refused("is not a part of a fleet", "start it with `hopmeter serve FILE --part`").into();
        match reply.status() {
            StatusCode::OK => serde_json::from_slice(reply.body()).map_err(|_| no_part()),
            StatusCode::CONFLICT => Err(match serde_json::from_slice::<[String; 2]>(reply.body()) {
                Ok([what, hint]) => refused(&what, &hint).into(),
                Err(_) => no_part(),
            }),
            status if status.is_server_error() => Err(anyhow!("{} answers HTTP {status}", self.name())),
            _ => Err(no_part()),
        }
    }
}
