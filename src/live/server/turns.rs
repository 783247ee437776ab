//! Sends and subscriptions: starts or continues a task, and follows it for the caller.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{
    body::Frame,
    header::{CACHE_CONTROL, HeaderValue, RETRY_AFTER},
};

use super::{
    operations::{check_history_length, find, snapshot},
    outsider::{Listening, Outsider},
    record::{Entry, Log, Record},
    render::{Renderer, View},
    respond::{self, Answer, GARBAGE},
    route::Call,
    webhooks,
};
use crate::{
    a2a::{Error, ErrorKind, Message, Reply, Responder, Role, SendRequest},
    base::random::Key,
    engine::{Arrival, Terms},
    http::{Body, Cut, digest},
    live::{terms, worker::Worker},
    scenario::{Break, Program},
};

/// Events that are ready together go out in one frame of about this size.
const FRAME_BYTES: usize = 16 << 10;

/// A task, and where in its log a caller comes in.
pub struct Turn {
    record: Arc<Record>,
    /// The entries that the first snapshot covers.
    shown: usize,
    /// The first entry that can end this turn.
    start: usize,
    view: View,
    return_immediately: bool,
}

fn validate(message: &Message) -> Result<(), Error> {
    let missing = [
        (message.parts.is_empty(), "`message` with at least one part"),
        (message.message_id.is_empty(), "`message.messageId`"),
        (message.role() == Role::Unspecified, "`message.role`"),
        (message.parts.iter().any(|part| part.content.is_none()), "one of text, raw, url and data in each part"),
    ];
    missing
        .iter()
        .find(|(is_missing, _)| *is_missing)
        .map_or(Ok(()), |(_, what)| Err(ErrorKind::InvalidParams.because(format_args!("a send needs {what}"))))
}

/// Starts a task or answers one.
pub fn open(call: &Call, send: SendRequest) -> Result<Turn, Error> {
    let SendRequest { message, configuration, metadata, .. } = send;
    let configuration = configuration.map(|boxed| *boxed).unwrap_or_default();
    validate(&message)?;
    check_history_length(configuration.history_length)?;
    let webhook =
        configuration.task_push_notification_config.map(|config| webhooks::check(call, config)).transpose()?;
    let agent = call.agent();
    let is_follow_up = !message.task_id.is_empty();
    // The fleet's own message ids mean nothing, and `sim` has none to match.
    let message_id = if call.peer.is_own { "" } else { &message.message_id };
    let program = if agent.rules.is_empty() { None } else { agent.rule_for(&message.text(), message_id, is_follow_up) };
    let (record, start, shown) = if is_follow_up {
        answer(call, message, program)?
    } else {
        (start(call, message, metadata.as_ref(), program)?, 0, 1)
    };
    if let Some(webhook) = webhook {
        webhooks::register(call, &record, webhook, start)?;
    }
    Ok(Turn {
        record,
        shown,
        start,
        view: View::with_history(configuration.history_length),
        return_immediately: configuration.return_immediately,
    })
}

fn start(
    call: &Call,
    message: Message,
    request_metadata: Option<&crate::a2a::Struct>,
    program: Option<Program>,
) -> Result<Arc<Record>, Error> {
    let (worker, address) = (&call.worker, call.address);
    let own = call.peer.is_own.then(|| call.hub().stamp.read_lineage(message.metadata.as_ref())).flatten();
    let outsider = own.is_none().then(|| Outsider::new(call, &message, request_metadata));
    let by_id = || Terms {
        message: Some(Key(digest(message.message_id.as_bytes()) as u64 ^ call.owner as u64)),
        ..Terms::default()
    };
    let terms =
        if own.is_some() { terms::read_terms(message.metadata.as_ref()) } else { call.agent().dedupe.map(|_| by_id()) };
    let record = Record::new(worker.serial(), address.agent, call.owner, own.map(|lineage| lineage.via), message);
    let arrival = |lineage| Arrival { agent: address.agent, replica: address.replica, lineage, program, terms };
    worker
        .engine(|engine, now| match (own, outsider) {
            (_, Some(outsider)) => outsider
                .place(worker, engine, now)
                .map(|(lineage, sponsor)| engine.admit_outsider(arrival(lineage), sponsor, record.clone())),
            (lineage, None) => Ok(engine.admit(now, arrival(lineage.unwrap_or_default()), record.clone())),
        })
        .map(|task| record.log().task = Some(task))?;
    Ok(record)
}

/// A message to a task that isn't waiting for one joins its history, and the task carries on.
fn answer(call: &Call, message: Message, program: Option<Program>) -> Result<(Arc<Record>, usize, usize), Error> {
    let record = find(call, &message.task_id)?;
    if !message.context_id.is_empty()
        && message.context_id != (Renderer { hub: call.hub(), record: &record }).context_id()
    {
        return Err(ErrorKind::InvalidParams.because("`contextId` is not that of the task"));
    }
    let (start, resumed) = call.worker.engine(|engine, now| {
        let mut log = record.log();
        let task = log
            .task
            .filter(|_| !log.has_ended())
            .ok_or_else(|| ErrorKind::UnsupportedOperation.because("the task has ended, and takes no more messages"))?;
        log.hear(message);
        let start = log.entries.len();
        drop(log);
        Ok((start, engine.resume(now, task, program)))
    })?;
    Ok((record, start, start + usize::from(resumed)))
}

impl Turn {
    pub fn subscription(call: &Call, id: &str) -> Result<Self, Error> {
        let record = find(call, id)?;
        let log = record.log();
        if log.has_ended() {
            return Err(ErrorKind::UnsupportedOperation.because("the task has ended; use GetTask"));
        }
        let shown = log.entries.len();
        drop(log);
        Ok(Self { record, shown, start: shown, view: View::with_history(None), return_immediately: false })
    }

