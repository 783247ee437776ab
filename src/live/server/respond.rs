//! Builds responses.

use hyper::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};

use crate::{
    a2a::{Encoded, Error, ErrorKind, Responder},
    http::{Body, Cut},
    scenario::Break,
};

/// A response, or none at all.
pub type HttpResult = Result<Response<Body>, Cut>;

/// Broken as JSON, as an event and as a gRPC frame.
pub const GARBAGE: &str = "data: <html>Bad Gateway {\"\n\n";

pub fn typed(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::of(""));
    *response.status_mut() = status;
    response
}

pub fn encoded(Encoded { status, content_type, body, trailers }: Encoded) -> Response<Body> {
    let (early, late) = if body.is_empty() { (trailers, None) } else { (None, trailers) };
    let mut response = typed(content_type, Body::Whole(body.into(), late.map(Box::new)));
    *response.status_mut() = status;
    response.headers_mut().extend(early.into_iter().flatten());
    response
}

pub fn staged_error() -> Error {
    ErrorKind::Internal.because("the mock agent failed, as its scenario says")
}

/// Breaks an exchange in which nothing has been sent yet.
pub fn broken(responder: &Responder, how: Break) -> HttpResult {
    match how {
        Break::Error => Ok(encoded(responder.error(&staged_error()))),
        Break::Drop => Err(Cut),
        Break::Garbage => {
            Ok(typed(responder.content_type(), Body::Whole(GARBAGE.into(), responder.trailers(None).map(Box::new))))
        }
    }
}
