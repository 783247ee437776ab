//! A real agent's place on our port: calls pass through to it and are measured as a hop.

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Response, StatusCode,
    body::Frame,
    header::{self, HeaderName},
    http::request::Parts,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    cards,
    outsider::{Listening, Outsider, Recent},
    respond::{self, Answer},
    route::{Address, Call, refusal},
};
use crate::{
    a2a::{
        self, Dialect, Error, ErrorKind, Event, EventReader, Fault, Operation, Outgoing, Reply, Request, SendRequest,
    },
    engine::Clue,
    live::{
        client::{Failure, Incoming, Line, Link, RealAgent, Source, suffer_faults},
        hub::Hub,
        net::{Body, Cut, read_whole},
        worker::Worker,
    },
    random::Key,
    scenario::AgentId,
    units::Nanos,
};

/// How long a real agent is still read after its caller has hung up, to learn what the task cost.
const ORPHAN_LIFE: Duration = Duration::from_secs(300);
/// These describe one connection, and compression would hide the reply from the tap.
const NOT_FORWARDED: [HeaderName; 8] = [
    header::HOST,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::ACCEPT_ENCODING,
    header::EXPECT,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("grpc-accept-encoding"),
];

/// With when it was last heard of.
type OpenTask = (Arc<Link>, Nanos);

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

    fn remember(&self, hub: &Hub, link: &Arc<Link>) {
        let (id, has_ended) =
            Some(link.watch()).map(|watch| (watch.task_id.clone(), watch.state.is_terminal())).unwrap_or_default();
        if has_ended {
            self.open.lock().remove(&(link.agent, id));
        } else if !id.is_empty() {
            self.open.lock().insert((link.agent, id), (link.clone(), hub.now()));
        }
    }
}

/// A real agent's card with the tap's addresses. Its signatures no longer hold, so they go.
pub fn card(hub: &Hub, head: &Parts, address: Address, real: &RealAgent, original: &Value) -> Value {
    let tapped = |interface: &a2a::Interface| {
        let dialect =
            Dialect::of(interface).filter(|&dialect| real.tapped.iter().any(|endpoint| endpoint.dialect == dialect))?;
        Some(cards::interface(hub, head, address, dialect))
    };
    let mut interfaces: Vec<_> = real.card.card.supported_interfaces.iter().filter_map(tapped).collect();
    interfaces.dedup();
    let mut card = original.as_object().cloned().unwrap_or_default();
    let had_new_shape = card.contains_key("supportedInterfaces") || card.contains_key("supported_interfaces");
    card.retain(|key, _| {
        !["signatures", "url", "additionalInterfaces", "supported_interfaces", "preferredTransport"]
            .contains(&key.as_str())
    });
    if let Some(old) = interfaces.iter().find(|interface| interface.protocol_version == "0.3") {
        card.extend([("url".to_owned(), json!(old.url)), ("preferredTransport".to_owned(), json!("JSONRPC"))]);
    }
    if had_new_shape {
        card.insert("supportedInterfaces".to_owned(), json!(interfaces));
    }
    card.into()
}

