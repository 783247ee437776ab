//! Carries out one command of the engine: a send, an answer, a poll or a cancel.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use http_body_util::Full;

use super::{
    handle::{Session, TaskHandle},
    real::RealAgent,
    stream,
    transport::{Failure, Transport},
};
use crate::{
    a2a::{self, EventReader, Fault, Operation, Request, TaskRef},
    base::{random::Key, units::nanos},
    engine::{ClientCommand, CommandKind, Envelope, ResponseMetadata},
    http::{Affinity, Incoming, Lease, retry_after},
    live::worker::Worker,
    protocol::client::{EventSource, Outbound},
    scenario::{AgentId, Via},
};

/// Makes the exchanges of one command.
pub struct CommandRunner {
    pub worker: Rc<Worker>,
    pub transport: Rc<Transport>,
    pub handle: Arc<TaskHandle>,
    pub envelope: Envelope,
    /// `None` for a mock.
    affinity: Option<Rc<Affinity>>,
}

/// Holds or stops a call on its way to a real agent, as the scenario's faults say.
pub async fn inject_faults(worker: &Worker, agent: AgentId, key: Key) -> Result<(), Fault> {
    let Some(until) = worker.shared.plan.agent(agent).fault_hold_until(worker.shared.now(), key) else {
        return Err(Fault::new(
            "injected fault",
            "the scenario's `faults` stopped this call before it reached the agent",
        ));
    };
    worker.sleep_until(until).await;
    Ok(())
}

pub async fn carry_out(worker: Rc<Worker>, command: ClientCommand<Arc<TaskHandle>>) {
    let ClientCommand { envelope, kind } = command;
    let handle = match &kind {
        CommandKind::Send(..) => TaskHandle::new(&worker.shared, envelope.agent, envelope.lineage, Some(envelope)),
        CommandKind::Answer(handle, _) | CommandKind::Poll(handle) | CommandKind::Cancel(handle) => handle.clone(),
    };
    if let CommandKind::Send(Some(earlier), _) = &kind
        && earlier.agent == handle.agent
        && let (Some(before), Some(mut session)) = (earlier.session(), handle.session())
    {
        *session = Session { poll_after: 0, ..before.clone() };
    }
    let transport = worker.client.transport(&worker, envelope.agent, worker.shared.plan.call(envelope.call).wire);
    let affinity = worker.shared.real(envelope.agent).map(|_| worker.client.affinities.of(&handle, &transport.pool));
    let call = CommandRunner { worker, transport, handle, envelope, affinity };
    let result = match kind {
        CommandKind::Send(..) | CommandKind::Answer(..) => call.take_turn(&kind).await,
        CommandKind::Poll(_) => Box::pin(call.poll()).await,
        // A cancel is best effort: the task may just have ended.
        CommandKind::Cancel(_) => Box::pin(call.cancel()).await.or(Ok(())),
    };
    if let Err(failure) = result {
        call.handle.fail(&call.worker, &failure);
    }
    if let Some(affinity) = call.affinity {
        call.worker.client.affinities.keep(&call.handle, affinity);
    }
}

impl CommandRunner {
    pub fn is_real(&self) -> bool {
        self.worker.shared.real(self.envelope.agent).is_some()
    }

    fn message(&self, kind: &CommandKind<Arc<TaskHandle>>) -> Request {
        let shared = &self.worker.shared;
        let outbound = Outbound {
            plan: &shared.plan,
            propagator: &shared.propagator,
            envelope: &self.envelope,
            is_real: self.is_real(),
            tag: shared.services.tag().filter(|_| self.is_real()),
        };
        match kind {
            CommandKind::Send(earlier, metadata) => {
                let context_id = earlier.as_ref().map(|earlier| earlier.task().context_id.clone());
                let webhook =
                    (self.envelope.lineage.via == Via::Push).then(|| shared.inbox.expect(&self.worker, &self.handle));
                outbound.first(context_id.unwrap_or_default(), metadata.as_deref(), webhook)
            }
            CommandKind::Answer(_, number) => outbound.answer(&mut self.handle.task(), *number),
            CommandKind::Poll(_) | CommandKind::Cancel(_) => unreachable!("only a send or an answer takes a turn"),
        }
    }

    /// Encodes and addresses a request, with the credentials and trace context that a real agent gets.
    fn prepare(&self, mut request: Request) -> Result<hyper::Request<Full<Bytes>>, Failure> {
        let (shared, endpoint) = (&self.worker.shared, &self.transport.endpoint);
        request.tenant_mut().clone_from(&endpoint.tenant);
        let mut outgoing = a2a::encode_request(endpoint.dialect, &request);
        if let Some(real) = shared.real(self.envelope.agent) {
            real.credentials.add_to(&mut outgoing.headers);
            if let Some(session) = self.handle.session() {
                session.cookies.add_to(&mut outgoing.headers);
            }
            shared.propagator.write_trace_context(&mut outgoing.headers, &self.envelope.lineage);
        }
        shared.add_cluster_auth(self.envelope.agent, &mut outgoing.headers);
        self.transport.address(outgoing)
    }

