//! gRPC: framed protobuf messages, with the outcome in trailers.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use hyper::{HeaderMap, header::HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use prost::Message;
use prost_types::Any;

use super::frames::{GRPC_PREFIX, grpc_length};
use crate::a2a::{
    Error, ErrorKind, Event, Fault, Operation, Request, decode_base64,
    error::{DOMAIN, ERROR_INFO, grpc_name},
    operation::{Source, Target},
};

pub const SERVICE_PATH: &str = "/lf.a2a.v1.A2AService/";
const STATUS: &str = "grpc-status";
const MESSAGE: &str = "grpc-message";
const DETAILS: &str = "grpc-status-details-bin";

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct ErrorInfo {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(string, tag = "2")]
    domain: String,
}

/// `StreamResponse`, of which `SendMessageResponse` is a subset.
#[derive(Message)]
struct StreamResponse {
    #[prost(oneof = "Event", tags = "1, 2, 3, 4")]
    event: Option<Event>,
}

pub struct ProtoSource<'a>(pub &'a [u8]);

impl Source for ProtoSource<'_> {
    type Error = prost::DecodeError;

    fn read<T: Message + Default>(self) -> Result<T, Self::Error> {
        T::decode(self.0)
    }
}

pub struct ProtoTarget<'a>(pub &'a mut Vec<u8>);

impl Target for ProtoTarget<'_> {
    fn write<T: Message>(self, message: &T) {
        frame(self.0, |out| message.encode_raw(out));
    }
}

fn frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; GRPC_PREFIX]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// The one message of a whole body.
pub fn unframe(body: &[u8]) -> Result<&[u8], Fault> {
    let length = grpc_length(body)?;
    Some(&body[GRPC_PREFIX..])
        .filter(|message| message.len() == length)
        .ok_or_else(|| Fault::malformed("the gRPC frame's length is wrong"))
}

pub fn write_event(out: &mut Vec<u8>, event: &Event) {
    frame(out, |out| event.encode(out));
}

pub fn read_event(message: &[u8]) -> Result<Event, Fault> {
    StreamResponse::decode(message)
        .map_err(Fault::malformed)?
        .event
        .ok_or_else(|| Fault::malformed("it holds no task, message or update"))
}

pub fn read_request(method: &str, body: &[u8]) -> Result<Request, Error> {
    let found = Operation::ALL.iter().find(|(_, name, _)| *name == method);
    let (operation, ..) =
        found.ok_or_else(|| ErrorKind::MethodNotFound.because(format_args!("there is no method {method}")))?;
    let message = unframe(body).map_err(|fault| match body {
        [1, ..] => ErrorKind::MethodNotFound.because("compression is not supported"),
        _ if fault == Fault::oversized() => ErrorKind::TooLarge.because("the message is too large"),
        _ => ErrorKind::Parse.because(fault.detail),
    })?;
    operation.read_request(ProtoSource(message)).map_err(|error| ErrorKind::InvalidParams.because(error))
}

/// The trailers of a call that ended well, or with an error.
pub fn trailers(error: Option<&Error>, original: bool) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let mut trailers = HeaderMap::with_capacity(1);
    let Some(error) = error else {
        trailers.insert(STATUS, HeaderValue::from_static("0"));
        return trailers;
    };
    let code = error.kind.statuses(original).1;
    let info = |reason: &str| Any {
        type_url: ERROR_INFO.to_owned(),
        value: ErrorInfo { reason: reason.to_owned(), domain: DOMAIN.to_owned() }.encode_to_vec(),
    };
    let status = Status {
        code: code.into(),
        message: error.message.clone(),
        details: error.kind.reason().map(info).into_iter().collect(),
    };
    let values = [
        code.to_string(),
        utf8_percent_encode(&error.message, ESCAPED).to_string(),
        BASE64_STANDARD_NO_PAD.encode(status.encode_to_vec()),
    ];
    for (name, value) in [STATUS, MESSAGE, DETAILS].into_iter().zip(values) {
        trailers.insert(
            name,
            HeaderValue::try_from(value).expect("digits, percent-escapes and base64 are all valid in a header"),
        );
    }
    trailers
}

/// The error in a reply's headers or trailers, if they hold one.
pub fn fault(fields: &HeaderMap) -> Option<Fault> {
    let status = fields.get(STATUS).filter(|status| *status != "0")?;
    let code = status.to_str().ok().and_then(|code| code.parse().ok()).unwrap_or(2);
    let message =
        fields.get(MESSAGE).map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy()).unwrap_or_default();
    let by_reason = || {
        let status = Status::decode(decode_base64(fields.get(DETAILS)?.to_str().ok()?).ok()?).ok()?;
        status
            .details
            .iter()
            .find_map(|detail| ErrorKind::of_reason(&ErrorInfo::decode(&detail.value[..]).ok()?.reason))
    };
    let by_code = match grpc_name(code) {
        "UNAUTHENTICATED" | "PERMISSION_DENIED" => Some(ErrorKind::Unauthenticated),
        "UNIMPLEMENTED" => Some(ErrorKind::MethodNotFound),
        _ => None,
    };
    Some(match by_reason() {
        Some(kind) => Fault::of_kind(kind, message),
        None => Fault { kind: by_code, ..Fault::new(format!("gRPC {}", grpc_name(code)), message) },
    })
}
