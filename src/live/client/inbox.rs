//! Receives the webhooks of calls made with `via = "push"`.

use std::{rc::Rc, sync::Arc};

use hyper::{HeaderMap, StatusCode, header::AUTHORIZATION};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{handle::TaskHandle, worker_client::ORPHAN_READ_TIMEOUT};
use crate::{
    a2a::{PushAuthentication, PushConfig, TOKEN_HEADER, decode_webhook},
    base::units::Nanos,
    http::digest,
    live::paths::HOOK_PATH,
    live::{shared::Shared, worker::Worker},
    protocol::client::WebhookEffect,
};

/// With when it was found to be unwanted.
type Listener = (Arc<TaskHandle>, Option<Nanos>);

pub struct WebhookInbox {
    /// By the number in their address.
    handles: Mutex<FxHashMap<u64, Listener>>,
    /// The token that a webhook's sender must present. It isn't the run's nonce, which agents see in every id.
    token: String,
}

impl WebhookInbox {
    pub fn new() -> Self {
        Self { handles: Mutex::default(), token: format!("{:032x}", rand::random::<u128>()) }
    }

    /// Listens for a task's webhooks. They may come before the send has returned.
    pub fn expect(&self, worker: &Worker, handle: &Arc<TaskHandle>) -> PushConfig {
        let number = handle.lineage.key.0;
        self.handles.lock().insert(number, (handle.clone(), None));
        PushConfig {
            url: format!("{}{HOOK_PATH}{number}", worker.shared.server.webhook_base),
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
        let Some(handle) = self.handles.lock().get(&number).map(|(handle, _)| handle.clone()) else {
            return StatusCode::NO_CONTENT;
        };
        let is_real = worker.shared.real(handle.agent).is_some();
        if is_real {
            worker.engine(|engine, _| engine.count_request(&handle.lineage));
        }
        let effect = handle.task().see_webhook(&event, body, handle.usage_key(&worker.shared), is_real);
        match effect {
            WebhookEffect::OfAnotherTask => return StatusCode::BAD_REQUEST,
            WebhookEffect::Report => handle.report(worker),
            WebhookEffect::Nothing => {}
        }
        if handle.task().state().is_terminal() {
            self.handles.lock().remove(&number);
        }
        StatusCode::NO_CONTENT
    }

    /// Stops listening for tasks that nobody wants.
    pub fn sweep(&self, shared: &Shared) {
        let now = shared.now();
        self.handles.lock().retain(|_, (handle, unwanted_since)| {
            let life = if shared.real(handle.agent).is_some() && !handle.task().state().ends_turn() {
                ORPHAN_READ_TIMEOUT
            } else {
                0
            };
            handle.is_wanted(shared) || now <= *unwanted_since.get_or_insert(now) + life
        });
    }
}
