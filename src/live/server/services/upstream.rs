//! The way from a tap to a real model or tool. A request goes to that one origin, with the caller's own credentials.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::Frame,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
    http::request::Parts,
};
use rustc_hash::FxHashMap;
use url::Url;

use crate::{
    http::{self, Body, Confidential, Cut, Dialer, Fetcher, Incoming, Pool, Route, shown},
    live::{client::ORPHAN_READ_TIMEOUT, server::tap::forwarded, worker::Worker},
    llm::{Format, provider_of},
    scenario::Upstream,
};

/// How long a stream is read after its caller has hung up. An SDK may do that just before the event with the usage.
const GRACE: Duration = Duration::from_secs(1);

pub struct Line {
    pub url: Url,
    route: Route,
    /// Its id in `genai-prices`, if it is a known provider.
    pub provider: Option<&'static str>,
}

/// One worker's, by the address of their line.
#[derive(Default)]
pub struct Pools(RefCell<FxHashMap<*const Line, Rc<Pool>>>);

impl Pools {
    pub fn close_idle(&self) {
        for pool in self.0.borrow().values() {
            pool.close_idle();
        }
    }
}

impl Line {
    pub async fn open_all(upstreams: impl Iterator<Item = &Option<Upstream>>) -> anyhow::Result<Vec<Option<Self>>> {
        let mut lines = Vec::new();
        for upstream in upstreams {
            lines.push(match upstream {
                Some(upstream) => {
                    Some(Self::open(upstream).await.with_context(|| format!("can't tap {}", shown(&upstream.url)))?)
                }
                None => None,
            });
        }
        Ok(lines)
    }

    /// HTTP/2 keeps its connection between calls that are seconds apart, which spares each a handshake.
    async fn open(Upstream { url, ca }: &Upstream) -> anyhow::Result<Self> {
        let fetcher = Fetcher::new(ca.clone(), None);
        let mut route = fetcher.route(url, false)?;
        if url.scheme() == "https"
            && matches!(tokio::time::timeout(Duration::from_secs(5), Dialer::offers_http2(&route)).await, Ok(Ok(true)))
        {
            route = fetcher.route(url, true)?;
        }
        let is_local = url.domain().is_none_or(|name| name == "localhost");
        Ok(Self { url: url.clone(), route, provider: if is_local { None } else { provider_of(url) } })
    }

    /// Whether a call in this format, and the key that comes with it, is meant for this server. Other providers serve
    /// OpenAI's format below a path of their own, and a server that isn't known may serve any.
    pub fn serves(&self, format: Format) -> bool {
        match self.provider {
            None => true,
            Some(provider) if provider == format.owner() => true,
            Some("anthropic" | "google" | "openai") => format.owner() == "openai" && self.url.path().len() > 1,
            Some(_) => format.owner() == "openai" || self.url.path().contains(format.owner()),
        }
    }

    /// `below` is added to the line's own path. An SDK's base address often ends in the version that `below` starts with.
    pub fn request(&self, head: &Parts, below: &str, body: Bytes) -> Option<Request<Full<Bytes>>> {
        let own = if below.is_empty() { self.url.path() } else { self.url.path().trim_end_matches('/') };
        let has_version = own.ends_with("/openai") && own.contains("/v1")
            || own.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
        let below = match below.strip_prefix("/v1").filter(|_| has_version) {
            Some(rest) => &rest[rest.find('/').unwrap_or(rest.len())..],
            None => below,
        };
        let queries: Vec<_> = [self.url.query(), head.uri.query()].into_iter().flatten().collect();
        let path = [own, below, if queries.is_empty() { "" } else { "?" }, &queries.join("&")].concat();
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), forwarded(&head.headers));
        request.extensions_mut().insert(Confidential::Bodies);
        self.route.address(&mut request, path.try_into().ok()?);
        Some(request)
    }

    pub fn pool(&self, worker: &Worker) -> Rc<Pool> {
        worker.services.pools.0.borrow_mut().entry(self).or_insert_with(|| Pool::new(self.route.clone())).clone()
    }
}

