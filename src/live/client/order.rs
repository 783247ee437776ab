//! Carries out one order of the engine: a send, an answer, a poll or a cancel.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use http_body_util::Full;

use super::{
    exchange::{Failure, Line},
    link::Link,
    real::RealAgent,
    stream,
    watch::Source,
};
use crate::{
    a2a::{
        self, Content, EventReader, Fault, Message, Operation, Part, Request, Role, SendConfiguration, SendRequest,
        TaskRef, TaskState,
    },
    base::{random::Key, units::nanos},
    engine::{Envelope, Order, OrderKind, Remarks},
    http::{Incoming, Lease, retry_after},
    live::{terms, worker::Worker},
    scenario::{self, Body, Via},
};

/// One attempt's exchanges with its agent.
pub struct Errand {
    pub worker: Rc<Worker>,
    pub line: Rc<Line>,
    pub link: Arc<Link>,
    pub envelope: Envelope,
}

pub fn wire_part(part: &scenario::Part) -> Part {
    let content = match &part.body {
        Body::Text(text) => Content::Text(text.clone()),
        Body::Data(json) => Content::Data(a2a::value_from_json(json)),
        Body::Raw(bytes) => Content::Raw(bytes.clone()),
        Body::Url(url) => Content::Url(url.clone()),
    };
    Part {
        content: Some(content),
        metadata: None,
        filename: part.filename.clone(),
        media_type: part.media_type.clone(),
    }
}

/// What a scenario's faults do to a call on its way to a real agent: a freeze holds it, and an error stops it.
pub async fn suffer_faults(worker: &Worker, agent: scenario::AgentId, task: Key) -> Result<(), Fault> {
    let (agent, now) = (worker.hub.plan.agent(agent), worker.hub.now());
    if agent.fault(0, now, task).is_some() {
        return Err(Fault::new(
            "injected fault",
            "the scenario's `faults` stopped this call before it reached the agent",
        ));
    }
    worker.sleep_until(agent.finish(0, now, 0)).await;
    Ok(())
}

pub async fn carry_out(worker: Rc<Worker>, order: Order<Arc<Link>>) {
    let Order { envelope, kind } = order;
    let link = match &kind {
        OrderKind::Send(..) => Link::new(&worker.hub, envelope.agent, envelope.lineage, Some(envelope)),
        OrderKind::Answer(link, _) | OrderKind::Poll(link) | OrderKind::Cancel(link) => link.clone(),
    };
    if let OrderKind::Send(Some(earlier), _) = &kind
        && earlier.agent == link.agent
        && let (Some(before), Some(now)) = (&earlier.watch().more, &mut link.watch().more)
    {
        now.cookies.clone_from(&before.cookies);
        now.secrets.clone_from(&before.secrets);
    }
    let line = worker.calls.line(&worker, envelope.agent, worker.hub.plan.call(envelope.call).wire);
    let errand = Errand { worker, line, link, envelope };
    let result = match kind {
        OrderKind::Send(..) | OrderKind::Answer(..) => errand.take_turn(&kind).await,
        OrderKind::Poll(_) => Box::pin(errand.poll()).await,
        // A cancel is best effort: the task may just have ended.
        OrderKind::Cancel(_) => Box::pin(errand.cancel()).await.or(Ok(())),
    };
    if let Err(failure) = result {
        errand.link.fail(&errand.worker, &failure);
    }
}

impl Errand {
    pub fn is_real(&self) -> bool {
        self.worker.hub.real(self.envelope.agent).is_some()
    }

