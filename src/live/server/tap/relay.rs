//! Reads a tapped agent's reply on its way back to the caller.

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::{Response, body::Frame, http::response::Parts};

use super::request::{forwarded, translated};
use crate::{
    a2a::{self, Dialect, Error, ErrorKind, Event, EventReader, Fault, Operation, Reply, Responder},
    base::units::Nanos,
    http::{Body, Cut, Incoming},
    live::{
        client::{Failure, ORPHAN_READ_TIMEOUT, TaskHandle},
        server::respond,
        worker::Worker,
    },
    protocol::client::EventSource,
};

pub struct Relay {
    pub worker: Rc<Worker>,
    pub handle: Option<Arc<TaskHandle>>,
    /// The agent's.
    pub dialect: Dialect,
    pub operation: Operation,
    pub source: EventSource,
    /// Writes the reply anew, for a caller of another dialect.
    pub translator: Option<Responder>,
}

/// A stream that is still to be passed on.
pub struct Stream {
    incoming: Incoming,
    reader: EventReader,
    to_caller: flume::Sender<Result<Frame<Bytes>, Cut>>,
}

fn error_of(fault: &Fault) -> Error {
    fault.kind.unwrap_or(ErrorKind::Internal).because(fault)
}

impl Relay {
    fn see(&self, event: &Event, source: EventSource) -> bool {
        self.handle.as_ref().is_some_and(|handle| handle.see(&self.worker.shared, event, source))
    }

    fn report(&self) {
        if let Some(handle) = &self.handle {
            self.worker.shared.taps.remember(&self.worker.shared, handle);
            handle.report(&self.worker);
        }
    }

    /// An error ends the task only if it is the answer to a send: a failed poll says nothing of it.
    pub fn fail(&self, failure: &Failure) {
        if let (Some(handle), Operation::Send | Operation::Stream) = (&self.handle, self.operation) {
            handle.fail(&self.worker, failure);
        }
    }

    pub async fn pass(&self, mut incoming: Incoming) -> Result<(Response<Body>, Option<Stream>), Failure> {
        let as_it_came = |head: &Parts, body| {
            let mut response = Response::new(body);
            (*response.status_mut(), *response.headers_mut()) = (head.status, forwarded(&head.headers));
            response
        };
        if let Some(reader) = EventReader::for_reply(self.dialect, self.operation, &incoming.head) {
            let (to_caller, frames) = flume::bounded(16);
            let body = Body::Stream(frames.into_stream().boxed_local());
            let response = match &self.translator {
                Some(responder) => with_headers(respond::typed(responder.stream_type(), body), &incoming.head),
                None => as_it_came(&incoming.head, body),
            };
            return Ok((response, Some(Stream { incoming, reader, to_caller })));
        }
        let (body, trailers) = incoming.read_whole().await?;
        let reply = a2a::decode_reply(self.dialect, self.operation, &incoming.head, &body, trailers.as_deref());
        let response = match &self.translator {
            Some(responder) => translate(responder, &reply, &incoming.head),
            None => as_it_came(&incoming.head, Body::Whole(body, trailers)),
        };
        match reply.map(Reply::into_event) {
            Ok(Some(event)) => {
                self.see(&event, self.source);
                self.report();
            }
            Ok(None) => {}
            Err(fault) => self.fail(&fault.into()),
        }
        Ok((response, None))
    }

    pub async fn pump(&self, stream: Stream) {
        let Some(handle) = &self.handle else { return self.pass_frames(stream, &mut 0).await };
        handle.task().awaits_more_messages = true;
        let mut last_heard = 0;
        self.pass_frames(stream, &mut last_heard).await;
        if handle.task().is_only_messages() {
            handle.task().resolve_doubt();
            handle.end_messages(&self.worker, last_heard);
            self.report();
        }
    }

    async fn pass_frames(&self, Stream { mut incoming, reader, to_caller }: Stream, last_heard: &mut Nanos) {
        let (mut reader, mut source, mut is_over) = (Some(reader), EventSource::Opening, self.handle.is_none());
        let mut error = None;
        loop {
            let has_answered = is_over || self.handle.as_ref().is_some_and(|handle| handle.task().is_only_messages());
            let wait = if has_answered { Duration::from_secs(1) } else { Duration::from_nanos(ORPHAN_READ_TIMEOUT) };
            let frame = match tokio::time::timeout(wait, incoming.next_frame()).await {
                Ok(Ok(frame)) => frame,
                Ok(Err(error)) => {
                    let failure = Failure::from(error);
                    self.note_cut(is_over);
                    if !failure.cut {
                        self.fail(&failure);
                    }
                    return drop(to_caller.send_async(Err(Cut)).await);
                }
                Err(_) if to_caller.is_disconnected() => return self.note_cut(is_over),
                Err(_) => continue,
            };
            let mut written = Vec::new();
            let take = |event: Event| {
                *last_heard = self.worker.shared.now();
                is_over =
                    self.see(&event, std::mem::replace(&mut source, EventSource::Stream)) || self.handle.is_none();
                if let Some(responder) = &self.translator {
                    let is_last = event.status().is_some_and(|status| status.state().ends_turn());
                    responder.write_event(&mut written, &event, is_last);
                }
                true
            };
            let read = reader.as_mut().map_or(Ok(false), |reader| reader.read_frame(frame.as_ref(), take));
            self.report();
            if let Err(fault) = read {
                if let Some(responder) = &self.translator {
                    responder.write_stream_error(&mut written, error.insert(error_of(&fault)));
                }
                self.fail(&fault.into());
                (reader, is_over) = (None, true);
            }
            let has_ended = frame.is_none();
            let onward = match &self.translator {
                Some(responder) => {
                    let trailers = responder.trailers(error.as_ref()).filter(|_| has_ended);
                    [(!written.is_empty()).then(|| Frame::data(written.into())), trailers.map(Frame::trailers)]
                }
                None => [frame, None],
            };
            for frame in onward.into_iter().flatten() {
                if to_caller.send_async(Ok(frame)).await.is_err() && is_over {
                    return;
                }
            }
            if has_ended {
                return self.note_cut(is_over);
            }
        }
    }

    /// The caller may pick the task up again, but what came in between is lost.
    fn note_cut(&self, is_over: bool) {
        if let Some(handle) = self.handle.as_ref().filter(|handle| !is_over && !handle.task().is_only_messages()) {
            handle.task().miss_events();
        }
    }
}

/// Cookies, challenges and Retry-After mean the same in every dialect.
fn with_headers(mut response: Response<Body>, original: &Parts) -> Response<Body> {
    response.headers_mut().extend(translated(&original.headers));
    response
}

fn translate(responder: &Responder, reply: &Result<Reply, Fault>, original: &Parts) -> Response<Body> {
    let encoded = match reply {
        Ok(reply) => responder.reply(reply),
        Err(fault) => {
            let mut encoded = responder.error(&error_of(fault));
            let is_of_http = fault.kind.is_none_or(|kind| kind == ErrorKind::Unauthenticated);
            if is_of_http && !original.status.is_success() && responder.dialect != Dialect::Grpc {
                encoded.status = original.status;
            }
            encoded
        }
    };
    with_headers(respond::encoded(encoded), original)
}
