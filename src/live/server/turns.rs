//! Sends and subscriptions: starts or continues a task, and follows it for the caller.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{
    body::Frame,
    header::{CACHE_CONTROL, HeaderValue, RETRY_AFTER},
};

use super::{
    external::{AwaitedTask, ExternalCaller, HangUpGuard},
    operations::{find, snapshot},
    respond::{self, GARBAGE, HttpResult},
    route::ServerCall,
    served_task::ServedTask,
    webhooks,
};
use crate::{
    a2a::{Error, ErrorKind, Message, Reply, Responder, SendRequest, Struct},
    base::random::Key,
    engine::{NewTask, Parent, RequestMetadata},
    http::{Body, Cut, digest},
    live::worker::Worker,
    protocol::{
        metadata,
        server::{Entry, EventCursor, StreamItem, TaskLog, Turn, check_history_length, validate},
    },
    scenario::{Break, Program},
};

/// Events that are ready together go out in one frame of about this size.
const FRAME_BYTES: usize = 16 << 10;

/// A caller that waits for a task.
pub struct TaskReader {
    served: Arc<ServedTask>,
    turn: Turn,
}

/// Starts a task or answers one.
pub fn open(call: &ServerCall, send: SendRequest) -> Result<TaskReader, Error> {
    let SendRequest { message, configuration, metadata, .. } = send;
    let mut configuration = configuration.map(|boxed| *boxed).unwrap_or_default();
    validate(&message)?;
    check_history_length(configuration.history_length)?;
    let webhook =
        configuration.task_push_notification_config.take().map(|config| webhooks::check(call, config)).transpose()?;
    let (agent, is_follow_up) = (call.agent(), !message.task_id.is_empty());
    // The run's own message ids mean nothing, and `sim` has none to match.
    let message_id = if call.peer.is_own { "" } else { &message.message_id };
    let program = if agent.rules.is_empty() { None } else { agent.rule_for(&message.text(), message_id, is_follow_up) };
    let (served, start, makes_an_entry) = if is_follow_up {
        answer(call, message, program)?
    } else {
        (start(call, message, metadata.as_ref(), program)?, 0, true)
    };
    if let Some(webhook) = webhook {
        webhooks::register(call, &served, webhook, start)?;
    }
    Ok(TaskReader { served, turn: Turn::of_send(start, makes_an_entry, &configuration) })
}

fn start(
    call: &ServerCall,
    message: Message,
    request_metadata: Option<&Struct>,
    program: Option<Program>,
) -> Result<Arc<ServedTask>, Error> {
    let (worker, address) = (&call.worker, call.address);
    let own = if call.peer.is_own { call.shared().propagator.read_lineage(message.metadata.as_ref()) } else { None };
    let external = own.is_none().then(|| ExternalCaller::new(call, &message, request_metadata));
    let metadata = if own.is_some() {
        metadata::read_request(message.metadata.as_ref())
    } else {
        // Each caller's message ids are its own.
        let key = || Key(digest(message.message_id.as_bytes()) as u64 ^ call.owner as u64);
        call.agent().dedupe.map(|_| RequestMetadata { message: Some(key()), ..RequestMetadata::default() })
    };
    let served = ServedTask::new(worker.serial(), address.agent, call.owner, own.map(|lineage| lineage.via), message);
    let id = worker.engine(|engine, now| {
        let (lineage, parent) = match external {
            Some(external) => external.place(worker, engine, now)?,
            None => (own.unwrap_or_default(), Parent::Nobody),
        };
        let task = NewTask { agent: address.agent, replica: address.replica, lineage, program, metadata };
        Ok(engine.admit(now, task, served.clone(), parent))
    })?;
    served.log().task = Some(id);
    Ok(served)
}

/// Returns the task, the length of its log before, and whether it was waiting for an answer. If it wasn't, the message
/// joins its history and it carries on.
fn answer(
    call: &ServerCall,
    message: Message,
    program: Option<Program>,
) -> Result<(Arc<ServedTask>, usize, bool), Error> {
    let served = find(call, &message.task_id)?;
    if !message.context_id.is_empty() && message.context_id != call.shared().renderer(&served).context_id() {
        return Err(ErrorKind::InvalidParams.because("`contextId` is not that of the task"));
    }
    let (start, resumed) = call.worker.engine(|engine, now| {
        let mut log = served.log();
        let Some(task) = log.task.filter(|_| !log.has_ended()) else {
            return Err(ErrorKind::UnsupportedOperation.because("the task has ended, and takes no more messages"));
        };
        log.add_message(message);
        let start = log.entries.len();
        drop(log);
        Ok((start, engine.resume(now, task, program)))
    })?;
    Ok((served, start, resumed))
}

impl TaskReader {
    pub fn subscription(call: &ServerCall, id: &str) -> Result<Self, Error> {
        let served = find(call, id)?;
        let turn = Turn::of_subscription(&served.log())?;
        Ok(Self { served, turn })
    }

