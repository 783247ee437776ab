//! Posts a task's events to the webhooks that its caller registered.

use std::{
    cell::RefCell,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    HeaderMap, Method,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue},
    http::uri::PathAndQuery,
};
use rustc_hash::FxHashMap;
use tokio::sync::Semaphore;
use url::{Host, Position, Url};

use super::{route::ServerCall, served_task::ServedTask, settings::ServerSettings};
use crate::{
    a2a::{Dialect, Error, ErrorKind, Fault, PushConfig, TOKEN_HEADER, VERSION_HEADER, encode_webhook},
    http::{Confidential, Dialer, ExchangeLog, Incoming, Pool, Route, tls},
    live::{client::Failure, paths::HOOK_PATH, worker::Worker},
    protocol::server::{self, TaskLog},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The waits between the tries of one event.
const BACKOFF: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
const CONFIGS_PER_TASK: usize = 16;
/// Posts at once to one origin from one worker, so that a dead receiver can't take every file.
const POSTS_PER_ORIGIN: usize = 64;
const REMEMBERED_ORIGINS: usize = 64;

/// One worker's connections to outside receivers, by origin.
#[derive(Default)]
pub struct Webhooks(RefCell<FxHashMap<String, Rc<Receiver>>>);

struct Receiver {
    pool: Rc<Pool>,
    posts: Semaphore,
}

/// A configuration that has passed its checks.
pub struct Webhook {
    config: PushConfig,
    url: Url,
    headers: HeaderMap,
}

/// Whether an address is one on the public internet.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let [first, second, third, _] = v4.octets();
            let is_special = first == 0
                || first >= 224
                || first == 100 && (64..128).contains(&second)
                || first == 198 && second & !1 == 18
                || (first, second, third) == (192, 0, 0);
            !(v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_special)
        }
        // Global unicast, less the ranges that tunnel to an IPv4 address.
        IpAddr::V6(v6) => {
            matches!(v6.segments(), [first, second, ..] if first & 0xe000 == 0x2000 && first != 0x2002 && (first, second) != (0x2001, 0))
        }
    }
}

fn may_post(server: &ServerSettings, url: &Url, address: IpAddr) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_own_receiver =
        url.as_str().strip_prefix(&server.webhook_base).is_some_and(|path| path.starts_with(HOOK_PATH));
    let is_allowed = |allowed: &String| allowed == host || allowed.parse() == Ok(address);
    is_public(address) || is_own_receiver || server.allow_webhooks.iter().any(is_allowed)
}

fn not_allowed(url: &Url) -> String {
    format!(
        "webhooks to private addresses are off; start hopmeter with --allow-webhook {}",
        url.host_str().unwrap_or_default()
    )
}

pub fn check_offered(call: &ServerCall) -> Result<(), Error> {
    if call.agent().serving.push || call.peer.is_own {
        Ok(())
    } else {
        Err(ErrorKind::PushNotificationNotSupported.because("this agent sends no push notifications"))
    }
}

/// Refuses what can be told at once. A name is checked when it has been resolved, before each new origin is posted to.
pub fn check(call: &ServerCall, config: PushConfig) -> Result<Webhook, Error> {
    check_offered(call)?;
    let invalid = |why: &str| ErrorKind::InvalidParams.because(why);
    let url = Url::parse(&config.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| invalid("the webhook's `url` must be an http or https address"))?;
    let literal = match url.host() {
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        Some(Host::Domain("localhost")) => Some(std::net::Ipv4Addr::LOCALHOST.into()),
        _ => None,
    };
    if !call.peer.is_own && literal.is_some_and(|address| !may_post(&call.shared().server, &url, address)) {
        return Err(invalid(&not_allowed(&url)));
    }
    let authorization = config
        .authentication
        .as_ref()
        .filter(|given| !given.credentials.is_empty())
        .map(|given| format!("{} {}", given.scheme, given.credentials));
    let version = if call.responder.dialect == Dialect::JsonRpc03 { "0.3" } else { "1.0" };
    let fields = [
        (CONTENT_TYPE, call.responder.webhook_type()),
        (HeaderName::from_static(VERSION_HEADER), version),
        (HeaderName::from_static(TOKEN_HEADER), &config.token),
        (AUTHORIZATION, authorization.as_deref().unwrap_or_default()),
    ];
    let header = |(name, value)| {
        HeaderValue::from_str(value)
            .map(|value| (name, value))
            .map_err(|_| invalid("the webhook's credentials can't go in a header"))
    };
    let headers = fields.into_iter().filter(|(_, value)| !value.is_empty()).map(header).collect::<Result<_, _>>()?;
    Ok(Webhook { config, url, headers })
}

/// Stores a configuration, and starts posting the task's entries from `from` on.
pub fn register(
    call: &ServerCall,
    served: &Arc<ServedTask>,
    mut webhook: Webhook,
    from: usize,
) -> Result<PushConfig, Error> {
    let (serial, config) = (call.worker.serial(), &mut webhook.config);
    config.tenant.clear();
    config.task_id = call.shared().renderer(served).task_id();
    if config.id.is_empty() {
        config.id = call.shared().propagator.id(&[serial, 1]);
    }
    let mut log = served.log();
    log.push_configs.retain(|(_, other)| other.id != config.id);
    if log.push_configs.len() >= CONFIGS_PER_TASK {
        return Err(ErrorKind::InvalidParams
            .because(format_args!("a task takes at most {CONFIGS_PER_TASK} push configurations")));
    }
    log.push_configs.push((serial, config.clone()));
    let config = config.clone();
    tokio::task::spawn_local(deliver(
        call.worker.clone(),
        served.clone(),
        webhook,
        serial,
        call.responder.dialect,
        from,
    ));
    Ok(config)
}

