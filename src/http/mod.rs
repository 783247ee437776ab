//! Sockets, TLS and HTTP, with nothing of A2A in them.

mod body;
mod dial;
mod encoding;
mod error;
mod fetch;
mod incoming;
mod log;
pub mod oauth;
mod pool;
mod proxy;
mod route;
mod secrets;
mod socket;
pub mod tls;

use std::{
    io,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

pub use body::{Body, Cut, read_whole};
pub use dial::Dialer;
pub use encoding::decode_body;
pub use error::Error;
pub use fetch::{Fetcher, MOST_REDIRECTS, location, shown};
pub use incoming::Incoming;
pub use log::{Confidential, ExchangeLog, Side};
pub use pool::{Affinity, Lease, Pool, Spread};
pub use proxy::Proxy;
pub use route::Route;
pub use secrets::{Secrets, digest};
pub use socket::{Gathering, LocalExecutor, MAX_FRAME, MAX_WINDOW, STREAM_WINDOW, take_written};
use tokio::{net::TcpSocket, runtime::LocalRuntime};

/// Tasks stay on their thread, so they share state without locks.
pub fn runtime() -> io::Result<LocalRuntime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(tokio::runtime::LocalOptions::default())
}

/// Runs async work to its end on a thread of its own, so that the caller may itself be in a runtime.
pub fn block_on<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> io::Result<T> {
    let run = || runtime().map(|runtime| runtime.block_on(work()));
    std::thread::scope(|scope| scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// With a long backlog: a full one would stall a burst of connections for a second.
pub fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(16_384)?.into_std()
}

/// In seconds, or as a date.
pub fn retry_after(headers: &hyper::HeaderMap) -> Option<Duration> {
    let text = headers.get(hyper::header::RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until_date)
}
