//! The JSON-RPC envelope.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    json::{self, JsonSource, JsonTarget},
    legacy,
};
use crate::a2a::{Error, ErrorKind, Fault, Operation, Reply, Request};

#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(borrow, default)]
    jsonrpc: Cow<'a, str>,
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow, default)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Call<'a> {
    pub fn read(body: &'a [u8]) -> Result<Self, Error> {
        let text = json::text(body).map_err(|error| ErrorKind::Parse.because(error))?;
        let kind = || {
            if serde_json::from_str::<&RawValue>(text).is_ok() { ErrorKind::InvalidRequest } else { ErrorKind::Parse }
        };
        if !text.trim_start().starts_with('{') {
            return Err(kind().because("the body must be one JSON object"));
        }
        let call: Self = serde_json::from_str(text).map_err(|error| kind().because(error))?;
        if call.id.is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f'])) {
            return Err(ErrorKind::InvalidRequest.because("`id` must be a string or a number"));
        }
        Ok(call)
    }

    /// The operation, and whether it was called by its 0.3 name.
    pub fn operation(&self) -> Result<(Operation, bool), Error> {
        if self.jsonrpc != "2.0" || self.method.is_empty() {
            return Err(ErrorKind::InvalidRequest.because("the request needs \"jsonrpc\": \"2.0\" and a `method`"));
        }
        let found = Operation::ALL.iter().find(|(_, new, old)| self.method == *new || self.method == *old);
        let (operation, new, _) = found
            .ok_or_else(|| ErrorKind::MethodNotFound.because(format_args!("there is no method {}", self.method)))?;
        Ok((*operation, self.method != *new))
    }

    pub fn request(&self, operation: Operation, is_legacy: bool) -> Result<Request, Error> {
        let params = self.params.map_or("{}", RawValue::get);
        if !params.starts_with('{') {
            return Err(ErrorKind::InvalidParams.because("`params` must be an object"));
        }
        let request = if is_legacy {
            legacy::read_request(operation, params)
        } else {
            operation.read_request(JsonSource(params))
        };
        request.map_err(|error| ErrorKind::InvalidParams.because(error))
    }
}

pub fn write_request(out: &mut Vec<u8>, request: &Request, is_legacy: bool) {
    let (_, new, old) = Operation::ALL[request.operation() as usize];
    // Each request has an exchange to itself, so its id needn't tell it from others.
    out.extend_from_slice(br#"{"jsonrpc":"2.0","id":1,"method":""#);
    out.extend_from_slice(if is_legacy { old } else { new }.as_bytes());
    out.extend_from_slice(br#"","params":"#);
    if is_legacy {
        legacy::write_request(out, request)
    } else {
        request.write(JsonTarget(out))
    }
    out.push(b'}');
}

/// `id` is the request's, as JSON.
#[inline]
pub fn write_member(out: &mut Vec<u8>, id: &str, member: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
    for piece in [r#"{"jsonrpc":"2.0","id":"#, id, ",\"", member, "\":"] {
        out.extend_from_slice(piece.as_bytes());
    }
    write_value(out);
    out.push(b'}');
}

pub fn write_error(out: &mut Vec<u8>, id: &str, error: &Error) {
    let mut object = json!({ "code": error.kind.code(), "message": error.message });
    if let Some(details) = error.kind.details() {
        object["data"] = details;
    }
    write_member(out, id, "error", |out| json::write(out, &object));
}

/// Reads the result of any operation but a send.
pub fn read_reply(operation: Operation, body: &[u8], is_legacy: bool) -> Result<Reply, Fault> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        error: Option<Value>,
    }
    let envelope: Envelope<'_> = serde_json::from_slice(body).map_err(|error| json::malformed(error, body))?;
    if let Some(error) = envelope.error {
        return Err(json::fault(&error));
    }
    let result = envelope.result.map_or("null", RawValue::get);
    let reply =
        if is_legacy { legacy::read_reply(operation, result) } else { operation.read_reply(JsonSource(result)) };
    reply.map_err(|error| json::malformed(error, body))
}