/// Posts one event after another, so that they arrive in order, and gives up once one can't be delivered.
async fn deliver(
    worker: Rc<Worker>,
    served: Arc<ServedTask>,
    webhook: Webhook,
    serial: u64,
    dialect: Dialect,
    from: usize,
) {
    for index in from.. {
        let next = |log: &TaskLog| match is_registered(log, serial) {
            true => server::webhook(&worker.shared.renderer(&served), log, index, dialect),
            false => Some(server::NextWebhook::End),
        };
        let body = match served.wait(next).await {
            server::NextWebhook::Post(event) => encode_webhook(dialect, &event),
            server::NextWebhook::End => return,
        };
        if let Err(fault) = Box::pin(post_with_retries(&worker, &served, &webhook, serial, body.into())).await {
            let agent = &worker.shared.plan.agent(served.agent).name;
            return worker
                .observed
                .borrow_mut()
                .errors
                .add(agent, &format!("webhook: {}", fault.cause), 1, || fault.detail);
        }
    }
}

fn is_registered(log: &TaskLog, serial: u64) -> bool {
    log.push_configs.iter().any(|(other, _)| *other == serial)
}

async fn post_with_retries(
    worker: &Rc<Worker>,
    served: &ServedTask,
    webhook: &Webhook,
    serial: u64,
    body: Bytes,
) -> Result<(), Fault> {
    let mut waits = BACKOFF.into_iter();
    while is_registered(&served.log(), serial) {
        let attempt = tokio::time::timeout(TIMEOUT, post(worker, served, webhook, body.clone())).await;
        let (fault, may_mend) = match attempt {
            Ok(Ok(status)) if status.is_success() => return Ok(()),
            Ok(Ok(status)) => {
                (Fault::of_status(status, ""), status.is_server_error() || matches!(status.as_u16(), 408 | 429))
            }
            Ok(Err(failure)) => (failure.fault, failure.unsent || failure.cut),
            Err(_) => (Fault::new("timeout", ""), true),
        };
        tokio::time::sleep(waits.next().filter(|_| may_mend).ok_or(fault)?).await;
    }
    Ok(())
}

async fn post(
    worker: &Rc<Worker>,
    served: &ServedTask,
    webhook: &Webhook,
    body: Bytes,
) -> Result<hyper::StatusCode, Failure> {
    let whole = &webhook.url[Position::BeforePath..Position::AfterQuery];
    let outside = if served.identity.own_via.is_some() {
        None
    } else {
        Some(worker.webhooks.receiver(&worker.shared.server, &webhook.url).await?)
    };
    let (pool, path, _permit) = match &outside {
        Some(receiver) => (receiver.pool.clone(), whole, receiver.posts.acquire().await.ok()),
        None => (worker.client.own_pool(worker, false, true).1, &whole[whole.rfind(HOOK_PATH).unwrap_or(0)..], None),
    };
    let mut request = hyper::Request::new(Full::new(body));
    (*request.method_mut(), *request.headers_mut()) = (Method::POST, webhook.headers.clone());
    pool.route.address(&mut request, PathAndQuery::try_from(path).map_err(|error| Fault::new("bad address", error))?);
    if ExchangeLog::is_on() {
        request.extensions_mut().insert(Confidential::Path);
    }
    let incoming = Incoming::receive(pool.lease().await?, request).await?;
    let status = incoming.head.status;
    incoming.finish().await;
    Ok(status)
}

impl Webhooks {
    /// Connects only to the addresses that were checked, so that a name can't change its meaning in between.
    async fn receiver(&self, server: &ServerSettings, url: &Url) -> Result<Rc<Receiver>, Failure> {
        let origin = url.origin().ascii_serialization();
        let known = self.0.borrow().get(&origin).cloned();
        if let Some(receiver) = known {
            return Ok(receiver);
        }
        let route =
            Route::new(url, false, || tls::client(None, None)).map_err(|error| Fault::new("bad address", error))?;
        let addresses: Vec<SocketAddr> = route.resolve().await.map_err(|error| Fault::new("unknown host", error))?;
        // The own receiver is allowed for its path alone, so it must not open the whole origin to later webhooks.
        let whole_origin = Url::parse(&origin).unwrap_or_else(|_| url.clone());
        let allowed = |url: &Url| addresses.iter().all(|address| may_post(server, url, address.ip()));
        if !allowed(url) {
            return Err(Fault::new("address not allowed", not_allowed(url)).into());
        }
        let may_remember = allowed(&whole_origin);
        let receiver = Rc::new(Receiver {
            pool: Pool::with(route, Dialer::only(addresses), None),
            posts: Semaphore::new(POSTS_PER_ORIGIN),
        });
        let mut known = self.0.borrow_mut();
        if known.len() >= REMEMBERED_ORIGINS {
            known.clear();
        }
        Ok(if may_remember { known.entry(origin).or_insert(receiver).clone() } else { receiver })
    }
}

#[cfg(test)]
mod tests {
    use super::is_public;

    #[test]
    fn no_spelling_of_an_inner_address_is_public() {
        let inner = [
            "127.0.0.1",
            "10.1.2.3",
            "172.16.0.1",
            "192.168.1.1",
            "169.254.1.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "::",
            "fe80::1",
            "fd00::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ];
        for address in inner.iter() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "2001:db8::1"].iter() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