    /// Answers once: when the turn is over, or as soon as there is a task to show.
    pub async fn reply(self, call: ServerCall) -> HttpResult {
        let Self { served, mut turn } = self;
        let mut hang_up_guard = HangUpGuard::new(&call, served.log().task.map(AwaitedTask::Mock));
        let ServerCall { worker, responder, head, .. } = call;
        drop(head);
        let end = served.wait(|log| turn.reply_end(log)).await;
        hang_up_guard.disarm();
        let mut retry_after = 0;
        let mut response = snapshot(&responder, &served, Some(end), |log, end| {
            if let Entry::Status { closing, .. } = &log.entries[end - 1] {
                retry_after = closing.metadata.retry_after;
            }
            Reply::Sent(worker.shared.renderer(&served).reply(log, end, turn.view))
        })?;
        if retry_after > 0 && served.identity.own_via.is_none() {
            response.headers_mut().insert(RETRY_AFTER, retry_after.div_ceil(1_000_000).into());
        }
        Ok(response)
    }

    /// Answers with a stream. A subscription outlives interrupts, and a send does if the agent says so.
    pub async fn stream(self, call: ServerCall, is_subscription: bool) -> HttpResult {
        let Self { served, turn } = self;
        let stops_at_interrupt = !is_subscription && (call.peer.is_own || call.agent().serving.close_on_interrupt);
        let hang_up_guard =
            HangUpGuard::new(&call, served.log().task.filter(|_| !is_subscription).map(AwaitedTask::Mock));
        let ServerCall { worker, responder, head, .. } = call;
        drop(head);
        if let Some(how) = served.wait(|log| turn.can_stream(log).then(|| turn.early_break(log))).await {
            return respond::broken(&responder, how);
        }
        let (content_type, cursor) = (responder.stream_type(), EventCursor::new(turn, stops_at_interrupt));
        let mut feed = Feed { worker, responder, served: served.clone(), cursor, hang_up_guard, end: None };
        let first = feed.ready_events(&served.log()).unwrap_or_default();
        let body = match feed.end {
            Some(StreamEnd::Clean) => Body::Whole(first, feed.responder.trailers(None).map(Box::new)),
            _ => Body::Stream(
                stream::iter([Ok(Frame::data(first))]).chain(stream::unfold(feed, Feed::next_frame)).boxed_local(),
            ),
        };
        let mut response = respond::typed(content_type, body);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}

/// Makes the frames of one stream.
struct Feed {
    worker: Rc<Worker>,
    responder: Responder,
    served: Arc<ServedTask>,
    cursor: EventCursor,
    hang_up_guard: HangUpGuard,
    /// Set once the last event has been encoded.
    end: Option<StreamEnd>,
}

#[derive(Clone, Copy)]
enum StreamEnd {
    Clean,
    Broken(Break),
    /// The trailers or the cut have gone out too.
    Sent,
}

impl Feed {
    /// Encodes what the log holds beyond this reader's place, if anything.
    fn ready_events(&mut self, log: &TaskLog) -> Option<Bytes> {
        let (renderer, mut out) = (self.worker.shared.renderer(&self.served), Vec::new());
        while self.end.is_none() && out.len() < FRAME_BYTES {
            match self.cursor.next(&renderer, log) {
                None => break,
                Some(StreamItem::Event { event, ends_turn, is_last }) => {
                    if ends_turn {
                        self.hang_up_guard.disarm();
                    }
                    out.reserve(512);
                    self.responder.write_event(&mut out, &event, is_last);
                    self.end = is_last.then_some(StreamEnd::Clean);
                }
                Some(StreamItem::Broken(how)) => {
                    self.hang_up_guard.disarm();
                    match how {
                        Break::Error => self.responder.write_stream_error(&mut out, &respond::staged_error()),
                        Break::Garbage => out.extend_from_slice(GARBAGE.as_bytes()),
                        Break::Drop => {}
                    }
                    self.end = Some(StreamEnd::Broken(how));
                }
            }
        }
        (!out.is_empty() || self.end.is_some()).then(|| out.into())
    }

    async fn next_frame(mut self) -> Option<(Result<Frame<Bytes>, Cut>, Self)> {
        let Some(end) = self.end else {
            let data = self.served.clone().wait(|log| self.ready_events(log)).await;
            return Some((Ok(Frame::data(data)), self));
        };
        self.end = Some(StreamEnd::Sent);
        let frame = match end {
            StreamEnd::Broken(Break::Drop) => {
                // What was already sent must get out before the cut discards it.
                tokio::task::yield_now().await;
                Err(Cut)
            }
            StreamEnd::Broken(Break::Error) => {
                Ok(Frame::trailers(self.responder.trailers(Some(&respond::staged_error()))?))
            }
            StreamEnd::Clean | StreamEnd::Broken(Break::Garbage) => Ok(Frame::trailers(self.responder.trailers(None)?)),
            StreamEnd::Sent => return None,
        };
        Some((frame, self))
    }
}
