//! Receives the webhooks of calls made with `via = "push"`.

use std::{rc::Rc, sync::Arc};

use hyper::{HeaderMap, StatusCode, header::AUTHORIZATION};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{calls::ORPHAN_LIFE, link::Link, watch::Source};
use crate::{
    a2a::{PushAuthentication, PushConfig, TOKEN_HEADER, decode_webhook},
    base::units::Nanos,
    http::digest,
    live::{hub::Hub, worker::Worker},
};

pub const HOOK_PATH: &str = "/hooks/";

/// With when it was found to be unwanted.
type Listener = (Arc<Link>, Option<Nanos>);

pub struct Inbox {
    /// By the number in their address.
    links: Mutex<FxHashMap<u64, Listener>>,
    /// What a sender must show. The run's nonce is in every id, so it won't do.
    token: String,
}

impl Inbox {
    pub fn new() -> Self {
        Self { links: Mutex::default(), token: format!("{:032x}", rand::random::<u128>()) }
    }

    /// Listens for a task's webhooks. They may come before the send has returned.
    pub fn expect(&self, worker: &Worker, link: &Arc<Link>) -> PushConfig {
        let number = link.lineage.key.0;
        self.links.lock().insert(number, (link.clone(), None));
        PushConfig {
            url: format!("{}{HOOK_PATH}{number}", worker.hub.site.webhook_base),
            token: self.token.clone(),
            // SDKs differ in which of the two they send back.
            authentication: Some(PushAuthentication { scheme: "Bearer".to_owned(), credentials: self.token.clone() }),
            ..PushConfig::default()
        }
    }

    pub fn receive(&self, worker: &Rc<Worker>, number: &str, headers: &HeaderMap, body: &[u8]) -> StatusCode {
        let tokens = [TOKEN_HEADER, &TOKEN_HEADER[2..], AUTHORIZATION.as_str()]
            .into_iter()
            .filter_map(|name| headers.get(name)?.to_str().ok());
        let wanted = digest(self.token.as_bytes());
        if !tokens.filter_map(|value| value.rsplit(' ').next()).any(|token| digest(token.as_bytes()) == wanted) {
            return StatusCode::UNAUTHORIZED;
        }
        let (Ok(number), Ok(event)) = (number.parse(), decode_webhook(body)) else { return StatusCode::BAD_REQUEST };
        // A task that has ended may still be written about, and the sender did nothing wrong.
        let Some(link) = self.links.lock().get(&number).map(|(link, _)| link.clone()) else {
            return StatusCode::NO_CONTENT;
        };
        let is_real = worker.hub.real(link.agent).is_some();
        if is_real {
            worker.engine(|engine, _| engine.count_request(&link.lineage));
        }
        let mut watch = link.watch();
        if !watch.task_id.is_empty() && watch.task_id != event.ids().0 {
            return StatusCode::BAD_REQUEST;
        }
        let is_new = watch.is_new_webhook(&event, body) && !watch.state.is_terminal();
        let before = (watch.state, watch.chunks);
        drop(watch);
        if is_new {
            link.see(&worker.hub, &event, Source::Webhook);
            let (state, chunks) = Some(link.watch()).map_or(before, |watch| (watch.state, watch.chunks));
            // A question that the engine has heard must not be told again: its answer may be on the way.
            if if state.ends_turn() { state != before.0 } else { is_real || chunks != before.1 } {
                link.report(worker);
            }
            if state.is_terminal() {
                self.links.lock().remove(&number);
            }
        }
        StatusCode::NO_CONTENT
    }

    /// Stops listening for tasks that nobody wants.
    pub fn sweep(&self, hub: &Hub) {
        let now = hub.now();
        self.links.lock().retain(|_, (link, unwanted_since)| {
            let life = if hub.real(link.agent).is_some() && !link.watch().state.ends_turn() { ORPHAN_LIFE } else { 0 };
            link.is_wanted(hub) || now <= *unwanted_since.get_or_insert(now) + life
        });
    }
}