    fn message(&self, kind: &OrderKind<Arc<Link>>) -> Request {
        let (hub, Envelope { lineage, call: call_id, .. }) = (&self.worker.hub, self.envelope);
        let call = hub.plan.call(call_id);
        let mut message = Message { role: Role::User.into(), ..Message::default() };
        let mut configuration = matches!(call.via, Via::Poll | Via::Push)
            .then(|| SendConfiguration { return_immediately: true, ..SendConfiguration::default() });
        message.metadata = call.metadata.as_ref().and_then(a2a::struct_from_json);
        if let &OrderKind::Answer(_, number) = kind {
            let mut watch = self.link.watch();
            watch.start_turn();
            let question = watch.more.as_ref().map_or("", |more| &more.answer.said);
            message.parts = vec![Part::text(call.answer_text(question, number.into()))];
            message.message_id = hub.stamp.id(&[lineage.key.0, u64::from(number) + 1]);
            (message.task_id, message.context_id) = (watch.task_id.clone(), watch.context_id.clone());
        } else {
            message.parts = match &call.content {
                scenario::Content::Parts(parts) => parts.iter().map(wire_part).collect(),
                _ => {
                    // A real agent's model would otherwise still have the last run's filler in its cache.
                    let salt = if self.is_real() { hub.stamp.salt() } else { 0 };
                    vec![Part::text(hub.plan.message_text(call_id, lineage.request, lineage.key, salt))]
                }
            };
            message.message_id = hub.stamp.id(&[lineage.key.0, 0]);
            hub.stamp.write_lineage(&mut message.metadata, &lineage);
            if let OrderKind::Send(_, Some(terms)) = kind {
                terms.message.inspect(|same| message.message_id = hub.stamp.id(&[same.0, 0]));
                if !self.is_real() {
                    terms::write_terms(&mut message.metadata, terms);
                }
            }
            if let OrderKind::Send(Some(earlier), _) = kind {
                message.context_id.clone_from(&earlier.watch().context_id);
            }
            if let (Via::Push, Some(configuration)) = (call.via, &mut configuration) {
                configuration.task_push_notification_config = Some(hub.inbox.expect(&self.worker, &self.link));
            }
        }
        let metadata = call.request_metadata.as_ref().and_then(a2a::struct_from_json);
        let send =
            SendRequest { message, configuration: configuration.map(Box::new), metadata, ..SendRequest::default() };
        if call.via == Via::Stream { Request::Stream(send) } else { Request::Send(send) }
    }

    /// Encodes and addresses a request, with the credentials and trace context that a real agent gets.
    fn prepare(&self, mut request: Request) -> Result<hyper::Request<Full<Bytes>>, Failure> {
        let (hub, endpoint) = (&self.worker.hub, &self.line.endpoint);
        request.tenant_mut().clone_from(&endpoint.tenant);
        let mut outgoing = a2a::encode_request(endpoint.dialect, &request);
        if let Some(real) = hub.real(self.envelope.agent) {
            real.credentials.add_to(&mut outgoing.headers);
            if let Some(more) = &self.link.watch().more {
                more.cookies.add_to(&mut outgoing.headers);
            }
            hub.stamp.write_trace_context(&mut outgoing.headers, &self.envelope.lineage);
        }
        hub.show_pass(self.envelope.agent, &mut outgoing.headers);
        self.line.address(outgoing)
    }

    /// `make` is called again if the request has to go out again, which spares every other call a copy.
    pub async fn send(&self, starts_turn: bool, make: impl Fn() -> Request) -> Result<Incoming, Failure> {
        let lease = self.line.pool.lease().await?;
        let Some(real) = self.worker.hub.real(self.envelope.agent) else {
            return self.exchange(lease, self.prepare(make())?).await;
        };
        let token = real.tokens.as_ref().map(|(source, _)| (source, source.serial()));
        let request = self.prepare(make())?;
        if starts_turn {
            self.link.start_real_turn(&self.worker);
        }
        let mut incoming = self.exchange(lease, request).await?;
        if incoming.is_redirect() {
            incoming = Box::pin(self.line.redirect(&real.fetcher, self.prepare(make())?, incoming)).await?;
        }
        match token {
            Some((_, serial)) if incoming.is_unauthorized() => {
                incoming = Box::pin(self.send_with_new_token(real, serial, incoming, make)).await?;
            }
            Some((source, _)) => source.note_accepted(),
            None => {}
        }
        if let Some(more) = &mut self.link.watch().more {
            more.cookies.take_from(&incoming.head.headers, &mut more.secrets);
            if let Some(wait) = retry_after(&incoming.head.headers) {
                more.poll_after = self.worker.hub.now().saturating_add(nanos(wait));
            }
        }
        Ok(incoming)
    }

