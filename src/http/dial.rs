//! Opens connections: to each of a name's addresses in turn, through any proxy, and with TLS.

use std::{
    cell::{Cell, RefCell},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
    task::spawn_local,
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, pki_types::ServerName},
};

use super::{Route, tls};

/// Replicas come and go behind a name.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
/// How long an address gets to answer while there are others to try, and how long it is then passed over.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PASS_OVER: Duration = Duration::from_secs(30);
/// TCP's own probes notice a lost peer. HTTP/2's pings would make gRPC servers hang up on a slow call.
const PROBE_AFTER: Duration = Duration::from_secs(15);
const PROBE_EVERY: Duration = Duration::from_secs(2);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
pub type Stream = Box<dyn Io>;

/// Opens a connection to this process's own fleet.
type OwnSocket = Box<dyn Fn() -> io::Result<TcpStream>>;

pub enum Dialer {
    Own(OwnSocket),
    Remote(Rc<Addresses>),
}

#[derive(Default)]
pub struct Addresses {
    known: OnceCell<RefCell<Vec<SocketAddr>>>,
    /// `None` if they are never looked up again.
    resolved_at: Cell<Option<Instant>>,
    failed_at: RefCell<FxHashMap<SocketAddr, Instant>>,
}

impl Dialer {
    pub fn by_name() -> Self {
        Self::Remote(Rc::default())
    }

    /// These are the only addresses that it will connect to.
    pub fn only(addresses: Vec<SocketAddr>) -> Self {
        Self::Remote(Rc::new(Addresses { known: OnceCell::new_with(Some(addresses.into())), ..Addresses::default() }))
    }

    pub(super) async fn open(&self, route: &Route) -> io::Result<Stream> {
        let stream = self.open_plain(route).await?;
        match &route.tls {
            Some(config) => Ok(Box::new(secure(route, config.clone(), stream).await?)),
            None => Ok(stream),
        }
    }

    /// Whether the server takes HTTP/2 when it is offered both.
    pub async fn offers_http2(route: &Route) -> io::Result<bool> {
        let Some(mut config) = route.tls.as_deref().cloned() else { return Ok(false) };
        config.alpn_protocols = vec![tls::H2.to_vec(), tls::HTTP1.to_vec()];
        let stream = secure(route, Arc::new(config), Self::by_name().open_plain(route).await?).await?;
        Ok(stream.get_ref().1.alpn_protocol() == Some(tls::H2))
    }

    async fn open_plain(&self, route: &Route) -> io::Result<Stream> {
        let Some(proxy) = &route.proxy else { return self.socket(route).await };
        let through_proxy = async {
            let mut stream = self.socket(route).await?;
            if let Some(config) = &proxy.route.tls {
                stream = Box::new(secure(&proxy.route, config.clone(), stream).await?);
            }
            match route.tunnel_target() {
                Some(target) => proxy.tunnel(stream, &target).await,
                None => Ok(stream),
            }
        };
        Box::pin(through_proxy).await.map_err(|error| proxy.blame(error))
    }

    async fn socket(&self, route: &Route) -> io::Result<Stream> {
        let socket = match self {
            Self::Own(open) => open()?,
            Self::Remote(addresses) => {
                let socket = addresses.connect(route).await?;
                let probes = TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_EVERY);
                SockRef::from(&socket).set_tcp_keepalive(&probes)?;
                socket
            }
        };
        socket.set_nodelay(true)?;
        Ok(Box::new(socket))
    }
}

async fn secure(route: &Route, config: Arc<ClientConfig>, stream: Stream) -> io::Result<TlsStream<Stream>> {
    TlsConnector::from(config)
        .connect(ServerName::try_from(route.host.clone()).map_err(io::Error::other)?, stream)
        .await
}

impl Addresses {
    async fn connect(self: &Rc<Self>, route: &Route) -> io::Result<TcpStream> {
        let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
        let mut candidates = self.in_turn(route).await?.into_iter().peekable();
        while let Some(address) = candidates.next() {
            let attempt = match candidates.peek() {
                Some(_) => {
                    timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into()))
                }
                None => TcpStream::connect(address).await,
            };
            match attempt {
                Ok(socket) => return Ok(socket),
                Err(error) => last_error = error,
            }
            self.failed_at.borrow_mut().insert(address, Instant::now());
        }
        Err(last_error)
    }

    /// The working addresses from the one whose turn it is, and then those that have lately failed.
    async fn in_turn(self: &Rc<Self>, route: &Route) -> io::Result<Vec<SocketAddr>> {
        let look_up = async || {
            self.resolved_at.set(Some(Instant::now()));
            route.resolve().await.map(RefCell::new)
        };
        let mut known = self.known.get_or_try_init(look_up).await?.borrow().clone();
        self.refresh(route);
        // Name servers shuffle their answers, and every thread must see one order.
        known.sort_unstable();
        known.dedup();
        let mut failed_at = self.failed_at.borrow_mut();
        failed_at.retain(|_, at| at.elapsed() < PASS_OVER);
        let (mut working, failing): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|address| !failed_at.contains_key(address));
        let turn = route.dialed.fetch_add(1, Ordering::Relaxed) % working.len().max(1);
        working.rotate_left(turn);
        working.extend(failing);
        Ok(working)
    }

    /// No request waits for this.
    fn refresh(self: &Rc<Self>, route: &Route) {
        if self.resolved_at.get().is_none_or(|at| at.elapsed() < RESOLVE_EVERY) {
            return;
        }
        self.resolved_at.set(Some(Instant::now()));
        let (addresses, route) = (self.clone(), route.clone());
        spawn_local(async move {
            if let (Ok(found), Some(known)) = (route.resolve().await, addresses.known.get()) {
                known.replace(found);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn connections_go_evenly_to_the_addresses_that_answer() {
        let mut listeners: Vec<_> = (0..4).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let addresses: Vec<_> = listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
        listeners.pop();
        let route = Route::new(&"http://replicas.localhost".parse().unwrap(), false, || unreachable!()).unwrap();
        let open_many = async || {
            let dialer = Dialer::only(addresses);
            for _ in 0..30 {
                dialer.open(&route).await.unwrap();
            }
        };
        crate::http::block_on(open_many).unwrap();
        for listener in listeners {
            listener.set_nonblocking(true).unwrap();
            let accepted = listener.incoming().map_while(Result::ok).count();
            // The one connection that met the dead address went to its neighbour.
            assert!((9..=11).contains(&accepted), "{accepted}");
        }
    }
}