    /// Answers once: when the turn is over, or as soon as there is a task to show.
    pub async fn reply(self, call: Call) -> Answer {
        let mut listening = Listening::new(&call, self.record.log().task);
        let Call { worker, responder, head, .. } = call;
        drop(head);
        let mut searched = self.start;
        let end_of = |log: &Log| {
            if self.return_immediately {
                return (log.entries.len() >= self.shown).then_some(self.shown);
            }
            let from = std::mem::replace(&mut searched, log.entries.len());
            log.entries[from..].iter().position(Entry::ends_turn).map(|found| from + found + 1)
        };
        let end = self.record.wait(end_of).await;
        listening.heard_the_end();
        let renderer = Renderer { hub: &worker.hub, record: &self.record };
        let mut retry_after = 0;
        let mut response = snapshot(&responder, &self.record, Some(end), |log, end| {
            if let Entry::Status { closing, .. } = &log.entries[end - 1] {
                retry_after = closing.remarks.retry_after;
            }
            Reply::Sent(renderer.reply(log, end, self.view))
        })?;
        if retry_after > 0 && self.record.own_via.is_none() {
            response.headers_mut().insert(RETRY_AFTER, retry_after.div_ceil(1_000_000).into());
        }
        Ok(response)
    }

    /// Answers with a stream. A subscription outlives interrupts, and a send does if the agent says so.
    pub async fn stream(self, call: Call, is_subscription: bool) -> Answer {
        let stops_at_interrupt = !is_subscription && (call.peer.is_own || call.agent().serving.close_on_interrupt);
        let listening = Listening::new(&call, self.record.log().task.filter(|_| !is_subscription));
        let Call { worker, responder, head, .. } = call;
        drop(head);
        // An error that comes before anything is sent needs no stream to carry it.
        let early_break = |log: &Log| match log.entries.get(self.shown - 1..)? {
            [] => None,
            rest => Some(rest.iter().take_while(|entry| entry.state().is_some()).find_map(|entry| match entry {
                Entry::Broken { how, .. } => Some(*how),
                _ => None,
            })),
        };
        if let Some(how) = self.record.wait(early_break).await {
            return respond::broken(&responder, how);
        }
        let content_type = responder.stream_type();
        let mut feed = Feed { worker, responder, next: None, turn: self, stops_at_interrupt, listening, ending: None };
        let first = feed.ready_events(&feed.turn.record.clone().log()).unwrap_or_default();
        let body = match feed.ending {
            Some(Ending::Clean) => Body::Whole(first, feed.responder.trailers(None).map(Box::new)),
            _ => Body::Stream(
                stream::iter([Ok(Frame::data(first))]).chain(stream::unfold(feed, Feed::next_frame)).boxed_local(),
            ),
        };
        let mut response = respond::typed(content_type, body);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}

/// One reader's stream.
struct Feed {
    worker: Rc<Worker>,
    responder: Responder,
    turn: Turn,
    /// The next entry to send; `None` before the snapshot.
    next: Option<usize>,
    stops_at_interrupt: bool,
    listening: Listening,
    ending: Option<Ending>,
}

#[derive(Clone, Copy)]
enum Ending {
    Clean,
    Broken(Break),
    Sent,
}

impl Feed {
    /// Encodes what the log holds beyond this reader's place, if anything.
    fn ready_events(&mut self, log: &Log) -> Option<Bytes> {
        let renderer = Renderer { hub: &self.worker.hub, record: &self.turn.record };
        let mut out = Vec::new();
        while self.ending.is_none() && out.len() < FRAME_BYTES {
            let index = self.next.unwrap_or(self.turn.shown - 1);
            let Some(entry) = log.entries.get(index) else { break };
            let ends_turn = entry.ends_turn() && index >= self.turn.start;
            if ends_turn {
                self.listening.heard_the_end();
            }
            if let Entry::Broken { how, .. } = entry {
                if *how == Break::Error {
                    self.responder.write_stream_error(&mut out, &respond::staged_error());
                } else if *how == Break::Garbage {
                    out.extend_from_slice(GARBAGE.as_bytes());
                }
                self.ending = Some(Ending::Broken(*how));
                break;
            }
            let is_last =
                ends_turn && (self.stops_at_interrupt || entry.state().is_some_and(crate::a2a::TaskState::is_terminal));
            let view = View { artifacts: self.next.is_none() && Renderer::fits(log, index + 1), ..self.turn.view };
            let event =
                if self.next.is_none() { renderer.reply(log, index + 1, view) } else { renderer.event(log, index) };
            out.reserve(512);
            self.responder.write_event(&mut out, &event, is_last);
            (self.next, self.ending) = (Some(index + 1), is_last.then_some(Ending::Clean));
        }
        (!out.is_empty() || self.ending.is_some()).then(|| out.into())
    }

    async fn next_frame(mut self) -> Option<(Result<Frame<Bytes>, Cut>, Self)> {
        let frame = match self.ending.replace(Ending::Sent) {
            None => {
                self.ending = None;
                let record = self.turn.record.clone();
                Ok(Frame::data(record.wait(|log| self.ready_events(log)).await))
            }
            Some(Ending::Broken(Break::Drop)) => {
                // What was already sent must get out before the cut discards it.
                tokio::task::yield_now().await;
                Err(Cut)
            }
            Some(Ending::Broken(Break::Error)) => {
                Ok(Frame::trailers(self.responder.trailers(Some(&respond::staged_error()))?))
            }
            Some(Ending::Clean | Ending::Broken(Break::Garbage)) => Ok(Frame::trailers(self.responder.trailers(None)?)),
            Some(Ending::Sent) => return None,
        };
        Some((frame, self))
    }
}
