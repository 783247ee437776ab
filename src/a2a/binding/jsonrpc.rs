//! The JSON-RPC envelope.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

use super::{
    json::{self, JsonSource, JsonTarget},
    legacy,
};
use crate::a2a::{Error, ErrorKind, Fault, Operation, Reply, Request, SendRequest};

#[derive(Default)]
pub struct RpcCall<'a> {
    jsonrpc: Cow<'a, str>,
    pub id: Option<&'a RawValue>,
    method: Cow<'a, str>,
    params: Option<&'a RawValue>,
    /// The parameters of a send that were read in passing, which spares the common call a second pass.
    send: Option<SendRequest>,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Member {
    Jsonrpc,
    Id,
    Method,
    Params,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Takes only an object, where serde's derive would take a list too.
struct SendReader<'r>(&'r mut Option<SendRequest>);

impl<'a> de::DeserializeSeed<'a> for SendReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for SendReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(self, members: A) -> Result<(), A::Error> {
        SendRequest::deserialize(de::value::MapAccessDeserializer::new(members)).map(|send| *self.0 = Some(send))
    }
}

struct CallReader<'r, 'a> {
    call: &'r mut RpcCall<'a>,
    reads_send: bool,
}

impl<'a> Visitor<'a> for CallReader<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        let call = self.call;
        let is_send = |method: &str| [Operation::Send, Operation::Stream].map(Operation::name).contains(&method);
        while let Some(member) = members.next_key()? {
            match member {
                Member::Jsonrpc => call.jsonrpc = members.next_value::<Text<'_>>()?.0,
                Member::Id if call.id.is_some() => return Err(de::Error::duplicate_field("id")),
                Member::Id => call.id = members.next_value()?,
                Member::Method if !call.method.is_empty() => return Err(de::Error::duplicate_field("method")),
                Member::Method => call.method = members.next_value::<Text<'_>>()?.0,
                Member::Params if self.reads_send && is_send(&call.method) => {
                    members.next_value_seed(SendReader(&mut call.send))?
                }
                Member::Params => call.params = members.next_value()?,
                Member::Other => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

impl<'a> RpcCall<'a> {
    pub fn read(&mut self, body: &'a [u8]) -> Result<(), Error> {
        let text = json::text(body).map_err(|error| ErrorKind::Parse.because(error))?;
        let mut pass = |reads_send| {
            let mut parser = serde_json::Deserializer::from_str(text);
            parser
                .deserialize_map(CallReader { call: self, reads_send })
                .and_then(|()| parser.end())
                .inspect_err(|_| *self = Self::default())
        };
        // Bad parameters are answered with the call's id, so the envelope is then read alone.
        pass(true).or_else(|_| pass(false)).map_err(|error| {
            let is_json = serde_json::from_str::<&RawValue>(text).is_ok();
            if is_json { ErrorKind::InvalidRequest } else { ErrorKind::Parse }.because(error)
        })?;
        if self.id.is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f'])) {
            return Err(ErrorKind::InvalidRequest.because("`id` must be a string or a number"));
        }
        Ok(())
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

    #[inline]
    pub fn request(&mut self, operation: Operation, is_legacy: bool) -> Result<Request, Error> {
        if let Some(send) = self.send.take() {
            return Ok(if operation == Operation::Send { Request::Send(send) } else { Request::Stream(send) });
        }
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
    struct Envelope<T> {
        result: Option<T>,
        error: Option<Value>,
    }
    let text = json::text(body).map_err(|error| json::malformed(error, body))?;
    if !is_legacy
        && matches!(operation, Operation::GetTask | Operation::Cancel)
        && let Ok(Envelope { result: Some(task), error: None }) = serde_json::from_str(text)
    {
        // Polls are frequent, so they get one pass. Whatever is amiss is named below.
        return Ok(Reply::Task(task));
    }
    let envelope: Envelope<&RawValue> = serde_json::from_str(text).map_err(|error| json::unreadable(&error, text))?;
    if let Some(error) = envelope.error {
        return Err(json::fault(&error));
    }
    let result = envelope.result.map_or("null", RawValue::get);
    let reply =
        if is_legacy { legacy::read_reply(operation, result) } else { operation.read_reply(JsonSource(result)) };
    reply.map_err(|error| json::unreadable(&error, result))
}
