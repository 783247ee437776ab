//! The client's side of every binding.

use hyper::{
    HeaderMap, Method,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, TE},
    http::response::Parts,
};

use super::{
    Dialect, EVENT_STREAM, GRPC, JSON, SERVICE_PATH, VERSION_HEADER,
    frames::{GrpcFrames, SseFrames},
    grpc, has_type,
    json::{self, JsonSource},
    jsonrpc, rest,
};
use crate::a2a::{Event, Fault, Operation, Reply, Request};

/// A request, ready to be addressed.
#[derive(Debug)]
pub struct Outgoing {
    pub method: Method,
    /// What follows the interface's address, query included.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn encode_request(dialect: Dialect, request: &Request) -> Outgoing {
    let mut body = Vec::with_capacity(512);
    let mut headers = HeaderMap::with_capacity(6);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(if dialect == Dialect::Grpc { GRPC } else { JSON }));
    headers.insert(const { HeaderName::from_static(VERSION_HEADER) }, HeaderValue::from_static(dialect.version()));
    if dialect == Dialect::Grpc {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    } else if request.operation().is_streaming() {
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
    }
    let (method, path) = match dialect {
        Dialect::Rest => rest::write_request(&mut body, request),
        Dialect::Grpc => {
            request.write(grpc::ProtoTarget(&mut body));
            (Method::POST, [SERVICE_PATH, request.operation().name()].concat())
        }
        Dialect::JsonRpc | Dialect::JsonRpc03 => {
            jsonrpc::write_request(&mut body, request, dialect == Dialect::JsonRpc03);
            (Method::POST, String::new())
        }
    };
    Outgoing { method, path, headers, body }
}

/// Reads a reply that isn't a stream, which is also how a streaming call is refused.
pub fn decode_reply(
    dialect: Dialect,
    operation: Operation,
    head: &Parts,
    body: &[u8],
    trailers: Option<&HeaderMap>,
) -> Result<Reply, Fault> {
    if let Some(fault) = (dialect == Dialect::Grpc).then(|| grpc::fault(trailers.unwrap_or(&head.headers))).flatten() {
        return Err(fault);
    }
    if !head.status.is_success() {
        // The protocol's own error says more than the status, except of credentials, overload and crashes.
        let own = json::read_event(body).err().filter(|fault| fault.kind.is_some_and(|kind| !kind.is_transport()));
        let by_status = matches!(head.status.as_u16(), 401 | 403 | 413 | 429);
        return Err(own.filter(|_| !by_status).unwrap_or_else(|| Fault::of_status(head.status, json::excerpt(body))));
    }
    let gives_event = operation == Operation::Send || operation.is_streaming();
    match dialect {
        Dialect::Grpc if gives_event => grpc::read_event(grpc::unframe(body)?).map(Reply::Sent),
        Dialect::Grpc => operation.read_reply(grpc::ProtoSource(grpc::unframe(body)?)).map_err(Fault::malformed),
        _ if gives_event => json::read_event(body).map(Reply::Sent),
        Dialect::Rest => {
            let text = json::text(body).map_err(|error| json::malformed(error, body))?;
            operation.read_reply(JsonSource(text)).map_err(|error| json::malformed(error, body))
        }
        _ => jsonrpc::read_reply(operation, body, dialect == Dialect::JsonRpc03),
    }
}

pub fn decode_webhook(body: &[u8]) -> Result<Event, Fault> {
    json::read_event(body)
}

/// Reads the events of a stream as its bytes come.
pub struct EventReader(Frames);

enum Frames {
    Sse(SseFrames),
    Grpc(GrpcFrames),
}

impl EventReader {
    pub fn new(dialect: Dialect) -> Self {
        Self(if dialect == Dialect::Grpc {
            Frames::Grpc(GrpcFrames::default())
        } else {
            Frames::Sse(SseFrames::default())
        })
    }

    /// `None` if the reply is no stream, and so is for [`decode_reply`].
    pub fn for_reply(dialect: Dialect, operation: Operation, head: &Parts) -> Option<Self> {
        let is_stream = match dialect {
            Dialect::Grpc => operation.is_streaming() && grpc::fault(&head.headers).is_none(),
            _ => has_type(&head.headers, EVENT_STREAM),
        };
        (is_stream && head.status.is_success()).then(|| Self::new(dialect))
    }

    /// Takes bytes off `input` up to the end of the next event. `None` means that more are needed.
    #[inline]
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        match &mut self.0 {
            Frames::Sse(frames) => frames.next(input)?.map(json::read_event).transpose(),
            Frames::Grpc(frames) => frames.next(input)?.map(grpc::read_event).transpose(),
        }
    }

    /// The error that a stream's trailers hold, if any.
    pub fn check_trailers(trailers: &HeaderMap) -> Result<(), Fault> {
        grpc::fault(trailers).map_or(Ok(()), Err)
    }
}
