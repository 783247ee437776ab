//! One worker's connections to one origin. A request never waits for another: if no connection has room,
//! a new one is opened.

use std::{
    cell::{Cell, RefCell},
    io,
    net::SocketAddr,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::poll_fn;
use http_body_util::Full;
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    client::conn::{http1, http2},
    header::{HOST, HeaderValue},
    http::uri::{Authority, PathAndQuery, Scheme},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
    task::spawn_local,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, pki_types::ServerName},
};
use url::{Position, Url};

use super::{Gathering, LocalExecutor, MAX_FRAME, MAX_WINDOW, STREAM_WINDOW, tls};

/// Common servers close an idle connection after five seconds.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// A connection that has idled this long, and then fails within about a round trip of a send, was being
/// closed as we wrote to it. A later failure is the agent's, which may well have started work.
const MAY_BE_CLOSING: Duration = Duration::from_millis(500);
const CLOSE_RACE: Duration = Duration::from_millis(15);
/// Until an HTTP/2 server says how many streams it takes. The protocol asks it to allow at least this many.
const ASSUMED_STREAMS: usize = 100;
/// Well before its stream ids run out.
const REQUESTS_PER_CONNECTION: u32 = 500_000_000;

/// Where a pool's connections go.
#[derive(Clone)]
pub struct Route {
    pub host: String,
    pub port: u16,
    authority: Authority,
    host_header: HeaderValue,
    tls: Option<Arc<ClientConfig>>,
    pub http2: bool,
}

impl Route {
    /// `tls` is used if the address is https.
    pub fn new(url: &Url, http2: bool, tls: impl FnOnce() -> anyhow::Result<ClientConfig>) -> anyhow::Result<Self> {
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let with_protocol = |mut config: ClientConfig| {
            config.alpn_protocols = vec![if http2 { tls::H2 } else { tls::HTTP1 }.to_vec()];
            Arc::new(config)
        };
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap_or(80),
            authority: authority.parse()?,
            host_header: authority.parse()?,
            tls: (url.scheme() == "https").then(tls).transpose()?.map(with_protocol),
            http2,
        })
    }

    /// HTTP/2 wants the origin in the address, and HTTP/1.1 in a header.
    pub fn address<B>(&self, request: &mut Request<B>, path: PathAndQuery) {
        let mut parts = hyper::http::uri::Parts::default();
        parts.path_and_query = Some(path);
        if self.http2 {
            parts.scheme = Some(if self.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
            parts.authority = Some(self.authority.clone());
        } else {
            request.headers_mut().entry(HOST).or_insert_with(|| self.host_header.clone());
        }
        *request.uri_mut() =
            Uri::from_parts(parts).expect("a path, with or without both scheme and authority, is an address");
    }

    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        match self.host.parse() {
            Ok(ip) => Ok(vec![SocketAddr::new(ip, self.port)]),
            Err(_) => tokio::net::lookup_host((&*self.host, self.port)).await.map(Iterator::collect),
        }
    }

    /// Whether the server takes HTTP/2 when it is offered both.
    pub async fn offers_http2(&self) -> io::Result<bool> {
        let Some(mut config) = self.tls.as_deref().cloned() else { return Ok(false) };
        config.alpn_protocols = vec![tls::H2.to_vec(), tls::HTTP1.to_vec()];
        let stream = self.secure(Arc::new(config), TcpStream::connect(&self.resolve().await?[..]).await?).await?;
        Ok(stream.get_ref().1.alpn_protocol() == Some(tls::H2))
    }

    async fn secure(
        &self,
        config: Arc<ClientConfig>,
        socket: TcpStream,
    ) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
        TlsConnector::from(config)
            .connect(ServerName::try_from(self.host.clone()).map_err(io::Error::other)?, socket)
            .await
    }
}

type Payload = Full<Bytes>;
/// Opens a connection to this process's own fleet.
type OwnDialer = Box<dyn Fn() -> io::Result<TcpStream>>;

pub struct Pool {
    pub route: Route,
    own: Option<OwnDialer>,
    /// How long the last connection took to open.
    round_trip: Cell<Duration>,
    /// Sends that were repeated because the server had closed their connection.
    pub stale: Cell<u64>,
    addresses: OnceCell<Vec<SocketAddr>>,
    /// HTTP/1.1 connections with when they were last used, the freshest last.
    idle: RefCell<Vec<(http1::SendRequest<Payload>, Instant)>>,
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
}

