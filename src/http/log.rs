//! Shows what goes over the wire, on `tracing`: a line for each request and reply at the level `debug`, and their headers
//! and bodies at `trace`. Credentials are hidden, and so is any echo of them.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::{
    HeaderMap, Method, Response, StatusCode, Uri,
    body::Frame,
    header::{CONTENT_TYPE, HOST, SET_COOKIE},
    http::uri::Authority,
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

/// A JSON string under a name that suggests a credential, such as a webhook's token. The JSON may itself be in a string.
static SECRET_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)((?:token|credentials?|secret|password|api[_-]?key|authorization)\\*"\s*:\s*\\*")((?:[^"\\]|\\[^"])*)"#,
    )
});
/// An address: its scheme, its host and its path. Its password and its query are outside the groups.
static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(https?://)(?:[^/\s"@]*@)?([^\s"?/]*)([^\s"?]*)(?:\?[^\s"]*)?"#));
static NAMES_A_WEBHOOK: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)push_?notification_?config"));
/// A stream's line is held back until it ends or has this many bytes, so that no secret is cut in two.
const LONGEST_LINE: usize = 64 << 10;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a valid pattern")
}

/// In a request's extensions: what of the exchange may itself be a credential.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confidential {
    Bodies,
    /// As a webhook's often is.
    Path,
}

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
    /// Of the addresses in its bodies.
    shows_paths: bool,
    unfinished_line: Vec<u8>,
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
        hidden: Option<Confidential>,
    ) -> Box<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        // Baggage repeats the ids that a reader wants to see. Its own value is still hidden.
        let (mut secrets, mut private) = (Secrets::default(), headers.clone());
        private.remove("baggage");
        secrets.add_request(uri, &private);
        // Neither protobuf nor a form is readable, and the search for secrets is made for JSON.
        let is_json =
            headers.get(CONTENT_TYPE).is_none_or(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")));
        let mut log = Self {
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            side,
            started: Instant::now(),
            secrets,
            shows_bodies: is_json && hidden != Some(Confidential::Bodies),
            shows_paths: !NAMES_A_WEBHOOK.is_match(uri.path())
                && !NAMES_A_WEBHOOK.is_match(&String::from_utf8_lossy(body)),
            unfinished_line: Vec::new(),
        };
        let host = uri.authority().map(Authority::as_str).or_else(|| headers.get(HOST)?.to_str().ok());
        let host = host.and_then(|host| host.rsplit('@').next()).unwrap_or_default();
        let path = if hidden == Some(Confidential::Path) { "/REDACTED" } else { uri.path() };
        let (place, size) = (log.clean(&format!("{host}{path}")), counted(body.len() as u64, "byte"));
        debug!("#{} {} {method} {place}, {size}", log.number, log.verb(Side::Client));
        log.headers(headers);
        log.body(Side::Client, body);
        Box::new(log)
    }

    #[cold]
    pub fn reply(&mut self, status: StatusCode, headers: &HeaderMap) {
        debug!("#{} {} {status} after {:.1?}", self.number, self.verb(Side::Server), self.started.elapsed());
        for cookie in headers.get_all(SET_COOKIE) {
            self.secrets.add(String::from_utf8_lossy(cookie.as_bytes()).split(';').next().unwrap_or_default());
        }
        self.headers(headers);
    }

    #[cold]
    pub fn whole_body(&mut self, data: &[u8], trailers: Option<&HeaderMap>) {
        self.body(Side::Server, data);
        if let Some(trailers) = trailers {
            self.headers(trailers);
        }
    }

    /// A piece of the reply's body, or its trailers.
    #[cold]
    pub fn frame(&mut self, frame: &Frame<Bytes>) {
        let mut text = std::mem::take(&mut self.unfinished_line);
        text.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if self.shows_bodies {
            let line_start = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            if text.len() - line_start < LONGEST_LINE {
                self.unfinished_line = text.split_off(line_start);
            }
        }
        self.whole_body(&text, frame.trailers_ref());
    }

    #[cold]
    pub fn failure(&mut self, cause: &str) {
        let cause = self.clean(cause);
        debug!("#{} failed after {:.1?}: {cause}", self.number, self.started.elapsed());
    }

    /// Logs a server's reply, and a stream's pieces as they leave.
    #[cold]
    pub fn follow(mut self: Box<Self>, response: Response<Body>) -> Response<Body> {
        self.reply(response.status(), response.headers());
        response.map(|body| match body {
            Body::Whole(bytes, trailers) => {
                self.whole_body(&bytes, trailers.as_deref());
                Body::Whole(bytes, trailers)
            }
            Body::Stream(frames) => Body::Stream(Box::pin(frames.inspect(move |frame| match frame {
                Ok(frame) => self.frame(frame),
                Err(cut) => self.failure(&cut.to_string()),
            }))),
        })
    }

    fn verb(&self, author: Side) -> &'static str {
        if self.side == author { "sent" } else { "got" }
    }

    fn headers(&mut self, headers: &HeaderMap) {
        if !enabled!(Level::TRACE) {
            return;
        }
        for (name, value) in headers {
            let is_public = PUBLIC_HEADERS.contains(&name.as_str()) || PUBLIC_IN_REPLIES.contains(&name.as_str());
            let shown =
                if is_public { self.clean(&String::from_utf8_lossy(value.as_bytes())) } else { "REDACTED".to_owned() };
            trace!("#{}   {name}: {shown}", self.number);
        }
    }

    fn body(&mut self, author: Side, bytes: &[u8]) {
        if bytes.is_empty() || !enabled!(Level::TRACE) {
            return;
        }
        let shown =
            if self.shows_bodies { self.clean(String::from_utf8_lossy(bytes).trim()) } else { "not shown".to_owned() };
        trace!("#{} {} {}: {shown}", self.number, self.verb(author), counted(bytes.len() as u64, "byte"));
    }

    /// It also learns the secrets in the text, so that they are hidden if they come again.
    fn clean(&mut self, text: &str) -> String {
        let text = text.replace("\\/", "/");
        for field in SECRET_FIELD.captures_iter(&text) {
            self.secrets.add(&field[2]);
        }
        let text = SECRET_FIELD.replace_all(&text, "${1}REDACTED");
        let text = ADDRESS.replace_all(&text, if self.shows_paths { "$1$2$3" } else { "$1$2/REDACTED" });
        printable(&self.secrets.scrub(&text))
    }
}

impl Drop for ExchangeLog {
    fn drop(&mut self) {
        let rest = std::mem::take(&mut self.unfinished_line);
        self.body(Side::Server, &rest);
    }
}
