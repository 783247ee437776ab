//! Shows what goes over the wire, on `tracing`: a line for each request and reply at the level `debug`, and their headers
//! and bodies at `trace`. Credentials are hidden, and so is any echo of them.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use futures_util::StreamExt;
use hyper::{
    HeaderMap, Method, Response, StatusCode, Uri,
    body::Frame,
    header::{CONTENT_TYPE, HOST},
};
use regex::Regex;
use tracing::{Level, debug, enabled, trace};

use super::{Body, Secrets, secrets::PUBLIC_HEADERS};
use crate::base::text::{counted, printable};

/// What a reply may show beside the headers that a request may.
const PUBLIC_IN_REPLIES: [&str; 8] = [
    "cache-control",
    "content-encoding",
    "date",
    "grpc-message",
    "grpc-status",
    "retry-after",
    "server",
    "transfer-encoding",
];

/// A JSON string under a name that suggests a credential, such as the token of a webhook.
static SECRET_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    let field =
        r#"(?i)("[\w-]*(?:token|credentials?|secret|password|api[_-]?key|authorization)"\s*:\s*)"(?:[^"\\]|\\.)*"?"#;
    Regex::new(field).expect("it is a valid pattern")
});
/// An address, with its password and its query outside the groups.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(https?://)(?:[^/\s"@]*@)?([^\s"?]*)(?:\?[^\s"]*)?"#).expect("it is a valid pattern")
});

/// In a request's extensions: its body and its reply's may be credentials, and are not shown.
#[derive(Clone)]
pub struct Confidential;

/// Which end of an exchange this process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// The log of one request and its reply.
pub struct ExchangeLog {
    number: u64,
    side: Side,
    started: Instant,
    secrets: Secrets,
    shows_bodies: bool,
}

impl ExchangeLog {
    #[inline]
    pub fn is_on() -> bool {
        enabled!(Level::DEBUG)
    }

    #[cold]
    pub fn open(
        side: Side,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &[u8],
        is_confidential: bool,
    ) -> Box<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let mut secrets = Secrets::default();
        secrets.add_request(uri, headers);
        // Neither protobuf nor a form is readable, and the search for secrets is made for JSON.
        let is_json =
            headers.get(CONTENT_TYPE).is_none_or(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")));
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let log = Self { number, side, started: Instant::now(), secrets, shows_bodies: is_json && !is_confidential };

        let host = uri.authority().map(|host| host.as_str()).or_else(|| headers.get(HOST)?.to_str().ok());
        let place = log.clean(&format!("{}{}", host.unwrap_or_default(), uri.path()));
        let (verb, size) = (log.verb(Side::Client), counted(body.len() as u64, "byte"));
        debug!("#{number} {verb} {method} {place}, {size}");
        log.headers(headers);
        log.body(Side::Client, body);
        Box::new(log)
    }

    #[cold]
    pub fn reply(&self, status: StatusCode, headers: &HeaderMap) {
        debug!("#{} {} {status} after {:.1?}", self.number, self.verb(Side::Server), self.started.elapsed());
        self.headers(headers);
    }

    /// A piece of the reply's body, or its trailers.
    #[cold]
    pub fn frame(&self, data: &[u8], trailers: Option<&HeaderMap>) {
        self.body(Side::Server, data);
        if let Some(trailers) = trailers {
            self.headers(trailers);
        }
    }

    #[cold]
    pub fn failure(&self, cause: &str) {
        debug!("#{} failed after {:.1?}: {}", self.number, self.started.elapsed(), self.clean(cause));
    }

    /// Logs a server's reply, and a stream's pieces as they leave.
    #[cold]
    pub fn follow(self: Box<Self>, response: Response<Body>) -> Response<Body> {
        self.reply(response.status(), response.headers());
        response.map(|body| match body {
            Body::Whole(bytes, trailers) => {
                self.frame(&bytes, trailers.as_deref());
                Body::Whole(bytes, trailers)
            }
            Body::Stream(frames) => Body::Stream(Box::pin(frames.inspect(move |frame| match frame {
                Ok(frame) => self.frame_of_stream(frame),
                Err(cut) => self.failure(&cut.to_string()),
            }))),
        })
    }

    pub fn frame_of_stream(&self, frame: &Frame<bytes::Bytes>) {
        self.frame(frame.data_ref().map_or(&[], |data| data), frame.trailers_ref());
    }

    fn verb(&self, author: Side) -> &'static str {
        if self.side == author { "sent" } else { "got" }
    }

    fn headers(&self, headers: &HeaderMap) {
        for (name, value) in headers {
            let is_public = PUBLIC_HEADERS.contains(&name.as_str()) || PUBLIC_IN_REPLIES.contains(&name.as_str());
            let shown = || {
                if is_public { self.clean(&String::from_utf8_lossy(value.as_bytes())) } else { "REDACTED".to_owned() }
            };
            trace!("#{}   {name}: {}", self.number, shown());
        }
    }

    fn body(&self, author: Side, bytes: &[u8]) {
        if bytes.is_empty() || !enabled!(Level::TRACE) {
            return;
        }
        let shown =
            if self.shows_bodies { self.clean(String::from_utf8_lossy(bytes).trim()) } else { "not shown".to_owned() };
        trace!("#{} {} {}: {shown}", self.number, self.verb(author), counted(bytes.len() as u64, "byte"));
    }

    fn clean(&self, text: &str) -> String {
        let text = SECRET_FIELD.replace_all(text, r#"$1"REDACTED""#);
        printable(&self.secrets.scrub(&ADDRESS.replace_all(&text, "$1$2"))).to_string()
    }
}
