//! The server's side of every binding.

use hyper::{HeaderMap, Method, StatusCode, header::CONTENT_TYPE, http::request::Parts};

use super::{
    A2A_JSON, Dialect, EVENT_STREAM, GRPC, JSON, SERVICE_PATH, VERSION_HEADER, grpc, has_type,
    json::{self, JsonTarget},
    jsonrpc, legacy, major_minor, rest,
};
use crate::a2a::{Error, ErrorKind, Event, Operation, Reply, Request};

/// A whole reply.
#[derive(Debug)]
pub struct Encoded {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    /// With an empty body, these go in the headers.
    pub trailers: Option<HeaderMap>,
}

/// Answers one request in its own dialect.
#[derive(Clone, Debug)]
pub struct Responder {
    pub dialect: Dialect,
    /// Use the statuses of A2A 1.0.0.
    pub original_errors: bool,
    /// The call has 0.3's method, and lacks the `kind`s of a send or any id. fasta2a's client writes that, and looks
    /// for 1.0's members in the reply.
    pub is_untagged: bool,
    /// The JSON-RPC id, as JSON.
    id: String,
    json_type: &'static str,
}

/// `path` is what follows the interface's address: nothing for JSON-RPC.
pub fn decode_request(head: &Parts, path: &str, body: &[u8]) -> (Responder, Result<Request, Error>) {
    let mut responder = Responder::for_request(head, path);
    let request = responder.decode(head, path, body);
    (responder, request)
}

