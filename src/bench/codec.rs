//! One message's way onto the wire and back, through the calls that a client and a server make.

use hyper::http::{request, response};

use super::Specimen;
use crate::a2a::{
    Dialect, EventReader, Fault, Operation, Reply, Request, Responder, SendRequest, decode_reply, decode_request,
    encode_request,
};

pub struct Codec<'a> {
    specimen: &'a Specimen,
    dialect: Dialect,
    responder: Responder,
    path: String,
    request_head: request::Parts,
    reply_head: response::Parts,
}

impl<'a> Codec<'a> {
    pub fn new(specimen: &'a Specimen, dialect: Dialect) -> Self {
        let opening = encode_request(dialect, &Request::Send(SendRequest::default()));
        let (mut request_head, ()) = hyper::Request::new(()).into_parts();
        (request_head.method, request_head.headers) = (opening.method, opening.headers);
        let (responder, _) = decode_request(&request_head, &opening.path, &opening.body);
        let (reply_head, ()) = hyper::Response::new(()).into_parts();
        Self { specimen, dialect, responder, path: opening.path, request_head, reply_head }
    }

    /// The HTTP body.
    pub fn encode(&self) -> Vec<u8> {
        match self.specimen {
            Specimen::Request(request) => encode_request(self.dialect, request).body,
            Specimen::Reply(reply) => self.responder.reply(reply).body,
            Specimen::Event(event) => {
                let mut body = Vec::new();
                self.responder.write_event(&mut body, event, false);
                body
            }
        }
    }

    pub fn decode(&self, mut body: &[u8]) -> Result<Specimen, Fault> {
        match self.specimen {
            Specimen::Request(_) => decode_request(&self.request_head, &self.path, body)
                .1
                .map(Specimen::Request)
                .map_err(|error| Fault::malformed(error.message)),
            Specimen::Reply(reply) => {
                let operation = if matches!(reply, Reply::Card(_)) { Operation::ExtendedCard } else { Operation::Send };
                decode_reply(self.dialect, operation, &self.reply_head, body, None).map(Specimen::Reply)
            }
            Specimen::Event(_) => {
                let event = EventReader::new(self.dialect).next(&mut body)?;
                event.map(Specimen::Event).ok_or_else(|| Fault::malformed("the event never ends"))
            }
        }
    }
}