/// Looks at a reply on its way back. It is dropped when the exchange is over, however that ends.
pub trait Watcher: Unpin + 'static {
    /// The request has gone out.
    fn on_sent(&mut self) {}
    fn on_head(&mut self, status: u16, is_event_stream: bool);
    /// Returns what to pass on.
    fn on_data(&mut self, bytes: Bytes) -> Bytes;
    /// The body came whole. Returns what is still to be passed on.
    fn on_end(&mut self) -> Bytes;
}

pub enum Failed {
    Exchange(http::Error),
    /// The caller would follow it, with its key and past the tap.
    Redirect,
    GivenUp,
}

impl Failed {
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Exchange(error) => error.cause(),
            Self::Redirect => "redirect, which a tap doesn't follow",
            Self::GivenUp => "no reply",
        }
    }
}

/// The exchange has a task of its own. A provider bills for a whole reply even if its caller has hung up.
pub async fn exchange(
    pool: Rc<Pool>,
    request: Request<Full<Bytes>>,
    watcher: impl Watcher,
) -> Result<Response<Body>, Failed> {
    let (mut answer, answered) = tokio::sync::oneshot::channel();
    tokio::task::spawn_local(async move {
        let given_up = async {
            answer.closed().await;
            Box::pin(tokio::time::sleep(Duration::from_nanos(ORPHAN_READ_TIMEOUT))).await;
        };
        let result = tokio::select! { biased; result = Box::pin(relay(pool, request, watcher)) => result, () = given_up => return };
        let _ = answer.send(result);
    });
    answered.await.unwrap_or(Err(Failed::GivenUp))
}

async fn relay(
    pool: Rc<Pool>,
    request: Request<Full<Bytes>>,
    mut watcher: impl Watcher,
) -> Result<Response<Body>, Failed> {
    let lease = pool.lease().await.map_err(Failed::Exchange)?;
    watcher.on_sent();
    let mut incoming = Incoming::receive(lease, request).await.map_err(Failed::Exchange)?;
    let (status, headers) = (incoming.head.status, &incoming.head.headers);
    let is_event_stream =
        headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    watcher.on_head(status.as_u16(), is_event_stream);
    if status.is_redirection() {
        return Err(Failed::Redirect);
    }
    let is_whole = !is_event_stream && headers.contains_key(CONTENT_LENGTH);
    let headers = forwarded(headers);
    let mut response = Response::new(if is_whole {
        let (body, _) = incoming.read_whole().await.map_err(Failed::Exchange)?;
        let body = watcher.on_data(body);
        watcher.on_end();
        Body::of(body)
    } else {
        Body::Stream(Passing(Some(Box::new((incoming, watcher)))).boxed_local())
    });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// A body that passes as it comes. It is `None` once that has ended.
struct Passing<W: Watcher>(Option<Box<(Incoming, W)>>);

impl<W: Watcher> Stream for Passing<W> {
    type Item = Result<Frame<Bytes>, Cut>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some((incoming, watcher)) = self.0.as_deref_mut() {
            let bytes = match ready!(incoming.poll_frame(cx)) {
                Ok(Some(frame)) => frame.into_data().map(|data| watcher.on_data(data)).unwrap_or_default(),
                Ok(None) => {
                    let rest = watcher.on_end();
                    self.0 = None;
                    rest
                }
                Err(_) => {
                    self.0 = None;
                    return Poll::Ready(Some(Err(Cut)));
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }
}

impl<W: Watcher> Drop for Passing<W> {
    fn drop(&mut self) {
        let Some(mut open) = self.0.take() else { return };
        // A runtime that is shutting down drops the task at once.
        tokio::task::spawn_local(tokio::time::timeout(GRACE, async move {
            let (incoming, watcher) = &mut *open;
            while let Ok(frame) = incoming.next_frame().await {
                let Some(frame) = frame else { return drop(watcher.on_end()) };
                watcher.on_data(frame.into_data().unwrap_or_default());
            }
        }));
    }
}