pub async fn forward(call: Call, request: Request, body: Bytes) -> Answer {
    let (operation, dialect) = (request.operation(), call.responder.dialect);
    let refuse =
        |error: &Error| Ok(refusal(&call.worker, &call.head, &call.responder, Some(call.address.agent), error));
    let Some((real, endpoint)) = call
        .hub()
        .real(call.address.agent)
        .and_then(|real| Some((real, real.tapped.iter().find(|endpoint| endpoint.dialect == dialect)?)))
    else {
        return refuse(
            &ErrorKind::VersionNotSupported.because(format_args!("the tapped agent's card doesn't offer {dialect}")),
        );
    };
    if let Err(fault) =
        suffer_faults(&call.worker, call.address.agent, Key::seeded(call.hub().plan.seed).at(call.worker.serial()))
            .await
    {
        return Ok(bad_gateway(&call, None, &fault.into()));
    }
    let line = call.worker.calls.tap_line(call.address.agent, endpoint);
    let lease = match line.pool.lease().await {
        Ok(lease) => lease,
        Err(error) => return Ok(bad_gateway(&call, None, &error.into())),
    };
    let (link, is_traced) = match link_for(&call, &request) {
        Ok(found) => found,
        Err(error) => return refuse(&error),
    };
    let source = match &request {
        Request::Send(SendRequest { configuration: Some(settings), .. }) if settings.return_immediately => {
            Source::Opening
        }
        _ => Source::Reply,
    };
    let mut outgoing = readdress(&call, &line, request, body);
    // Our own trace goes on with this hop as the parent. Anyone else's passes as it came.
    link.iter()
        .filter(|_| is_traced)
        .for_each(|link| call.hub().stamp.write_trace_context(&mut outgoing.headers, &link.lineage));
    let starts_turn = matches!(operation, Operation::Send | Operation::Stream);
    let mut listening = Listening::new(&call, link.as_ref().and_then(|link| link.real_task()).filter(|_| starts_turn));

    // The exchange has a task of its own, so that it outlives a caller that hangs up.
    let (mut answer, answered) = tokio::sync::oneshot::channel();
    let onlooker = Onlooker { worker: call.worker.clone(), link: link.clone(), dialect, operation, source };
    tokio::task::spawn_local(async move {
        let exchange = async { onlooker.pass(Incoming::receive(lease, line.address(outgoing)?).await?).await };
        let given_up = async {
            answer.closed().await;
            tokio::time::sleep(ORPHAN_LIFE).await;
        };
        let result = tokio::select! { result = exchange => result, () = given_up => return };
        if let (Err(failure), Some(link), true) = (&result, &onlooker.link, starts_turn) {
            link.fail(&onlooker.worker, failure);
        }
        if let Ok((response, Some(pump))) = result {
            let _ = answer.send(Ok(response));
            onlooker.pump(pump).await;
        } else {
            let _ = answer.send(result.map(|(response, _)| response));
        }
    });
    let mut response = match answered.await.map_err(|_| Cut)? {
        Ok(response) => response,
        Err(failure) if failure.cut => return Err(Cut),
        Err(failure) => return Ok(bad_gateway(&call, link.as_ref(), &failure)),
    };
    match response.body_mut() {
        Body::Stream(frames) => {
            let inner = std::mem::replace(frames, futures_util::stream::empty().boxed_local());
            let note_end = move |_: &_| {
                link.iter().filter(|link| link.watch().state.ends_turn()).for_each(|_| listening.heard_the_end())
            };
            *frames = inner.inspect(note_end).boxed_local();
        }
        Body::Whole(bytes, trailers) => {
            listening.heard_the_end();
            if operation == Operation::ExtendedCard {
                let (head, ()) = Response::new(()).into_parts();
                if let Ok(Reply::Card(extended)) =
                    a2a::decode_reply(dialect, operation, &head, bytes, trailers.as_deref())
                {
                    let card = a2a::read_card(&card(call.hub(), &call.head, call.address, real, &json!(extended)))
                        .unwrap_or_default();
                    return Ok(respond::encoded(call.responder.reply(&Reply::Card(Box::new(card)))));
                }
            }
        }
    }
    Ok(response)
}

