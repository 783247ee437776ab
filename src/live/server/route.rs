//! Finds what a request is for, checks that it may be made, and hands it on.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use hyper::{
    Method, Response, StatusCode,
    body::Incoming,
    header::{HeaderValue, WWW_AUTHENTICATE},
    http::request::Parts,
};
use percent_encoding::percent_decode_str;

use super::{
    accept::Peer,
    cards, delay,
    guard::{ANYONE, CallerIdentity},
    idle::ConnectionActivity,
    metrics::{self, METRICS_PATH},
    operations::{self, PendingResponse},
    respond::{self, HttpResult},
    services::Service,
    tap,
};
use crate::{
    a2a::{
        CARD_PATHS, EXTENSIONS_HEADER, Error, ErrorKind, LEGACY_EXTENSIONS_HEADER, Request, Responder, decode_request,
    },
    base::limits,
    http::{Body, Confidential, Cut, ExchangeLog, Side, read_whole},
    live::{
        cluster::{self, FLEET_PATH},
        paths::{AGENTS_PATH, HEALTH_PATH, HOOK_PATH},
        shared::Shared,
        worker::Worker,
    },
    protocol::dialects,
    scenario::{Agent, AgentId, WireChoice},
};

const KEYS_PATH: &str = "/.well-known/jwks.json";
const CERTIFICATE_PATH: &str = "/.well-known/certificate.pem";

/// An agent, or one of its replicas.
#[derive(Clone, Copy)]
pub struct AgentTarget {
    pub agent: AgentId,
    pub replica: Option<u32>,
    /// It was reached at the root, and not by name.
    pub is_root: bool,
}

/// A request that has found its agent and may be made.
pub struct ServerCall {
    pub worker: Rc<Worker>,
    pub peer: Peer,
    pub head: Box<Parts>,
    pub address: AgentTarget,
    pub owner: CallerIdentity,
    pub responder: Responder,
}

impl ServerCall {
    pub fn shared(&self) -> &Shared {
        &self.worker.shared
    }

    pub fn agent(&self) -> &Agent {
        self.shared().plan.agent(self.address.agent)
    }
}

fn no_agent(name: &str) -> Error {
    ErrorKind::MethodNotFound.because(format_args!("there is no agent `{name}` here; agents are at {AGENTS_PATH}NAME"))
}

/// A second copy of another process's mock would double its slots.
fn served(shared: &Shared, agent: AgentId) -> Result<AgentId, Error> {
    let name = &shared.plan.agent(agent).name;
    let elsewhere = || ErrorKind::MethodNotFound.because(format_args!("`{name}` is in another part of the fleet"));
    shared.cluster.serves(agent).then_some(agent).ok_or_else(elsewhere)
}

/// Reads `NAME` or `NAME/I` off the front of a path or a tenant, and returns the rest.
fn named<'a>(shared: &Shared, path: &'a str, is_escaped: bool) -> Result<(AgentTarget, &'a str), Error> {
    let segment = |path: &'a str| path.split_at(path.find('/').unwrap_or(path.len()));
    let (name, rest) = segment(path);
    let name = if is_escaped { percent_decode_str(name).decode_utf8_lossy() } else { name.into() };
    let agent = served(shared, shared.server.agent_named(&name).ok_or_else(|| no_agent(&name))?)?;
    let (number, after) = segment(rest.get(1..).unwrap_or_default());
    match number.parse() {
        Ok(replica) if replica < shared.plan.agent(agent).replicas => {
            Ok((AgentTarget { agent, replica: Some(replica), is_root: false }, after))
        }
        Ok(_) => Err(no_agent(&format!("{name}/{number}"))),
        Err(_) => Ok((AgentTarget { agent, replica: None, is_root: false }, rest)),
    }
}

/// The agent that a path names, if any, and what follows it.
fn locate<'a>(shared: &Shared, path: &'a str) -> Result<(Option<AgentTarget>, &'a str), Error> {
    match path.strip_prefix(AGENTS_PATH) {
        Some(path) => named(shared, path, true).map(|(address, rest)| (Some(address), rest)),
        None => Ok((None, path)),
    }
}

/// At the root, the tenant picks the agent.
fn at_root(shared: &Shared, tenant: &str) -> Result<AgentTarget, Error> {
    if !tenant.is_empty() {
        return named(shared, tenant, false).map(|(address, _)| address);
    }
    let agent = shared.plan.root_agent().ok_or_else(|| {
        ErrorKind::MethodNotFound.because(format_args!("there are several agents here, each at {AGENTS_PATH}NAME"))
    })?;
    Ok(AgentTarget { agent: served(shared, agent)?, replica: None, is_root: true })
}