struct Multiplexed {
    /// Requests that arrive while it is being opened share the one attempt.
    sender: OnceCell<Result<http2::SendRequest<Payload>, Arc<io::Error>>>,
    open: Cell<usize>,
    limit: Rc<Cell<usize>>,
    requests: Cell<u32>,
}

impl Multiplexed {
    fn is_usable(&self) -> bool {
        self.requests.get() < REQUESTS_PER_CONNECTION
            && self.sender.get().is_none_or(|sender| sender.as_ref().is_ok_and(|sender| !sender.is_closed()))
    }
}

pub enum SendError {
    /// No connection could be had, so nothing was sent.
    Connect(Arc<io::Error>),
    Exchange(hyper::Error),
}

/// The use of a connection for one exchange. Keep it until the reply has been read.
pub struct Lease {
    pool: Rc<Pool>,
    connection: Option<Connection>,
}

enum Connection {
    One(http1::SendRequest<Payload>, Duration),
    Two(Rc<Multiplexed>),
}

enum Sender {
    One(http1::SendRequest<Payload>),
    Two(http2::SendRequest<Payload>),
}

impl Pool {
    pub fn new(route: Route) -> Rc<Self> {
        Self::with(route, None, None)
    }

    /// `addresses` are the only ones that it will connect to.
    pub fn with(route: Route, addresses: Option<Vec<SocketAddr>>, own: Option<OwnDialer>) -> Rc<Self> {
        Rc::new(Self {
            route,
            own,
            round_trip: Cell::default(),
            stale: Cell::default(),
            addresses: OnceCell::new_with(addresses),
            idle: RefCell::default(),
            multiplexed: RefCell::default(),
        })
    }

    pub async fn lease(self: &Rc<Self>) -> Result<Lease, SendError> {
        let mut lease = Lease { pool: self.clone(), connection: None };
        lease.connect(true).await.map_err(SendError::Connect)?;
        Ok(lease)
    }

    /// Closes the connections that have idled too long to be used.
    pub fn close_idle(&self) {
        self.idle.borrow_mut().retain(|(sender, since)| !sender.is_closed() && since.elapsed() < IDLE_LIMIT);
    }

    fn with_room(&self) -> Rc<Multiplexed> {
        let mut all = self.multiplexed.borrow_mut();
        if let Some(found) = all.iter().rev().find(|one| one.open.get() < one.limit.get() && one.is_usable()) {
            return found.clone();
        }
        all.retain(|one| one.is_usable());
        let known = all.iter().map(|one| one.limit.get()).min().unwrap_or(ASSUMED_STREAMS).max(1);
        let limit = Rc::new(Cell::new(if self.own.is_some() { usize::MAX } else { known }));
        let fresh = Rc::new(Multiplexed { sender: OnceCell::new(), open: Cell::new(0), limit, requests: Cell::new(0) });
        all.push(fresh.clone());
        fresh
    }

    async fn dial(&self, limit: Option<Rc<Cell<usize>>>) -> io::Result<Sender> {
        let started = Instant::now();
        let socket = match &self.own {
            Some(dial) => dial()?,
            None => TcpStream::connect(&self.addresses.get_or_try_init(|| self.route.resolve()).await?[..]).await?,
        };
        self.round_trip.set(started.elapsed());
        socket.set_nodelay(true)?;
        match self.route.tls.clone() {
            Some(config) => handshake(self.route.secure(config, socket).await?, limit).await,
            None => handshake(socket, limit).await,
        }
        .map_err(io::Error::other)
    }
}

/// HTTP/2 if there is a `limit`, which is then kept equal to the server's limit on streams.
async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    limit: Option<Rc<Cell<usize>>>,
) -> hyper::Result<Sender> {
    let io = TokioIo::new(Gathering(stream));
    let Some(limit) = limit else {
        let (sender, connection) = http1::handshake(io).await?;
        spawn_local(connection);
        return Ok(Sender::One(sender));
    };
    let mut builder = http2::Builder::new(LocalExecutor);
    builder
        .initial_connection_window_size(MAX_WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .max_frame_size(MAX_FRAME)
        .initial_max_send_streams(limit.get());
    // Hanging up on many streams at once is what timeouts do, and no attack.
    builder.max_local_error_reset_streams(None).max_concurrent_reset_streams(10_000);
    let (sender, connection) = builder.handshake(io).await?;
    spawn_local(async move {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            let progress = connection.as_mut().poll(cx);
            limit.set(connection.current_max_send_streams());
            progress
        })
        .await
    });
    Ok(Sender::Two(sender))
}