impl Responder {
    /// Enough to refuse a request whose body can't be read.
    pub fn for_request(head: &Parts, path: &str) -> Self {
        let dialect = match path {
            "" | "/" if head.method == Method::POST => Dialect::JsonRpc,
            _ if path.starts_with(SERVICE_PATH) || has_type(&head.headers, GRPC) => Dialect::Grpc,
            _ => Dialect::Rest,
        };
        let json_type = if dialect == Dialect::Rest && has_type(&head.headers, A2A_JSON) { A2A_JSON } else { JSON };
        Self { json_type, id: String::new(), ..Self::new(dialect) }
    }

    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, original_errors: false, is_untagged: false, id: String::new(), json_type: JSON }
    }

    fn id(&self) -> &str {
        if self.id.is_empty() { "null" } else { &self.id }
    }

    fn decode(&mut self, head: &Parts, path: &str, body: &[u8]) -> Result<Request, Error> {
        let headers = &head.headers;
        let is_json = || has_type(headers, JSON) || has_type(headers, A2A_JSON) || !headers.contains_key(CONTENT_TYPE);
        if self.dialect != Dialect::Grpc && !body.is_empty() && !is_json() {
            return Err(ErrorKind::ContentTypeNotSupported.because("send Content-Type: application/json"));
        }
        let request = match self.dialect {
            Dialect::Grpc => grpc::read_request(path.strip_prefix(SERVICE_PATH).unwrap_or(path), body)?,
            Dialect::Rest | Dialect::Rest03 => {
                rest::read_request(&head.method, path, head.uri.query().unwrap_or_default(), body)?
            }
            Dialect::JsonRpc | Dialect::JsonRpc03 => {
                let mut call = jsonrpc::RpcCall::default();
                call.read(body)?;
                self.id = call.id.map(|id| id.get().to_owned()).unwrap_or_default();
                let (operation, is_legacy) = call.operation()?;
                self.dialect = if is_legacy { Dialect::JsonRpc03 } else { Dialect::JsonRpc };
                let is_send = matches!(operation, Operation::Send | Operation::Stream);
                let lacks_kinds = || is_send && memchr::memmem::find(body, b"\"kind\"").is_none();
                self.is_untagged = is_legacy && (call.id.is_none() || lacks_kinds());
                self.check_version(head)?;
                return call.request(operation, is_legacy);
            }
        };
        self.check_version(head).map(|()| request)
    }

    fn check_version(&self, head: &Parts) -> Result<(), Error> {
        let in_query = || {
            let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(name, _)| name.eq_ignore_ascii_case(VERSION_HEADER)).map(|(_, version)| version)
        };
        let stated = head.headers.get(VERSION_HEADER).map(|value| value.to_str().unwrap_or("?")).or_else(in_query);
        let version = stated.map(major_minor).filter(|version| !version.is_empty()).unwrap_or("0.3");
        match self.dialect.version() {
            spoken if spoken == version => Ok(()),
            "0.3" if version == "1.0" => {
                Err(ErrorKind::MethodNotFound.because("that method belongs to A2A 0.3, and the request says 1.0"))
            }
            spoken => Err(ErrorKind::VersionNotSupported.because(format_args!(
                "A2A version {version} is not served for this call; send the header A2A-Version: {spoken}"
            ))),
        }
    }

    pub fn reply(&self, reply: &Reply) -> Encoded {
        let mut body = Vec::with_capacity(1024);
        let plain = |out: &mut Vec<u8>| {
            if let Reply::Sent(event) = reply { json::write(out, event) } else { reply.write(JsonTarget(out)) }
        };
        match (self.dialect, reply) {
            (Dialect::JsonRpc, _) => jsonrpc::write_member(&mut body, self.id(), "result", plain),
            (Dialect::JsonRpc03, Reply::Sent(event)) => self.write_legacy_event(&mut body, event, true),
            (Dialect::JsonRpc03, _) => {
                jsonrpc::write_member(&mut body, self.id(), "result", |out| legacy::write_reply(out, reply))
            }
            (Dialect::Rest | Dialect::Rest03, _) => plain(&mut body),
            (Dialect::Grpc, Reply::Sent(event)) => grpc::write_event(&mut body, event),
            (Dialect::Grpc, _) => reply.write(grpc::ProtoTarget(&mut body)),
        }
        Encoded { status: StatusCode::OK, content_type: self.content_type(), body, trailers: self.trailers(None) }
    }

    pub fn error(&self, error: &Error) -> Encoded {
        let mut body = Vec::new();
        self.write_error(&mut body, error);
        let shows_in_http = self.dialect == Dialect::Rest || self.dialect != Dialect::Grpc && error.kind.is_transport();
        let status = if shows_in_http { error.kind.statuses(self.original_errors).0 } else { StatusCode::OK };
        Encoded { status, content_type: self.content_type(), body, trailers: self.trailers(Some(error)) }
    }

    fn write_error(&self, out: &mut Vec<u8>, error: &Error) {
        match self.dialect {
            Dialect::JsonRpc | Dialect::JsonRpc03 => jsonrpc::write_error(out, self.id(), error),
            Dialect::Rest | Dialect::Rest03 => rest::write_error(out, error, self.original_errors),
            Dialect::Grpc => {}
        }
    }

    pub fn content_type(&self) -> &'static str {
        if self.dialect == Dialect::Grpc { GRPC } else { self.json_type }
    }

    pub fn stream_type(&self) -> &'static str {
        if self.dialect == Dialect::Grpc { GRPC } else { EVENT_STREAM }
    }

    /// Only gRPC has them.
    pub fn trailers(&self, error: Option<&Error>) -> Option<HeaderMap> {
        (self.dialect == Dialect::Grpc).then(|| grpc::trailers(error, self.original_errors))
    }

    /// Appends an event to a stream. `last` says that the stream ends with it.
    pub fn write_event(&self, out: &mut Vec<u8>, event: &Event, last: bool) {
        if self.dialect == Dialect::Grpc {
            return grpc::write_event(out, event);
        }
        out.extend_from_slice(b"data: ");
        match self.dialect {
            Dialect::JsonRpc => jsonrpc::write_member(out, self.id(), "result", |out| json::write(out, event)),
            Dialect::JsonRpc03 => self.write_legacy_event(out, event, last),
            _ => json::write(out, event),
        }
        out.extend_from_slice(b"\n\n");
    }

    fn write_legacy_event(&self, out: &mut Vec<u8>, event: &Event, last: bool) {
        let write = if self.is_untagged { legacy::write_event_twice } else { legacy::write_event };
        jsonrpc::write_member(out, self.id(), "result", |out| write(out, event, last));
    }

    /// Appends an error to a stream that has begun. gRPC's goes in [`Self::trailers`] instead.
    pub fn write_stream_error(&self, out: &mut Vec<u8>, error: &Error) {
        if self.dialect != Dialect::Grpc {
            out.extend_from_slice(b"event: error\ndata: ");
            self.write_error(out, error);
            out.extend_from_slice(b"\n\n");
        }
    }

    /// The media type of a webhook for a task that this request made.
    pub fn webhook_type(&self) -> &'static str {
        if self.original_errors || self.dialect == Dialect::JsonRpc03 { JSON } else { A2A_JSON }
    }
}

/// A webhook is JSON with no envelope, whichever binding made the task.
pub fn encode_webhook(dialect: Dialect, event: &Event) -> Vec<u8> {
    let mut body = Vec::with_capacity(512);
    if dialect == Dialect::JsonRpc03 {
        legacy::write_event(&mut body, event, false)
    } else {
        json::write(&mut body, event)
    }
    body
}
