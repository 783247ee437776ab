//! HTTP/1.1 connections, each of which carries one exchange at a time.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    rc::Rc,
    time::{Duration, Instant},
};

use hyper::{
    Request, Response, Version,
    body::Incoming,
    client::conn::{TrySendError, http1},
    header::CONNECTION,
};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::{Payload, Pool};
use crate::http::Gathering;

/// A request that crosses the server's close of an idle connection looks just like one that crashed it. So a connection
/// is given up well before the least patient of the common servers would close it, which is gunicorn, after 2 s.
const IDLE_LIMIT: Duration = Duration::from_millis(1500);
/// A close that comes sooner is a crash or a restart, and no timeout.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Connection {
    sender: http1::SendRequest<Payload>,
    /// Set while it is in the pool.
    idle_since: Rc<Cell<Option<Instant>>>,
    /// The last exchange had a reply, which didn't say that the server closes after it.
    stays_open: bool,
}

pub struct Idle {
    /// The next to be used is first.
    connections: RefCell<VecDeque<Connection>>,
    /// It falls if the server is seen to close sooner.
    limit: Rc<Cell<Duration>>,
    /// A replacement found every connection in use, so the next to come back is closed.
    has_spare: Cell<bool>,
}

impl Default for Idle {
    fn default() -> Self {
        Self { connections: RefCell::default(), limit: Rc::new(Cell::new(IDLE_LIMIT)), has_spare: Cell::new(false) }
    }
}

impl Idle {
    fn is_fresh(&self, since: Option<Instant>) -> bool {
        since.is_some_and(|since| since.elapsed() < self.limit.get())
    }

    pub fn close_old(&self) {
        let is_of_use = |one: &Connection| !one.sender.is_closed() && self.is_fresh(one.idle_since.get());
        self.connections.borrow_mut().retain(is_of_use);
    }
}

impl Connection {
    /// Returns whether it can be used again.
    pub fn start_idling(&self) -> bool {
        let is_open = self.stays_open && !self.sender.is_closed();
        self.idle_since.set(is_open.then(Instant::now));
        is_open
    }

    pub async fn send(
        &mut self,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Payload>>> {
        self.stays_open = false;
        let response = self.sender.try_send_request(request).await?;
        let says_close =
            response.headers().get(CONNECTION).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
        self.stays_open =
            !says_close && (response.version() == Version::HTTP_11 || response.headers().contains_key(CONNECTION));
        Ok(response)
    }
}

impl Pool {
    pub(super) async fn take_connection(&self, may_reuse: bool) -> io::Result<Connection> {
        let next = || if may_reuse { self.idle.connections.borrow_mut().pop_front() } else { None };
        while let Some(connection) = next() {
            if let Some(connection) = self.reuse(connection, false).await {
                return Ok(connection);
            }
        }
        Box::pin(self.open_connection()).await
    }

    pub(super) async fn reuse(&self, mut connection: Connection, may_be_old: bool) -> Option<Connection> {
        let is_fresh = self.idle.is_fresh(connection.idle_since.take());
        ((is_fresh || may_be_old) && connection.sender.ready().await.is_ok()).then_some(connection)
    }

    async fn open_connection(&self) -> io::Result<Connection> {
        let io = TokioIo::new(Gathering(self.dialer.open(&self.route).await?));
        let (sender, driver) = http1::handshake(io).await.map_err(io::Error::other)?;
        let idle_since = Rc::new(Cell::new(None::<Instant>));
        // It is gone if this side let the connection go.
        let (watched, limit) = (Rc::downgrade(&idle_since), self.idle.limit.clone());
        spawn_local(async move {
            let _ = driver.await;
            let idled = watched.upgrade().and_then(|since| since.get()).map(|since| since.elapsed());
            if let Some(timeout) = idled.filter(|&idled| idled >= SHORTEST_TIMEOUT) {
                limit.update(|limit| limit.min(timeout * 3 / 4));
            }
        });
        Ok(Connection { sender, idle_since, stays_open: true })
    }

    pub(super) fn give_back(self: &Rc<Self>, connection: Connection) {
        let Some(now) = connection.idle_since.get() else { return };
        if self.idle.has_spare.take() || connection.sender.is_closed() {
            return;
        }
        if self.take_replacement(now) {
            // The next one opens between requests, so that no latency includes it.
            let pool = self.clone();
            spawn_local(async move {
                if let Ok(next) = pool.open_connection().await {
                    next.idle_since.set(Some(Instant::now()));
                    let mut idle = pool.idle.connections.borrow_mut();
                    pool.idle.has_spare.set(idle.pop_front().is_none());
                    idle.push_front(next);
                }
            });
        }
        let mut idle = self.idle.connections.borrow_mut();
        // Taking them in turn spreads the load. Otherwise the freshest is best, and the rest may close.
        if self.spread.get().is_some() { idle.push_back(connection) } else { idle.push_front(connection) }
    }
}
