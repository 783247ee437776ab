//! A real agent's place on our port: calls pass through to it and are measured as a hop.

mod card;
mod relay;
mod request;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use card::card;
use futures_util::StreamExt;
use hyper::{Response, StatusCode};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde_json::json;

use self::relay::Relay;
pub use self::request::forwarded;
use super::{
    external::{AwaitedTask, ExternalCaller, HangUpGuard, Recent},
    respond::{self, HttpResult},
    route::{ServerCall, refusal},
};
use crate::{
    a2a::{self, Dialect, Error, ErrorKind, Operation, Reply, Request, SendRequest},
    base::{random::Key, units::Nanos},
    engine::InboundContext,
    http::{Body, Cut, Incoming, Secrets},
    live::{
        client::{Endpoint, Failure, ORPHAN_READ_TIMEOUT, RealAgent, TaskHandle, inject_faults},
        shared::Shared,
    },
    protocol::client::EventSource,
    scenario::AgentId,
};

/// With when it was last heard of.
type OpenTask = (Arc<TaskHandle>, Nanos);

#[derive(Default)]
pub struct Taps {
    /// Real tasks that are still open, by agent and task id.
    open: Mutex<FxHashMap<(AgentId, String), OpenTask>>,
    pub recent: Recent,
}

impl Taps {
    pub fn sweep(&self, now: Nanos, keep_for: Nanos) {
        self.open.lock().retain(|_, (_, heard)| now.saturating_sub(*heard) < keep_for);
    }

    fn remember(&self, shared: &Shared, handle: &Arc<TaskHandle>) {
        let task = handle.task();
        let (id, has_ended) = (task.task_id.clone(), task.state().is_terminal());
        drop(task);
        if has_ended {
            self.open.lock().remove(&(handle.agent, id));
        } else if !id.is_empty() {
            self.open.lock().insert((handle.agent, id), (handle.clone(), shared.now()));
        }
    }
}

/// The caller's own dialect if the agent speaks it.
fn endpoint_for(real: &RealAgent, dialect: Dialect, operation: Operation) -> Result<&Arc<Endpoint>, Error> {
    let endpoint = real.tapped.iter().find(|endpoint| endpoint.dialect == dialect).or(real.tapped.first());
    match endpoint {
        Some(endpoint) if operation == Operation::ListTasks && endpoint.dialect.is_legacy() => {
            Err(ErrorKind::UnsupportedOperation.because("the tapped agent speaks A2A 0.3, which has no ListTasks"))
        }
        Some(endpoint) => Ok(endpoint),
        None => Err(ErrorKind::Unavailable.because("none of the tapped agent's interfaces could be reached")),
    }
}