fn bad_gateway(call: &Call, link: Option<&Arc<Link>>, failure: &Failure) -> Response<Body> {
    if link.is_none() {
        call.worker
            .observed
            .borrow_mut()
            .errors
            .add(&call.agent().name, &failure.fault.cause, 1, || failure.fault.detail.clone());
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
fn link_for(call: &Call, request: &Request) -> Result<(Option<Arc<Link>>, bool), Error> {
    let (hub, agent) = (call.hub(), call.address.agent);
    let known = |id: &String| hub.taps.open.lock().get(&(agent, id.clone())).map(|(link, _)| link.clone());
    Ok(match request {
        Request::Send(send) | Request::Stream(send) if send.message.task_id.is_empty() => {
            let outsider = Outsider::new(call, &send.message, send.metadata.as_ref());
            let link = call.worker.engine(|engine, now| {
                let (lineage, sponsor) = outsider.place(&call.worker, engine, now)?;
                let link = Link::new(hub, agent, lineage, None);
                link.adopt_real(hub, engine.begin_real(now, agent, lineage, sponsor, hub.has_load));
                Ok(link)
            })?;
            (Some(link), matches!(outsider.clue, Clue::Caller(_) | Clue::Trace { .. }))
        }
        Request::Send(send) | Request::Stream(send) => {
            let link = known(&send.message.task_id).inspect(|link| {
                link.watch().start_turn();
                link.start_real_turn(&call.worker);
            });
            (link, false)
        }
        Request::GetTask(get) => (known(&get.id), false),
        Request::Cancel(task) | Request::Subscribe(task) => (known(&task.id), false),
        _ => (None, false),
    })
}

/// The request as it came, for the agent's own address. Only a tenant has to be rewritten.
fn readdress(call: &Call, line: &Line, mut request: Request, body: Bytes) -> Outgoing {
    let is_unchanged = request.tenant() == line.endpoint.tenant;
    request.tenant_mut().clone_from(&line.endpoint.tenant);
    let mut outgoing = a2a::encode_request(line.endpoint.dialect, &request);
    if is_unchanged {
        (outgoing.method, outgoing.body) = (call.head.method.clone(), body.into());
    } else if let Some(id) =
        serde_json::from_slice::<Value>(&body).ok().and_then(|mut envelope| envelope.get_mut("id").map(Value::take))
        && let Ok(mut envelope @ Value::Object(_)) = serde_json::from_slice(&outgoing.body)
        && envelope.get("jsonrpc").is_some()
    {
        envelope["id"] = id;
        outgoing.body = envelope.to_string().into();
    }
    let ours = std::mem::replace(&mut outgoing.headers, forwarded(&call.head.headers));
    // The version may have come in the query.
    ours.get(a2a::VERSION_HEADER)
        .filter(|_| call.head.uri.query().is_some())
        .inspect(|&version| _ = outgoing.headers.insert(a2a::VERSION_HEADER, version.clone()));
    if let Some(query) = call.head.uri.query().filter(|_| line.endpoint.dialect != Dialect::Grpc) {
        outgoing.path = format!(
            "{}?{query}",
            outgoing
                .path
                .split('?')
                .next()
                .filter(|path| !path.is_empty())
                .unwrap_or(if line.endpoint.url.path().ends_with('/') { "/" } else { "" })
        );
    }
    outgoing
}

fn forwarded(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    NOT_FORWARDED.iter().for_each(|name| _ = headers.remove(name));
    headers
}

/// Reads a reply on its way through.
struct Onlooker {
    worker: Rc<Worker>,
    link: Option<Arc<Link>>,
    dialect: Dialect,
    operation: Operation,
    source: Source,
}

/// A stream that is still to be passed on.
type Pump = (Incoming, EventReader, flume::Sender<Result<Frame<Bytes>, Cut>>);

impl Onlooker {
    fn see(&self, event: &Event, source: Source) -> bool {
        self.link.as_ref().is_some_and(|link| link.see(&self.worker.hub, event, source))
    }

    fn report(&self) {
        if let Some(link) = &self.link {
            self.worker.hub.taps.remember(&self.worker.hub, link);
            link.report(&self.worker);
        }
    }

    /// An error ends the task only if it is the answer to a send: a failed poll says nothing of it.
    fn fail(&self, fault: Fault) {
        self.link
            .iter()
            .filter(|_| matches!(self.operation, Operation::Send | Operation::Stream))
            .for_each(|link| link.fail(&self.worker, &fault.clone().into()));
    }

    async fn pass(&self, mut incoming: Incoming) -> Result<(Response<Body>, Option<Pump>), Failure> {
        let mut response = respond::empty(incoming.head.status);
        *response.headers_mut() = forwarded(&incoming.head.headers);
        if let Some(reader) = EventReader::for_reply(self.dialect, self.operation, &incoming.head) {
            let (frames, to_caller) = flume::bounded(16);
            *response.body_mut() = Body::Stream(to_caller.into_stream().boxed_local());
            return Ok((response, Some((incoming, reader, frames))));
        }
        let (body, trailers) = read_whole(&mut incoming.body).await?.ok_or_else(Fault::oversized)?;
        match a2a::decode_reply(self.dialect, self.operation, &incoming.head, &body, trailers.as_deref())
            .map(Reply::into_event)
        {
            Ok(event) => event.iter().for_each(|event| {
                self.see(event, self.source);
                self.report();
            }),
            Err(fault) => self.fail(fault),
        }
        *response.body_mut() = Body::Whole(body, trailers);
        Ok((response, None))
    }

    async fn pump(&self, (mut incoming, reader, frames): Pump) {
        let (mut reader, mut source, mut is_over) = (Some(reader), Source::Opening, self.link.is_none());
        loop {
            let frame = match tokio::time::timeout(
                if is_over { Duration::from_secs(1) } else { ORPHAN_LIFE },
                incoming.body.frame(),
            )
            .await
            {
                Ok(Some(frame)) => frame,
                Ok(None) => return,
                Err(_) if frames.is_disconnected() => return,
                Err(_) => continue,
            };
            let mut input = frame.as_ref().ok().and_then(Frame::data_ref).map_or(&[][..], |data| data);
            let mut read =
                frame.as_ref().ok().and_then(Frame::trailers_ref).map_or(Ok(()), EventReader::check_trailers);
            while let (Some(events), Ok(())) = (&mut reader, &read) {
                match events.next(&mut input) {
                    Ok(Some(event)) => is_over = self.see(&event, std::mem::replace(&mut source, Source::Stream)),
                    Ok(None) => break,
                    Err(fault) => read = Err(fault),
                }
            }
            self.report();
            if let Err(fault) = read {
                self.fail(fault);
                (reader, is_over) = (None, true);
            }
            if frames.send_async(frame.map_err(|_| Cut)).await.is_err() && is_over {
                return;
            }
        }
    }
}
