//! One HTTP exchange with an agent: a request out, and a reply or a stream of events back.

use std::{io, rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Response, StatusCode, body::Frame, header::LOCATION, http::response::Parts};
use url::Position;

use super::{
    endpoint::Endpoint,
    fetch::{Fetcher, MOST_REDIRECTS, shown},
};
use crate::{
    a2a::{Dialect, Event, EventReader, Fault, Operation, Outgoing, Reply, decode_reply},
    live::{
        net::{Decoder, Dialer, Lease, Pool, SendError, Spread, read_whole},
        system,
    },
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

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let cause = if error.is_parse() { "not HTTP" } else { "connection cut" };
        Self { cut: !error.is_parse(), ..Fault::new(cause, format_args!("{:#}", anyhow::Error::from(error))).into() }
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        let error: Arc<io::Error> = match error {
            SendError::Exchange(error) => return error.into(),
            SendError::Connect(error) => error,
        };
        let own_limit = system::own_limit(&error);
        let cause = own_limit.unwrap_or(match error.kind() {
            io::ErrorKind::ConnectionRefused => "connection refused",
            io::ErrorKind::InvalidData => "TLS handshake failed",
            _ => "no connection",
        });
        Self { unsent: true, own_limit: own_limit.is_some(), ..Fault::new(cause, error).into() }
    }
}

/// An endpoint, with this thread's connections to it.
pub struct Line {
    pub endpoint: Arc<Endpoint>,
    pub pool: Rc<Pool>,
}

/// A reply whose head has come.
pub struct Incoming {
    pub head: Parts,
    body: hyper::body::Incoming,
    decoder: Option<Box<Decoder>>,
    /// Keeps the connection from other use until the body has been read.
    _lease: Lease,
}

impl Line {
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
            let location = incoming.head.headers.get(LOCATION).filter(|_| incoming.is_redirect());
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else { break };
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
    pub async fn receive(mut lease: Lease, request: hyper::Request<Full<Bytes>>) -> Result<Self, Failure> {
        let (mut head, body) = lease.send(request).await.map(Response::into_parts)?;
        Ok(Self { decoder: Decoder::take(&mut head.headers), head, body, _lease: lease })
    }

    /// gRPC says so in a header.
    pub fn is_unauthorized(&self) -> bool {
        self.head.status == StatusCode::UNAUTHORIZED
            || self.head.headers.get("grpc-status").is_some_and(|code| code == "16")
    }

    fn decode(&mut self, bytes: Bytes) -> Result<Bytes, Fault> {
        let Some(decoder) = &mut self.decoder else { return Ok(bytes) };
        decoder.decode(&bytes).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Fault::oversized(),
            _ => Fault::malformed(format_args!("its Content-Encoding can't be undone: {error}")),
        })
    }

    pub async fn read_whole(&mut self) -> Result<(Bytes, Option<Box<HeaderMap>>), Failure> {
        let (body, trailers) = read_whole(&mut self.body).await?.ok_or_else(Fault::oversized)?;
        Ok((self.decode(body)?, trailers))
    }

    /// `None` at the end of the body.
    pub async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Failure> {
        let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
        Ok(Some(match frame.into_data() {
            Ok(data) => Frame::data(self.decode(data)?),
            Err(trailers) => trailers,
        }))
    }

    pub fn is_redirect(&self) -> bool {
        matches!(self.head.status.as_u16(), 307 | 308)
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
        mut each: impl FnMut(Event) -> bool,
    ) -> Result<bool, Failure> {
        let Some(frame) = self.next_frame().await? else {
            if let Some(last) = reader.finish()? {
                each(last);
            }
            return Ok(false);
        };
        let data = match frame.into_data() {
            Ok(data) => data,
            Err(frame) => {
                return Ok(frame.trailers_ref().map_or(Ok(()), EventReader::check_trailers).map(|()| false)?);
            }
        };
        let mut input = &data[..];
        while let Some(event) = reader.next(&mut input)? {
            if !each(event) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives a body a moment to end, so that its connection can be used again. Some servers never end one.
    pub async fn finish(mut self) {
        const MOMENT: Duration = Duration::from_millis(10);
        let mut to_end = async || while let Some(Ok(_)) = self.body.frame().await {};
        if to_end().now_or_never().is_none() {
            let _ = Box::pin(tokio::time::timeout(MOMENT, to_end())).await;
        }
    }
}
