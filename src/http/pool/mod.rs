//! One worker's connections to one origin. A request never waits for another: if no connection has room,
//! a new one is opened. A request that the server may have read is never sent again.

mod http1;
mod http2;

use std::{
    cell::Cell,
    rc::{Rc, Weak},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Response, body::Incoming};
use tokio::sync::Notify;

use super::{Dialer, Error, Route};

type Payload = Full<Bytes>;

/// How long a body that has said all that is wanted of it gets to end.
pub const END_OF_BODY: Duration = Duration::from_millis(10);

/// A balancer that works on TCP sends all of a connection's requests to one replica. So load on a real agent goes over
/// many connections, as that of many users would, and they are replaced as it runs.
#[derive(Clone, Copy)]
pub struct Spread {
    /// HTTP/2 requests share a connection only once there are this many.
    connections: usize,
    /// The least time between two replacements.
    replace_every: Duration,
}

impl Spread {
    /// One thread's share of a process's 128 connections, and of its 20 replacements a second.
    pub fn for_threads(threads: usize) -> Self {
        Self { connections: (128 / threads).max(4), replace_every: Duration::from_millis(50) * threads as u32 }
    }
}

pub struct Pool {
    pub route: Route,
    dialer: Dialer,
    spread: Cell<Option<Spread>>,
    replaced_at: Cell<Instant>,
    /// Sends that were repeated because the server never read them.
    pub stale: Cell<u64>,
    idle: http1::Idle,
    shared: http2::Connections,
}

/// The use of a connection for one exchange. Keep it until the reply has been read.
pub struct Lease {
    pool: Rc<Pool>,
    connection: Option<Connection>,
    /// Where the connection goes afterwards, in place of the pool.
    affinity: Weak<Affinity>,
}

/// Keeps a connection for exchanges that belong together, so that a balancer sends them all to one replica.
pub struct Affinity {
    pool: Rc<Pool>,
    connection: Cell<Option<Connection>>,
    is_lent: Cell<bool>,
    returned: Notify,
}

impl Affinity {
    pub fn new(pool: &Rc<Pool>) -> Rc<Self> {
        Rc::new(Self {
            pool: pool.clone(),
            connection: Cell::new(None),
            is_lent: Cell::new(false),
            returned: Notify::new(),
        })
    }

    /// A request that `may_repeat` can risk a connection that the server is about to close.
    pub async fn lease(self: &Rc<Self>, may_repeat: bool) -> Result<Lease, Error> {
        // The end of a stream's body may come a moment after its last event.
        if self.is_lent.replace(true) && !may_repeat {
            let _ = Box::pin(tokio::time::timeout(2 * END_OF_BODY, self.returned.notified())).await;
            self.is_lent.set(true);
        }
        let kept = match self.connection.take() {
            Some(Connection::One(kept)) => self.pool.reuse(kept, may_repeat).await.map(Connection::One),
            Some(Connection::Two(kept)) => kept.is_usable().then(|| Connection::Two(kept)),
            None => None,
        };
        let connection = match kept {
            Some(connection) => connection,
            None => self.pool.connect(true).await?,
        };
        Ok(Lease { connection: Some(connection), pool: self.pool.clone(), affinity: Rc::downgrade(self) })
    }
}

impl Drop for Affinity {
    fn drop(&mut self) {
        self.pool.release(self.connection.take());
    }
}

enum Connection {
    One(http1::Connection),
    Two(http2::Stream),
}

impl Pool {
    pub fn new(route: Route) -> Rc<Self> {
        Self::with(route, Dialer::by_name(), None)
    }

    pub fn with(route: Route, dialer: Dialer, spread: Option<Spread>) -> Rc<Self> {
        Rc::new(Self {
            route,
            dialer,
            spread: Cell::new(spread),
            replaced_at: Cell::new(Instant::now()),
            stale: Cell::default(),
            idle: http1::Idle::default(),
            shared: http2::Connections::default(),
        })
    }

    pub async fn lease(self: &Rc<Self>) -> Result<Lease, Error> {
        Ok(Lease { connection: Some(self.connect(true).await?), pool: self.clone(), affinity: Weak::new() })
    }

    async fn connect(self: &Rc<Self>, may_reuse: bool) -> Result<Connection, Error> {
        let connection = if self.route.http2 {
            self.open_stream().await.map(Connection::Two)
        } else {
            self.take_connection(may_reuse).await.map(Connection::One).map_err(Arc::new)
        };
        connection.map_err(Error::Connect)
    }

    fn release(self: &Rc<Self>, connection: Option<Connection>) {
        match connection {
            Some(Connection::One(connection)) => self.give_back(connection),
            Some(Connection::Two(stream)) => self.close_stream(stream),
            None => {}
        }
    }

    /// Closes the connections that have idled too long to be used.
    pub fn close_idle(&self) {
        self.idle.close_old();
        self.shared.close_old();
    }

    fn is_own(&self) -> bool {
        matches!(self.dialer, Dialer::Own(_))
    }

    /// Whether it is time to replace a connection. If so, the caller must.
    fn take_replacement(&self, now: Instant) -> bool {
        let is_due = self.spread.get().is_some_and(|spread| now >= self.replaced_at.get() + spread.replace_every);
        if is_due {
            self.replaced_at.set(now);
        }
        is_due
    }
}

impl Lease {
    /// Sends a request that [`Route::address`] has addressed.
    pub async fn send(&mut self, mut request: Request<Payload>) -> Result<Response<Incoming>, Error> {
        const MOST_REPEATS: u32 = 3;
        let (mut repeats, mut was_shed) = (0, false);
        loop {
            // Hyper gives back only what it never wrote, and an HTTP/2 server may turn a request away after that.
            let copy = (self.pool.route.http2 && !self.pool.is_own()).then(|| Box::new(request.clone()));
            let sent = match &mut self.connection {
                Some(Connection::One(connection)) => connection.send(request).await,
                Some(Connection::Two(stream)) => stream.send(request).await,
                None => unreachable!("a lease that lost its connection has returned an error"),
            };
            let mut error = match sent {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let may_repeat = match http2::refusal(error.error()) {
                Some(http2::Refusal::Connection) => true,
                Some(http2::Refusal::Stream) => !std::mem::replace(&mut was_shed, true),
                None => false,
            };
            repeats += 1;
            match error.take_message().or(copy.filter(|_| may_repeat).map(|copy| *copy)) {
                Some(unread) if repeats <= MOST_REPEATS => request = unread,
                _ => return Err(Error::Exchange(error.into_error())),
            }
            drop(error);
            self.pool.stale.update(|count| count + 1);
            self.connection = None;
            self.connection = Some(Box::pin(self.pool.connect(false)).await?);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let connection = self.connection.take();
        let is_sound = match &connection {
            Some(Connection::One(connection)) => connection.start_idling(),
            Some(Connection::Two(stream)) => stream.is_usable(),
            None => false,
        };
        let affinity = self.affinity.upgrade();
        if let Some(affinity) = &affinity {
            affinity.is_lent.set(false);
            affinity.returned.notify_waiters();
        }
        match affinity.filter(|_| is_sound) {
            Some(affinity) => self.pool.release(affinity.connection.replace(connection)),
            None => self.pool.release(connection),
        }
    }
}
