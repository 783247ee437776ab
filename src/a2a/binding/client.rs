//! The client's side of every binding.

use hyper::{
    HeaderMap, Method,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, TE},
    http::response::Parts,
};

use super::{
    Dialect, EVENT_STREAM, GRPC, JSON, SERVICE_PATH, VERSION_HEADER, grpc,
    json::{self, JsonSource},
    jsonrpc, legacy, legacy_rest, rest,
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
        Dialect::Rest03 => legacy_rest::write_request(&mut body, request),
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
        let mut fault =
            own.filter(|_| !by_status).unwrap_or_else(|| Fault::of_status(head.status, json::excerpt(body)));
        // In 0.3's HTTP+JSON an error has no code, so only the status says that a task is unknown.
        let names_a_task = matches!(operation, Operation::GetTask | Operation::Cancel | Operation::Subscribe);
        if dialect == Dialect::Rest03 && names_a_task && head.status == 404 {
            fault.kind = Some(crate::a2a::ErrorKind::TaskNotFound);
        }
        return Err(fault);
    }
    read_result(dialect, operation, body).map_err(|fault| name_content_type(fault, &head.headers, body))
}

/// A reply of another media type is no fault of one field, but of who answered.
fn name_content_type(fault: Fault, headers: &HeaderMap, body: &[u8]) -> Fault {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or(JSON);
    let is_expected = ["json", "grpc"].iter().any(|word| content_type.to_ascii_lowercase().contains(word));
    if is_expected || !fault.is_malformed() {
        return fault;
    }
    Fault::malformed(format_args!(
        "the reply is `{content_type}`, not A2A. Check that the address is the agent's, and that no gateway wants a login: {}",
        json::excerpt(body)
    ))
}

fn read_result(dialect: Dialect, operation: Operation, body: &[u8]) -> Result<Reply, Fault> {
    let gives_event = operation == Operation::Send || operation.is_streaming();
    match dialect {
        Dialect::Grpc if gives_event => grpc::read_event(grpc::unframe(body)?).map(Reply::Sent),
        Dialect::Grpc => operation.read_reply(grpc::ProtoSource(grpc::unframe(body)?)).map_err(Fault::malformed),
        Dialect::Rest03 if gives_event || matches!(operation, Operation::GetTask | Operation::Cancel) => {
            let mut event = json::read_event(body)?;
            legacy_rest::unwrap_data(&mut event);
            Ok(match event {
                Event::Task(task) if !gives_event => Reply::Task(task),
                event => Reply::Sent(event),
            })
        }
        _ if gives_event => json::read_event(body).map(Reply::Sent),
        Dialect::Rest | Dialect::Rest03 => {
            let text = json::text(body).map_err(|error| json::malformed(error, body))?;
            let is_legacy = dialect == Dialect::Rest03;
            let reply =
                if is_legacy { legacy::read_reply(operation, text) } else { operation.read_reply(JsonSource(text)) };
            reply.map_err(|error| json::unreadable(&error, text))
        }
        _ => jsonrpc::read_reply(operation, body, dialect == Dialect::JsonRpc03),
    }
}

pub fn decode_webhook(body: &[u8]) -> Result<Event, Fault> {
    json::read_event(body)
}