pub fn handle(
    worker: Rc<Worker>,
    peer: Peer,
    activity: Rc<ConnectionActivity>,
    request: hyper::Request<Incoming>,
) -> impl Future<Output = HttpResult> {
    // Large values are boxed or dropped before each await, to keep this future small.
    let (head, mut body) = request.into_parts();
    let head = Box::new(head);
    activity.count_request();
    async move {
        let body = read_whole(&mut body).await.map_err(|_| Cut)?.map(|(body, _)| body);
        let busy = activity.busy();
        // This process's own calls are in the log already, from their client's side.
        let log = (!peer.is_own && ExchangeLog::is_on()).then(|| open_log(&head, body.as_ref()));
        if !worker.shared.is_ready() && !peer.is_own {
            Box::pin(wait_for_agent(&worker.shared, head.uri.path())).await;
        }
        let mut response = dispatch(worker, peer, head, body).answer().await?;
        if let Some(log) = log {
            response = log.follow(response);
        }
        if !peer.is_own {
            busy.last_through(&mut response);
        }
        Ok(response)
    }
}

/// One real agent may ask for another's tap while they are both starting.
async fn wait_for_agent(shared: &Shared, path: &str) {
    let agent = match locate(shared, path) {
        Ok((Some(address), _)) => Some(address.agent),
        _ if Service::at(path).is_some() => return,
        _ => None,
    };
    let is_ready = || {
        agent.map_or(shared.is_ready(), |agent| {
            shared.plan.agent(agent).remote.is_none() || shared.real(agent).is_some()
        })
    };
    while !is_ready() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[cold]
fn open_log(head: &Parts, body: Option<&Bytes>) -> Box<ExchangeLog> {
    let (body, hidden) = (
        body.map_or(&[][..], |body| body),
        (head.uri.path() == FLEET_PATH || Service::at(head.uri.path()).is_some()).then_some(Confidential::Bodies),
    );
    ExchangeLog::open(Side::Server, &head.method, &head.uri, &head.headers, body, hidden)
}

fn dispatch(worker: Rc<Worker>, peer: Peer, head: Box<Parts>, body: Option<Bytes>) -> PendingResponse {
    if head.uri.path() == METRICS_PATH && matches!(head.method, Method::GET | Method::HEAD) {
        return PendingResponse::Wait(Box::pin(metrics::scrape(worker.shared.clone())));
    }
    if let Some(service) = Service::at(head.uri.path()) {
        return PendingResponse::Wait(Box::pin(service.answer(worker, head, body)));
    }
    let (call, mut request) = match resolve(worker, peer, head, body.as_ref()) {
        Ok(admitted) => admitted,
        Err(response) => return PendingResponse::done(Ok(*response)),
    };
    let is_from_other_process = call.peer.is_own && !peer.is_own;
    if is_from_other_process {
        cluster::adopt_deadline(call.shared(), &call.head.headers, &mut request);
    }
    if call.agent().remote.is_some() {
        PendingResponse::Wait(Box::pin(delay::around(call, async |call| {
            tap::forward(call, request, body.unwrap_or_default()).await
        })))
    } else if !call.peer.is_own && !call.agent().network.is_zero() {
        PendingResponse::Wait(Box::pin(delay::around(call, async |call| {
            operations::perform(call, request).answer().await
        })))
    } else {
        operations::perform(call, request)
    }
}

/// Returns the call to make, or else the whole response: a card, a receipt for a webhook, or a refusal.
fn resolve(
    worker: Rc<Worker>,
    mut peer: Peer,
    head: Box<Parts>,
    body: Option<&Bytes>,
) -> Result<(ServerCall, Request), Box<Response<Body>>> {
    let shared = &worker.shared;
    let path = head.uri.path();
    let refuse = |responder: &Responder, agent: Option<AgentId>, error: Error| {
        Box::new(refusal(&worker, &head, responder, agent, &error))
    };
    let (address, rest) =
        locate(shared, path).map_err(|error| refuse(&Responder::for_request(&head, path), None, error))?;
    let Some(body) = body else {
        let error = ErrorKind::TooLarge
            .because(format_args!("a request may be at most {} MB", limits::MESSAGE_BYTES / limits::MEGABYTE));
        return Err(refuse(&Responder::for_request(&head, rest), None, error));
    };
    if let Some(number) = path.strip_prefix(HOOK_PATH).filter(|_| head.method == Method::POST) {
        return Err(Box::new(respond::empty(shared.inbox.receive(&worker, number, &head.headers, body))));
    }
    if let Some(node) = shared.cluster.node.as_ref().filter(|_| path == FLEET_PATH && head.method == Method::POST) {
        let (status, answer) = node.receive(shared, &head.headers, body);
        let mut response = respond::typed("application/json", Body::of(answer));
        *response.status_mut() = status;
        return Err(Box::new(response));
    }
    if matches!(head.method, Method::GET | Method::HEAD)
        && let Some(page) = page(&worker, &head, address, rest)
    {
        return Err(page.map_or_else(|error| refuse(&Responder::for_request(&head, rest), None, error), Box::new));
    }

    let (mut responder, request) = decode_request(&head, rest, body);
    let address = address.map_or_else(|| at_root(shared, request.as_ref().map_or("", Request::tenant)), Ok);
    let address =
        address.map_err(|error| refuse(&responder, None, request.as_ref().err().cloned().unwrap_or(error)))?;
    responder.original_errors = shared.plan.agent(address.agent).serving.original_errors;
    if let Some(node) = shared.cluster.node.as_ref().filter(|_| !peer.is_own) {
        peer.is_own =
            node.admit(shared, &head.headers).map_err(|error| refuse(&responder, Some(address.agent), error))?;
    }
    let owner =
        if peer.is_own { Ok(ANYONE) } else { check_external_caller(shared, peer, &head, address.agent, &responder) };
    match owner.and_then(|owner| Ok((owner, request?))) {
        Ok((owner, request)) => Ok((ServerCall { worker, peer, head, address, owner, responder }, request)),
        Err(error) => Err(refuse(&responder, Some(address.agent), error)),
    }
}

/// What is served with no call to an agent.
fn page(
    worker: &Worker,
    head: &Parts,
    address: Option<AgentTarget>,
    rest: &str,
) -> Option<Result<Response<Body>, Error>> {
    let (shared, server) = (&*worker.shared, &worker.shared.server);
    Some(Ok(match rest {
        _ if CARD_PATHS.contains(&rest) => {
            let serve = |address: AgentTarget| {
                worker.observed.borrow_mut().cards_read.insert(shared.plan.agent(address.agent).name.clone());
                cards::serve(shared, head, address)
            };
            return Some(address.map_or_else(|| at_root(shared, ""), Ok).map(serve));
        }
        HEALTH_PATH => respond::empty(StatusCode::OK),
        KEYS_PATH => respond::typed("application/json", Body::of(server.signer.as_ref()?.key_set().to_string())),
        CERTIFICATE_PATH => respond::typed("application/x-pem-file", Body::of(server.tls.as_ref()?.generated.clone()?)),
        _ => return None,
    }))
}

/// Holds a caller from outside to what the agent's card says, and finds out who it is.
fn check_external_caller(
    shared: &Shared,
    peer: Peer,
    head: &Parts,
    agent: AgentId,
    responder: &Responder,
) -> Result<CallerIdentity, Error> {
    let (serving, dialect) = (&shared.plan.agent(agent).serving, responder.dialect);
    if serving.tls && !peer.tls {
        return Err(ErrorKind::InvalidRequest.because("this agent is served over TLS only: use https"));
    }
    let owner =
        shared.server.guards.get(&agent).map_or(Some(ANYONE), |guard| guard.admit(&head.headers, peer.certificate));
    let owner = owner.ok_or_else(|| {
        ErrorKind::Unauthenticated.because("credentials are missing or wrong; the agent's card says which it takes")
    })?;
    if shared.real(agent).is_none() && !dialects(serving).any(|served| served == dialect) {
        let has_binding = WireChoice::only(dialect).binding.is_some_and(|binding| serving.bindings.contains(&binding));
        let kind = if has_binding { ErrorKind::VersionNotSupported } else { ErrorKind::MethodNotFound };
        return Err(kind.because(format_args!("this agent doesn't serve {dialect}; its card lists what it does")));
    }
    let opted = || {
        [EXTENSIONS_HEADER, LEGACY_EXTENSIONS_HEADER]
            .into_iter()
            .flat_map(|name| head.headers.get_all(name))
            .filter_map(|list| list.to_str().ok())
    };
    match serving
        .required_extensions
        .iter()
        .find(|uri| !opted().flat_map(|list| list.split(',')).any(|opted| opted.trim() == *uri))
    {
        Some(uri) => {
            Err(ErrorKind::ExtensionSupportRequired.because(format_args!("send the header A2A-Extensions: {uri}")))
        }
        None => Ok(owner),
    }
}

/// Counts a refusal, so that a misdirected client shows in the result.
pub fn refusal(
    worker: &Worker,
    head: &Parts,
    responder: &Responder,
    agent: Option<AgentId>,
    error: &Error,
) -> Response<Body> {
    let name = agent.map_or("", |agent| &worker.shared.plan.agent(agent).name);
    let cause = if error.kind == ErrorKind::MethodNotFound {
        "unknown path or method".to_owned()
    } else {
        format!("{:?}", error.kind)
    };
    worker
        .observed
        .borrow_mut()
        .refused
        .add(name, &cause, 1, || format!("{} {}: {}", head.method, head.uri.path(), error.message));
    let mut response = respond::encoded(responder.error(error));
    if error.kind == ErrorKind::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
