//! One HTTP exchange with an agent: a request out, and a reply or a stream of events back.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use url::Position;

use super::endpoint::Endpoint;
use crate::{
    a2a::{Dialect, Event, EventReader, Fault, Operation, Outgoing, Reply, decode_reply},
    base::system,
    http::{self, Dialer, Fetcher, Incoming, MOST_REDIRECTS, Pool, Spread, shown},
};

/// A fault, and how far the request got.
#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    /// No connection could be had.
    pub unsent: bool,
    /// The cause was a limit of this machine, and not the agent.
    pub own_limit: bool,
    /// The connection broke, so the task may well be running still.
    pub cut: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, unsent: false, own_limit: false, cut: false }
    }
}

impl From<http::Error> for Failure {
    fn from(error: http::Error) -> Self {
        let fault = match &error {
            http::Error::TooLarge => Fault::oversized(),
            http::Error::Encoding(_) => Fault::malformed(error.detail()),
            _ => Fault::new(error.cause(), error.detail()),
        };
        Self {
            fault,
            unsent: matches!(error, http::Error::Connect(_)),
            own_limit: matches!(&error, http::Error::Connect(error) if system::own_limit(error).is_some()),
            cut: matches!(&error, http::Error::Exchange(error) if !error.is_parse()),
        }
    }
}

/// An endpoint, with this thread's connections to it.
pub struct Transport {
    pub endpoint: Arc<Endpoint>,
    pub pool: Rc<Pool>,
}

impl Transport {
    pub fn to(endpoint: &Arc<Endpoint>, spread: Option<Spread>) -> Self {
        Self { endpoint: endpoint.clone(), pool: Pool::with(endpoint.route.clone(), Dialer::by_name(), spread) }
    }

    pub fn address(&self, outgoing: Outgoing) -> Result<hyper::Request<Full<Bytes>>, Failure> {
        let path = self
            .endpoint
            .path(&outgoing.path)
            .ok_or_else(|| Fault::new("bad address", "the request's path is too long or malformed"))?;
        let mut request = hyper::Request::new(Full::new(Bytes::from(outgoing.body)));
        (*request.method_mut(), *request.headers_mut()) = (outgoing.method, outgoing.headers);
        self.pool.route.address(&mut request, path);
        Ok(request)
    }

    /// Sends a request again to wherever a redirect that keeps its method leads, if the user allows that.
    pub async fn redirect(
        &self,
        fetcher: &Fetcher,
        request: hyper::Request<Full<Bytes>>,
        mut incoming: Incoming,
    ) -> Result<Incoming, Failure> {
        let mut url = self.endpoint.url.join(request.uri().path()).unwrap_or_else(|_| self.endpoint.url.clone());
        for _ in 0..MOST_REDIRECTS {
            let Some(next) = http::location(&url, &incoming.head.headers).filter(|_| incoming.is_redirect()) else {
                break;
            };
            if !fetcher.may_follow(&url, &next) {
                return Err(Fault::new(
                    "redirect to another origin",
                    format_args!("{}; follow it with --trust-card", shown(&next)),
                )
                .into());
            }
            let bad = |error: &dyn std::fmt::Display| Fault::new("bad redirect", error);
            let mut request = request.clone();
            let pool = if next.origin() == self.endpoint.url.origin() {
                self.pool.clone()
            } else {
                request.headers_mut().remove(hyper::header::HOST);
                request.headers_mut().remove(hyper::header::PROXY_AUTHORIZATION);
                Pool::new(fetcher.route(&next, self.pool.route.http2).map_err(|error| bad(&error))?)
            };
            pool.route.address(
                &mut request,
                next[Position::BeforePath..Position::AfterQuery].parse().map_err(|error| bad(&error))?,
            );
            incoming.finish().await;
            (incoming, url) = (Incoming::receive(pool.lease().await?, request).await?, next);
        }
        Ok(incoming)
    }
}

impl Incoming {
    /// gRPC says so in a header.
    pub fn is_unauthorized(&self) -> bool {
        self.head.status == StatusCode::UNAUTHORIZED
            || self.head.headers.get("grpc-status").is_some_and(|code| code == "16")
    }

    pub async fn reply(&mut self, dialect: Dialect, operation: Operation) -> Result<Reply, Failure> {
        let (body, trailers) = self.read_whole().await?;
        Ok(decode_reply(dialect, operation, &self.head, &body, trailers.as_deref())?)
    }

    /// Reads the next piece of a stream and hands over its events, until `each` says that it has had
    /// enough. Returns whether to read on.
    pub async fn next_events(
        &mut self,
        reader: &mut EventReader,
        each: impl FnMut(Event) -> bool,
    ) -> Result<bool, Failure> {
        Ok(reader.read_frame(self.next_frame().await?.as_ref(), each)?)
    }
}