    /// `make` builds the request again after a redirect or a 401, so the usual path needn't clone it.
    pub async fn send(&self, starts_turn: bool, make: impl Fn() -> Request) -> Result<Incoming, Failure> {
        let lease = match &self.affinity {
            Some(affinity) => affinity.lease(!starts_turn).await?,
            None => self.transport.pool.lease().await?,
        };
        let Some(real) = self.worker.shared.real(self.envelope.agent) else {
            return self.exchange(lease, self.prepare(make())?).await;
        };
        let token = real.tokens.as_ref().map(|(source, _)| (source, source.serial()));
        let request = self.prepare(make())?;
        if starts_turn {
            self.handle.start_real_turn(&self.worker);
        }
        let mut incoming = self.exchange(lease, request).await?;
        if incoming.is_redirect() {
            incoming = Box::pin(self.transport.redirect(&real.fetcher, self.prepare(make())?, incoming)).await?;
        }
        match token {
            Some((_, serial)) if incoming.is_unauthorized() => {
                incoming = Box::pin(self.send_with_new_token(real, serial, incoming, make)).await?;
            }
            Some((source, _)) => source.note_accepted(),
            None => {}
        }
        if let Some(Session { cookies, secrets, poll_after }) = self.handle.session().as_deref_mut() {
            cookies.take_from(&incoming.head.headers, secrets);
            if let Some(wait) = retry_after(&incoming.head.headers) {
                *poll_after = self.worker.shared.now().saturating_add(nanos(wait));
            }
        }
        Ok(incoming)
    }

    async fn exchange(&self, lease: Lease, request: hyper::Request<Full<Bytes>>) -> Result<Incoming, Failure> {
        let incoming = Incoming::receive(lease, request).await;
        self.worker.observed.borrow_mut().counts.stale_connections += self.transport.pool.stale.take();
        Ok(incoming?)
    }

    /// After a 401, renews the token and sends again. That is safe, since the agent did no work.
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
        self.worker.observed.borrow_mut().reauthorized += u64::from(self.envelope.lineage.is_measured());
        self.count_request();
        let mut incoming = self.exchange(self.transport.pool.lease().await?, self.prepare(make())?).await?;
        if incoming.is_redirect() {
            incoming = self.transport.redirect(&real.fetcher, self.prepare(make())?, incoming).await?;
        }
        if !incoming.is_unauthorized() {
            source.note_accepted();
        }
        Ok(incoming)
    }

    async fn take_turn(&self, kind: &CommandKind<Arc<TaskHandle>>) -> Result<(), Failure> {
        let (dialect, via) = (self.transport.endpoint.dialect, self.envelope.lineage.via);
        let operation = if via == Via::Stream { Operation::Stream } else { Operation::Send };
        let sent = self.worker.shared.now();
        if self.is_real()
            && matches!(kind, CommandKind::Send(..))
            && !self.worker.shared.plan.agent(self.envelope.agent).faults.is_empty()
        {
            Box::pin(inject_faults(&self.worker, self.envelope.agent, self.envelope.lineage.key)).await?;
        }
        // The box is freed once the reply begins, so an open stream doesn't keep its 2 kB.
        let mut incoming = Box::pin(self.send(true, || self.message(kind))).await?;
        if let Some(wait) = retry_after(&incoming.head.headers) {
            self.handle.task().response = ResponseMetadata::retry_after(nanos(wait));
        }
        if let Some(reader) = EventReader::for_reply(dialect, operation, &incoming.head) {
            return Box::pin(stream::follow(self, incoming, reader, sent)).await;
        }
        let waits = matches!(via, Via::Blocking | Via::Stream);
        let is_over = self
            .take_reply(&mut incoming, operation, if waits { EventSource::Reply } else { EventSource::Opening })
            .await?;
        drop(incoming);
        // The specification lets a blocking send return before the turn is over.
        if waits && !is_over { Box::pin(self.follow_early_reply(sent)).await } else { Ok(()) }
    }

    /// Reads a task or a message and reports it. Returns whether the turn is over.
    pub async fn take_reply(
        &self,
        incoming: &mut Incoming,
        operation: Operation,
        source: EventSource,
    ) -> Result<bool, Failure> {
        let reply = incoming.reply(self.transport.endpoint.dialect, operation).await?;
        let is_over = reply.into_event().is_some_and(|event| self.handle.see(&self.worker.shared, &event, source));
        self.handle.task().check_followable()?;
        self.handle.report(&self.worker);
        Ok(is_over)
    }

    async fn cancel(&self) -> Result<(), Failure> {
        let cancel = || Request::Cancel(TaskRef { id: self.handle.task().task_id.clone(), ..TaskRef::default() });
        self.take_reply(&mut self.send(false, cancel).await?, Operation::Cancel, EventSource::Reply).await.map(drop)
    }

    pub fn count_request(&self) {
        self.worker.engine(|engine, _| engine.count_request(&self.envelope.lineage));
    }
}
