//! HTTP/2 connections, which exchanges share.

use std::{
    cell::{Cell, RefCell},
    io,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::poll_fn;
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{TrySendError, http2},
};
use hyper_util::rt::TokioIo;
use tokio::{sync::OnceCell, task::spawn_local};

use super::{Payload, Pool, Spread};
use crate::http::{Gathering, LocalExecutor, MAX_FRAME, MAX_WINDOW, STREAM_WINDOW};

/// Until a server says how many streams it takes. The protocol asks it to allow at least this many.
const ASSUMED_STREAMS: usize = 100;
/// Well before its stream ids run out.
const REQUESTS_PER_CONNECTION: u32 = 500_000_000;
/// Routers forget a silent connection after some minutes, and tell neither end.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// Those that take new requests, the oldest first. One that is taken off lives on until its streams end.
#[derive(Default)]
pub struct Connections(RefCell<Vec<Rc<Connection>>>);

struct Connection {
    /// Requests that arrive while it is being opened share the one attempt.
    sender: OnceCell<Result<http2::SendRequest<Payload>, Arc<io::Error>>>,
    open: Cell<usize>,
    limit: Rc<Cell<usize>>,
    requests: Cell<u32>,
    /// Kept only where load is spread.
    used_at: Cell<Option<Instant>>,
}

pub struct Stream {
    connection: Rc<Connection>,
    /// A request went out, and nothing has come back.
    is_unanswered: bool,
}

impl Connection {
    fn is_usable(&self) -> bool {
        self.requests.get() < REQUESTS_PER_CONNECTION
            && self.sender.get().is_none_or(|sender| sender.as_ref().is_ok_and(|sender| !sender.is_closed()))
    }
}

impl Connections {
    pub fn close_old(&self) {
        let is_old =
            |one: &Connection| one.open.get() == 0 && one.used_at.get().is_some_and(|at| at.elapsed() > IDLE_LIMIT);
        self.0.borrow_mut().retain(|one| one.is_usable() && !is_old(one));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.open.update(|open| open - 1);
    }
}

impl Stream {
    pub fn is_usable(&self) -> bool {
        !self.is_unanswered && self.connection.is_usable()
    }

    pub async fn send(
        &mut self,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Payload>>> {
        let Some(Ok(sender)) = self.connection.sender.get() else { unreachable!("only an open connection is leased") };
        self.is_unanswered = true;
        let response = sender.clone().try_send_request(request).await;
        self.is_unanswered = false;
        response
    }
}

impl Pool {
    pub(super) async fn open_stream(self: &Rc<Self>) -> Result<Stream, Arc<io::Error>> {
        loop {
            let connection = self.with_room().unwrap_or_else(|| self.add(self.unopened()));
            connection.open.update(|open| open + 1);
            connection.requests.update(|requests| requests + 1);
            let stream = Stream { connection, is_unanswered: false };
            if stream.connection.sender.initialized() {
                return Ok(stream);
            }
            match Box::pin(self.open(&stream.connection)).await {
                Ok(()) => return Ok(stream),
                Err(error) if !self.make_do(&error) => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn with_room(&self) -> Option<Rc<Connection>> {
        let all = self.shared.0.borrow();
        let mut roomy = all.iter().rev().filter(|one| one.open.get() < one.limit.get() && one.is_usable());
        let Some(spread) = self.spread.get() else { return roomy.next().cloned() };
        // A connection that has gone silent keeps its streams, so it is the last to get more.
        let best = roomy.min_by_key(|one| (one.open.get(), one.used_at.get()))?;
        if best.open.get() > 0 && all.len() < spread.connections {
            return None;
        }
        best.used_at.set(Some(Instant::now()));
        Some(best.clone())
    }

    /// Out of files or ports, requests share the connections that there are. Returns whether that is a way out.
    fn make_do(&self, error: &io::Error) -> bool {
        self.shared.0.borrow_mut().retain(|one| one.is_usable());
        let Some(spread) = self.spread.get().filter(|_| crate::base::system::own_limit(error).is_some()) else {
            return false;
        };
        let connections = self.shared.0.borrow().len();
        self.spread.set(Some(Spread { connections: connections.min(spread.connections), ..spread }));
        self.with_room().is_some()
    }

    fn unopened(&self) -> Rc<Connection> {
        let known = self.shared.0.borrow().iter().map(|one| one.limit.get()).min().unwrap_or(ASSUMED_STREAMS).max(1);
        Rc::new(Connection {
            sender: OnceCell::new(),
            open: Cell::new(0),
            limit: Rc::new(Cell::new(if self.is_own() { usize::MAX } else { known })),
            requests: Cell::new(0),
            used_at: Cell::new(self.spread.get().map(|_| Instant::now())),
        })
    }

    fn add(&self, connection: Rc<Connection>) -> Rc<Connection> {
        let mut all = self.shared.0.borrow_mut();
        all.retain(|one| one.is_usable());
        all.push(connection.clone());
        connection
    }

    async fn open(&self, connection: &Connection) -> Result<(), Arc<io::Error>> {
        let open = async || Ok(self.handshake(connection.limit.clone()).await?);
        connection.sender.get_or_init(open).await.as_ref().map(drop).map_err(Arc::clone)
    }

    /// `limit` is kept equal to the server's limit on streams.
    async fn handshake(&self, limit: Rc<Cell<usize>>) -> io::Result<http2::SendRequest<Payload>> {
        let io = TokioIo::new(Gathering(self.dialer.open(&self.route).await?));
        let mut builder = http2::Builder::new(LocalExecutor);
        builder
            .initial_connection_window_size(MAX_WINDOW)
            .initial_stream_window_size(STREAM_WINDOW)
            .max_frame_size(MAX_FRAME)
            .initial_max_send_streams(limit.get());
        // Hanging up on many streams at once is what timeouts do, and no attack.
        builder.max_local_error_reset_streams(None).max_concurrent_reset_streams(10_000);
        let (sender, driver) = builder.handshake(io).await.map_err(io::Error::other)?;
        spawn_local(async move {
            let mut driver = pin!(driver);
            poll_fn(|cx| {
                let progress = driver.as_mut().poll(cx);
                limit.set(driver.current_max_send_streams());
                progress
            })
            .await
        });
        Ok(sender)
    }

    pub(super) fn close_stream(self: &Rc<Self>, stream: Stream) {
        if self.spread.get().is_none() {
            return;
        }
        if stream.is_unanswered {
            // It was given up with no sign of life, and the connection may be the cause.
            self.shared.0.borrow_mut().retain(|one| !Rc::ptr_eq(one, &stream.connection));
        } else if self.take_replacement(Instant::now()) {
            // The next one opens between requests, so that no latency includes it.
            let (pool, next) = (self.clone(), self.unopened());
            spawn_local(async move {
                if pool.open(&next).await.is_ok() {
                    let mut all = pool.shared.0.borrow_mut();
                    if !all.is_empty() {
                        all.remove(0);
                    }
                    all.push(next);
                }
            });
        }
    }
}

/// How an HTTP/2 server says that it never looked at a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// It is retiring the connection, as proxies do.
    Connection,
    /// This may be its way to shed load, so the request is repeated only once.
    Stream,
}

pub fn refusal(error: &hyper::Error) -> Option<Refusal> {
    let cause = std::error::Error::source(error)?.downcast_ref::<h2::Error>().filter(|cause| cause.is_remote())?;
    let of_stream = (cause.reason() == Some(h2::Reason::REFUSED_STREAM)).then_some(Refusal::Stream);
    if cause.is_go_away() { Some(Refusal::Connection) } else { of_stream }
}
