//! HTTP bodies, going out and coming in.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::LocalBoxStream};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap,
    body::{Body as _, Frame, Incoming, SizeHint},
};

use crate::base::limits;

/// Cuts an exchange off: closes the connection on HTTP/1.1, and resets the stream on HTTP/2.
#[derive(Debug)]
pub struct Cut;

impl std::fmt::Display for Cut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the exchange was cut")
    }
}

impl std::error::Error for Cut {}

pub enum Body {
    Whole(Bytes, Option<Box<HeaderMap>>),
    Stream(LocalBoxStream<'static, Result<Frame<Bytes>, Cut>>),
}

impl Body {
    pub fn of(bytes: impl Into<Bytes>) -> Self {
        Self::Whole(bytes.into(), None)
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match self.get_mut() {
            Self::Whole(bytes, _) if !bytes.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Whole(_, trailers) => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
            Self::Stream(frames) => frames.poll_next_unpin(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes, None) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::Whole(bytes, None) = self { SizeHint::with_exact(bytes.len() as u64) } else { SizeHint::default() }
    }
}

/// A whole body with its trailers; `None` if it is larger than a message may be.
pub async fn read_whole(body: &mut Incoming) -> hyper::Result<Option<(Bytes, Option<Box<HeaderMap>>)>> {
    // Most bodies are one frame, which then needs no copy.
    let (mut first, mut joined, mut trailers) = (Bytes::new(), Vec::new(), None);
    while !body.is_end_stream() {
        if (first.len() + joined.len()) as u64 + body.size_hint().lower() > limits::MESSAGE_BYTES as u64 {
            return Ok(None);
        }
        let Some(frame) = body.frame().await else { break };
        match frame?.into_data() {
            Ok(data) if first.is_empty() && joined.is_empty() => first = data,
            Ok(data) if data.is_empty() => {}
            Ok(data) => {
                let to_come = body.size_hint().lower().min(limits::MESSAGE_BYTES as u64) as usize;
                joined.reserve(first.len() + data.len() + to_come);
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&data);
            }
            Err(frame) => trailers = frame.into_trailers().ok().map(Box::new),
        }
    }
    Ok(Some((if joined.is_empty() { first } else { joined.into() }, trailers)))
}
