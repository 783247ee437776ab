//! A reply whose head has come, and whose body is read whole or piece by piece.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Request,
    body::{Body as _, Frame},
    http::response::Parts,
};

use super::{Error, ExchangeLog, Lease, Side, encoding::Decoder, log::Confidential, pool::END_OF_BODY, read_whole};

pub struct Incoming {
    pub head: Parts,
    body: hyper::body::Incoming,
    decoder: Option<Box<Decoder>>,
    log: Option<Box<ExchangeLog>>,
    /// Keeps the connection from other use until the body has been read.
    _lease: Lease,
}

impl Incoming {
    /// Sends a request, and waits for the head of its reply.
    pub async fn receive(mut lease: Lease, request: Request<Full<Bytes>>) -> Result<Self, Error> {
        let mut log = ExchangeLog::is_on().then(|| open_log(&request));
        let (mut head, body) = match lease.send(request).await {
            Ok(reply) => reply.into_parts(),
            Err(error) => {
                if let Some(log) = &mut log {
                    log.failure(&error.to_string());
                }
                return Err(error);
            }
        };
        if let Some(log) = &mut log {
            log.reply(head.status, &head.headers);
        }
        Ok(Self { decoder: Decoder::take(&mut head.headers), head, body, log, _lease: lease })
    }

    /// Whether it is a redirect that keeps the request's method.
    pub fn is_redirect(&self) -> bool {
        matches!(self.head.status.as_u16(), 307 | 308)
    }

    fn decode(&mut self, bytes: Bytes) -> Result<Bytes, Error> {
        let Some(decoder) = &mut self.decoder else { return Ok(bytes) };
        decoder.decode(&bytes).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Error::TooLarge,
            _ => Error::Encoding(error),
        })
    }

    /// The body and its trailers.
    pub async fn read_whole(&mut self) -> Result<(Bytes, Option<Box<HeaderMap>>), Error> {
        let (body, trailers) = read_whole(&mut self.body).await?.ok_or(Error::TooLarge)?;
        let body = self.decode(body)?;
        if let Some(log) = &mut self.log {
            log.whole_body(&body, trailers.as_deref());
        }
        Ok((body, trailers))
    }

    /// `None` at the end of the body.
    pub async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Error> {
        poll_fn(|cx| self.poll_frame(cx)).await
    }

    #[inline]
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()? else {
            return Poll::Ready(Ok(None));
        };
        let frame = match frame.into_data() {
            Ok(data) => Frame::data(self.decode(data)?),
            Err(trailers) => trailers,
        };
        if let Some(log) = &mut self.log {
            log.frame(&frame);
        }
        Poll::Ready(Ok(Some(frame)))
    }

    /// Gives a body a moment to end, so that its connection can be used again. Some servers never end one.
    pub async fn finish(mut self) {
        let mut to_end = async || while let Some(Ok(_)) = self.body.frame().await {};
        if to_end().now_or_never().is_none() {
            let _ = Box::pin(tokio::time::timeout(END_OF_BODY, to_end())).await;
        }
    }
}

#[cold]
fn open_log(request: &Request<Full<Bytes>>) -> Box<ExchangeLog> {
    let body = request.body().clone().collect().now_or_never().and_then(Result::ok).unwrap_or_default().to_bytes();
    let hidden = request.extensions().get::<Confidential>().copied();
    ExchangeLog::open(Side::Client, request.method(), request.uri(), request.headers(), &body, hidden)
}