/// How an HTTP/2 server says that it never looked at a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    /// It is retiring the connection, as proxies do.
    Connection,
    /// This may be its way to shed load, so the request is repeated only once.
    Stream,
}

fn refusal(error: &hyper::Error) -> Option<Refusal> {
    let cause = std::error::Error::source(error)?.downcast_ref::<h2::Error>().filter(|cause| cause.is_remote())?;
    let of_stream = (cause.reason() == Some(h2::Reason::REFUSED_STREAM)).then_some(Refusal::Stream);
    if cause.is_go_away() { Some(Refusal::Connection) } else { of_stream }
}

impl Lease {
    async fn connect(&mut self, may_reuse: bool) -> Result<(), Arc<io::Error>> {
        self.release(false);
        let pool = &self.pool;
        if pool.route.http2 {
            let shared = pool.with_room();
            shared.open.set(shared.open.get() + 1);
            shared.requests.set(shared.requests.get() + 1);
            self.connection = Some(Connection::Two(shared.clone()));
            let open = async || match pool.dial(Some(shared.limit.clone())).await? {
                Sender::Two(sender) => Ok(sender),
                Sender::One(_) => unreachable!("a limit was given"),
            };
            if !shared.sender.initialized() {
                Box::pin(shared.sender.get_or_init(open)).await.as_ref().map_err(Arc::clone)?;
            }
            return Ok(());
        }
        let freshest = || pool.idle.borrow_mut().pop().filter(|_| may_reuse);
        while let Some((mut sender, since)) = freshest() {
            let idled = since.elapsed();
            if idled < IDLE_LIMIT && sender.ready().await.is_ok() {
                self.connection = Some(Connection::One(sender, idled));
                return Ok(());
            }
        }
        let Sender::One(sender) = Box::pin(pool.dial(None)).await? else { unreachable!("no limit was given") };
        self.connection = Some(Connection::One(sender, Duration::ZERO));
        Ok(())
    }

    /// Sends a request that [`Route::address`] has addressed. It is repeated only if the server can't have acted on it.
    pub async fn send(&mut self, request: Request<Payload>) -> Result<Response<Incoming>, SendError> {
        const MOST_REPEATS: u32 = 3;
        let (mut request, mut repeats) = (Some(request), 0);
        loop {
            let may_race = matches!(self.connection, Some(Connection::One(_, idled)) if idled >= MAY_BE_CLOSING);
            let may_be_refused = self.pool.route.http2 && self.pool.own.is_none();
            let copy = request.as_ref().filter(|_| may_race || may_be_refused);
            let copy = copy.map(|request| (Box::new(request.clone()), Instant::now()));
            let (Some(outgoing), Some(connection)) = (request.take(), &mut self.connection) else {
                unreachable!("both were just set")
            };
            let sent = match connection {
                Connection::One(sender, _) => sender.try_send_request(outgoing).await,
                Connection::Two(shared) => match shared.sender.get() {
                    Some(Ok(sender)) => sender.clone().try_send_request(outgoing).await,
                    _ => unreachable!("only an open connection is leased"),
                },
            };
            let mut error = match sent {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let refusal = refusal(error.error());
            let raced = |sent: &Instant| may_race && sent.elapsed() < CLOSE_RACE + 2 * self.pool.round_trip.get();
            let copy = copy.filter(|(_, sent)| raced(sent) || refusal.is_some());
            request = error.take_message().or(copy.map(|(copy, _)| *copy));
            repeats += if refusal == Some(Refusal::Stream) { MOST_REPEATS } else { 1 };
            if request.is_none() || repeats > MOST_REPEATS {
                return Err(SendError::Exchange(error.into_error()));
            }
            drop(error);
            self.pool.stale.update(|count| count + 1);
            Box::pin(self.connect(false)).await.map_err(SendError::Connect)?;
        }
    }

    fn release(&mut self, keep: bool) {
        match self.connection.take() {
            Some(Connection::One(sender, _)) if keep && !sender.is_closed() => {
                self.pool.idle.borrow_mut().push((sender, Instant::now()))
            }
            Some(Connection::Two(shared)) => shared.open.set(shared.open.get() - 1),
            _ => {}
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release(true);
    }
}