    async fn exchange(&self, lease: Lease, request: hyper::Request<Full<Bytes>>) -> Result<Incoming, Failure> {
        let incoming = Incoming::receive(lease, request).await;
        self.worker.observed.borrow_mut().counts.stale_connections += self.line.pool.stale.take();
        Ok(incoming?)
    }

    /// A token can be revoked before its time. The agent has not acted on a request that it refused for that.
    async fn send_with_new_token(
        &self,
        real: &RealAgent,
        serial: u64,
        refusal: Incoming,
        make: impl Fn() -> Request,
    ) -> Result<Incoming, Failure> {
        let Some((source, _)) = &real.tokens else { return Ok(refusal) };
        let replaced = source.replace(serial, &real.fetcher, &real.credentials).await;
        if !replaced.inspect_err(|error| real.note_failed_renewal(&self.worker, error)).unwrap_or(false) {
            return Ok(refusal);
        }
        refusal.finish().await;
        self.worker.observed.borrow_mut().reauthorized += u64::from(self.envelope.lineage.standing.is_measured());
        self.count_request();
        let mut incoming = self.exchange(self.line.pool.lease().await?, self.prepare(make())?).await?;
        if incoming.is_redirect() {
            incoming = self.line.redirect(&real.fetcher, self.prepare(make())?, incoming).await?;
        }
        if !incoming.is_unauthorized() {
            source.note_accepted();
        }
        Ok(incoming)
    }

    async fn take_turn(&self, kind: &OrderKind<Arc<Link>>) -> Result<(), Failure> {
        let (dialect, via) = (self.line.endpoint.dialect, self.envelope.lineage.via);
        let operation = if via == Via::Stream { Operation::Stream } else { Operation::Send };
        let sent = self.worker.hub.now();
        if self.is_real()
            && matches!(kind, OrderKind::Send(..))
            && !self.worker.hub.plan.agent(self.envelope.agent).faults.is_empty()
        {
            Box::pin(suffer_faults(&self.worker, self.envelope.agent, self.envelope.lineage.key)).await?;
        }
        let mut incoming = self.send(true, || self.message(kind)).await?;
        if let Some(wait) = retry_after(&incoming.head.headers) {
            self.link.watch().remarks = Remarks::retry_after(nanos(wait));
        }
        if let Some(reader) = EventReader::for_reply(dialect, operation, &incoming.head) {
            return Box::pin(stream::follow(self, incoming, reader, sent)).await;
        }
        let waits = matches!(via, Via::Blocking | Via::Stream);
        let is_over =
            self.take_reply(&mut incoming, operation, if waits { Source::Reply } else { Source::Opening }).await?;
        drop(incoming);
        // The specification lets a blocking send return before the turn is over.
        if waits && !is_over { Box::pin(self.follow_early_reply(sent)).await } else { Ok(()) }
    }

    /// Reads a task or a message and reports it. Returns whether the turn is over.
    pub async fn take_reply(
        &self,
        incoming: &mut Incoming,
        operation: Operation,
        source: Source,
    ) -> Result<bool, Failure> {
        let reply = incoming.reply(self.line.endpoint.dialect, operation).await?;
        let is_over = reply.into_event().is_some_and(|event| self.link.see(&self.worker.hub, &event, source));
        self.check_followable()?;
        self.link.report(&self.worker);
        Ok(is_over)
    }

    /// A task that goes on must have a known state, and an id to be asked for by.
    pub fn check_followable(&self) -> Result<(), Fault> {
        let watch = self.link.watch();
        match watch.state {
            TaskState::Unspecified => {
                Err(Fault::new("unknown task state", "the task's state is missing, or is none that A2A defines"))
            }
            state if !state.is_terminal() && watch.task_id.is_empty() => Err(Fault::malformed("the task has no id")),
            _ => Ok(()),
        }
    }

    async fn cancel(&self) -> Result<(), Failure> {
        let cancel = || Request::Cancel(TaskRef { id: self.link.watch().task_id.clone(), ..TaskRef::default() });
        self.take_reply(&mut self.send(false, cancel).await?, Operation::Cancel, Source::Reply).await.map(drop)
    }

    pub fn count_request(&self) {
        self.worker.engine(|engine, _| engine.count_request(&self.envelope.lineage));
    }
}
