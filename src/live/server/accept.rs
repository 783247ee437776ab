//! Takes connections, deals them out to the workers, and serves HTTP on them.

use std::{
    io,
    net::{TcpListener, TcpStream},
    pin::pin,
    rc::Rc,
    time::Duration,
};

use hyper::service::service_fn;
use hyper_util::{rt::TokioIo, server::conn::auto};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::spawn_local,
};
use tokio_rustls::TlsAcceptor;

use super::{
    guard::CallerIdentity,
    idle::{ConnectionActivity, FIRST_REQUEST_TIMEOUT},
    route,
};
use crate::{
    base::system,
    http::{Gathering, LocalExecutor, MAX_FRAME, MAX_WINDOW, STREAM_WINDOW, digest},
    live::worker::Worker,
};

const SWEEP_EVERY: Duration = Duration::from_millis(500);

/// The connections that are dealt to one worker.
pub type Accepted = flume::Receiver<TcpStream>;
/// The port, and the way to each worker.
pub type Acceptor = (TcpListener, Vec<flume::Sender<TcpStream>>);

/// The other end of a connection.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// It is a caller of this run, here or in a process that has proved it. Its lineage is believed, and its engine adds its delays.
    pub is_own: bool,
    pub tls: bool,
    pub certificate: Option<CallerIdentity>,
}

/// One worker is given the `acceptor`, and with it the housekeeping of the whole server.
pub fn start(worker: &Rc<Worker>, arrivals: Accepted, acceptor: Option<Acceptor>) -> io::Result<()> {
    if let Some((listener, workers)) = acceptor {
        spawn_local(deal(worker.clone(), tokio::net::TcpListener::from_std(listener)?, workers));
        spawn_local(sweep(worker.clone()));
    }
    let worker = worker.clone();
    spawn_local(async move {
        while let Ok(socket) = arrivals.recv_async().await {
            // A connection that fails before it is served concerns only its own caller.
            let _ = serve(&worker, socket, Peer::default());
        }
    });
    Ok(())
}

async fn deal(worker: Rc<Worker>, listener: tokio::net::TcpListener, workers: Vec<flume::Sender<TcpStream>>) {
    for peer in workers.iter().cycle() {
        match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => drop(peer.send(socket)),
            Err(error) => {
                if let Some(cause) = system::own_limit(&error) {
                    worker.observed.borrow_mut().errors.add("", cause, 1, || error.to_string());
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

async fn sweep(worker: Rc<Worker>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let now = worker.shared.now();
        if worker.shared.store.lock().has_expired(now, worker.shared.has_load) {
            super::store::evict(&worker);
        }
        worker.shared.taps.sweep(now, worker.shared.plan.server.keep_for);
    }
}

pub fn serve_own(worker: &Rc<Worker>, socket: TcpStream, tls: bool) -> io::Result<()> {
    serve(worker, socket, Peer { is_own: true, tls, certificate: None })
}

fn serve(worker: &Rc<Worker>, socket: TcpStream, mut peer: Peer) -> io::Result<()> {
    const TLS_HANDSHAKE: u8 = 0x16;
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let (socket, worker) = (tokio::net::TcpStream::from_std(socket)?, worker.clone());
    spawn_local(async move {
        let mut first = [0];
        let tls = worker.shared.server.tls.as_ref();
        if tls.is_some() && !peer.is_own {
            let Ok(Ok(_)) = Box::pin(tokio::time::timeout(FIRST_REQUEST_TIMEOUT, socket.peek(&mut first))).await else {
                return;
            };
            peer.tls = first[0] == TLS_HANDSHAKE;
        }
        let Some(tls) = tls.filter(|_| peer.tls) else { return speak_http(&worker, socket, peer) };
        let acceptor = TlsAcceptor::from(if peer.is_own { &tls.own } else { &tls.public }.clone());
        if let Ok(Ok(stream)) = Box::pin(tokio::time::timeout(FIRST_REQUEST_TIMEOUT, acceptor.accept(socket))).await {
            peer.certificate =
                stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|certificate| digest(certificate));
            speak_http(&worker, stream, peer);
        }
    });
    Ok(())
}

fn speak_http(worker: &Rc<Worker>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static, peer: Peer) {
    let mut builder = auto::Builder::new(LocalExecutor);
    // A limit on streams would queue requests unmeasured. Many resets are allowed, since timeouts cause them in bulk.
    let mut http2 = builder.http2();
    http2.max_concurrent_streams(None).max_pending_accept_reset_streams(100_000).max_local_error_reset_streams(None);
    http2
        .initial_connection_window_size(MAX_WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .max_frame_size(MAX_FRAME)
        .auto_date_header(!peer.is_own);
    let (worker, activity) = (worker.clone(), Rc::new(ConnectionActivity::default()));
    let of_requests = activity.clone();
    // Boxed, because hyper moves the future several times and an open stream would keep its room.
    let service =
        service_fn(move |request| Box::pin(route::handle(worker.clone(), peer, of_requests.clone(), request)));
    spawn_local(async move {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(Gathering(stream)), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = activity.silence(), if !peer.is_own => {}
        }
        // A reply that is still being written gets a little longer.
        connection.as_mut().graceful_shutdown();
        let _ = Box::pin(tokio::time::timeout(FIRST_REQUEST_TIMEOUT, connection)).await;
    });
}