pub async fn forward(call: ServerCall, request: Request, body: Bytes) -> HttpResult {
    let (shared, agent, operation) = (call.shared(), call.address.agent, request.operation());
    let refuse = |error: &Error| Ok(refusal(&call.worker, &call.head, &call.responder, Some(agent), error));
    let Some(real) = shared.real(agent) else { return Err(Cut) };
    let endpoint = match endpoint_for(real, call.responder.dialect, operation) {
        Ok(endpoint) => endpoint,
        Err(error) => return refuse(&error),
    };
    if let Err(fault) = inject_faults(&call.worker, agent, Key::seeded(shared.plan.seed).at(call.worker.serial())).await
    {
        return Ok(bad_gateway(&call, None, &fault.into()));
    }
    let transport = call.worker.client.tap_transport(shared.threads, agent, endpoint);
    let lease = match transport.pool.lease().await {
        Ok(lease) => lease,
        Err(error) => return Ok(bad_gateway(&call, None, &error.into())),
    };
    let (handle, is_traced) = match handle_for(&call, &request) {
        Ok(found) => found,
        Err(error) => return refuse(&error),
    };
    if let Some(mut session) = handle.as_ref().and_then(|handle| handle.session()) {
        request::keep_secrets(&call, &request, &mut session.secrets);
    }
    let source = match &request {
        Request::Send(SendRequest { configuration: Some(settings), .. }) if settings.return_immediately => {
            EventSource::Opening
        }
        _ => EventSource::Reply,
    };
    let translates = endpoint.dialect != call.responder.dialect || call.responder.is_untagged;
    let mut outgoing = request::readdress(&call, &transport, request, (!translates).then_some(body));
    // Our own trace goes on with this hop as the parent. Anyone else's passes as it came.
    if let Some(handle) = handle.as_ref().filter(|_| is_traced) {
        shared.propagator.write_trace_context(&mut outgoing.headers, &handle.lineage);
    }
    let starts_turn = matches!(operation, Operation::Send | Operation::Stream);
    let mut hang_up_guard = HangUpGuard::new(
        &call,
        handle.as_ref().and_then(|handle| handle.real_task()).filter(|_| starts_turn).map(AwaitedTask::Real),
    );

    // The exchange has a task of its own, so that it outlives a caller that hangs up.
    let (mut answer, answered) = tokio::sync::oneshot::channel();
    let translator = translates.then(|| call.responder.clone());
    let relay = Relay {
        worker: call.worker.clone(),
        handle: handle.clone(),
        dialect: endpoint.dialect,
        operation,
        source,
        translator,
    };
    tokio::task::spawn_local(async move {
        let exchange = async { relay.pass(Incoming::receive(lease, transport.address(outgoing)?).await?).await };
        let given_up = async {
            answer.closed().await;
            tokio::time::sleep(Duration::from_nanos(ORPHAN_READ_TIMEOUT)).await;
        };
        let result = tokio::select! { result = exchange => result, () = given_up => return };
        match result {
            Ok((response, stream)) => {
                let _ = answer.send(Ok(response));
                if let Some(stream) = stream {
                    relay.pump(stream).await;
                }
            }
            Err(failure) => {
                relay.fail(&failure);
                let _ = answer.send(Err(failure));
            }
        }
    });
    let mut response = match answered.await.map_err(|_| Cut)? {
        Ok(response) => response,
        Err(failure) if failure.cut => return Err(Cut),
        Err(failure) => return Ok(bad_gateway(&call, handle.as_ref(), &failure)),
    };
    match response.body_mut() {
        Body::Stream(frames) => {
            let inner = std::mem::replace(frames, futures_util::stream::empty().boxed_local());
            let note_end = move |_: &_| {
                if handle.as_ref().is_some_and(|handle| handle.task().has_answered()) {
                    hang_up_guard.disarm();
                }
            };
            *frames = inner.inspect(note_end).boxed_local();
        }
        Body::Whole(bytes, trailers) => {
            hang_up_guard.disarm();
            let (head, ()) = Response::new(()).into_parts();
            if operation == Operation::ExtendedCard
                && let Ok(Reply::Card(extended)) =
                    a2a::decode_reply(call.responder.dialect, operation, &head, bytes, trailers.as_deref())
            {
                let card = a2a::read_card(&card(shared, &call.head, call.address, real, &json!(extended)));
                return Ok(respond::encoded(call.responder.reply(&Reply::Card(Box::new(card.unwrap_or_default())))));
            }
        }
    }
    Ok(response)
}

fn bad_gateway(call: &ServerCall, handle: Option<&Arc<TaskHandle>>, failure: &Failure) -> Response<Body> {
    if handle.is_none() {
        let example = || {
            let mut secrets = Secrets::default();
            secrets.add_request(&call.head.uri, &call.head.headers);
            secrets.scrub(&failure.fault.detail)
        };
        call.worker.observed.borrow_mut().errors.add(&call.agent().name, &failure.fault.cause, 1, example);
    }
    let mut encoded = call
        .responder
        .error(&ErrorKind::Unavailable.because(format_args!("the tapped agent failed: {}", failure.fault.cause)));
    if call.responder.dialect != Dialect::Grpc {
        encoded.status = StatusCode::BAD_GATEWAY;
    }
    respond::encoded(encoded)
}

/// The task that a request starts or is about, if the tap follows it, and whether it is part of one of our traces.
fn handle_for(call: &ServerCall, request: &Request) -> Result<(Option<Arc<TaskHandle>>, bool), Error> {
    let (shared, agent) = (call.shared(), call.address.agent);
    let known = |id: &String| shared.taps.open.lock().get(&(agent, id.clone())).map(|(handle, _)| handle.clone());
    Ok(match request {
        Request::Send(send) | Request::Stream(send) if send.message.task_id.is_empty() => {
            let external = ExternalCaller::new(call, &send.message, send.metadata.as_ref());
            let handle = call.worker.engine(|engine, now| {
                let (lineage, parent) = external.place(&call.worker, engine, now)?;
                let handle = TaskHandle::new(shared, agent, lineage, None);
                handle.set_real_task(shared, engine.begin_real_task(now, agent, lineage, parent, shared.has_load));
                Ok(handle)
            })?;
            (Some(handle), matches!(external.call.context, InboundContext::Caller(_) | InboundContext::Trace { .. }))
        }
        Request::Send(send) | Request::Stream(send) => {
            let handle = known(&send.message.task_id).inspect(|handle| {
                handle.task().start_turn();
                handle.start_real_turn(&call.worker);
            });
            (handle, false)
        }
        Request::GetTask(get) => (known(&get.id), false),
        Request::Cancel(task) | Request::Subscribe(task) => (known(&task.id), false),
        _ => (None, false),
    })
}
