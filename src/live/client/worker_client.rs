//! One worker's calls: its connections to each agent, and the exchanges in progress.

use std::{
    cell::RefCell,
    io,
    net::{Ipv4Addr, TcpListener, TcpStream},
    rc::{Rc, Weak},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use rustc_hash::FxHashMap;
use slab::Slab;
use tokio::task::{JoinHandle, spawn_local};
use url::Url;

use super::{affinities::Affinities, call, endpoint::Endpoint, handle::TaskHandle, transport::Transport};
use crate::{
    a2a::{Dialect, escape},
    base::{
        system,
        units::{MINUTE, Nanos},
    },
    engine::{AttemptId, ClientCommand},
    http::{Dialer, Incoming, Pool, Route, Spread},
    live::{
        cluster::NodePools,
        paths::{AGENTS_PATH, HEALTH_PATH},
        worker::Worker,
    },
    protocol::dialects,
    scenario::{AgentId, Http, WireChoice},
};

const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(500);
/// How long a real agent's abandoned exchange is still read, to learn what the task cost.
pub const ORPHAN_READ_TIMEOUT: Nanos = 5 * MINUTE;

pub struct WorkerClient {
    transports: RefCell<FxHashMap<(AgentId, WireChoice), Rc<Transport>>>,
    /// To this process's own mocks, by whether they use TLS and HTTP/2. All mocks share them.
    own_pools: RefCell<FxHashMap<(bool, bool), Rc<Pool>>>,
    node_pools: NodePools,
    /// Accepts only this worker's own connections, so that a chain of calls stays on one thread.
    loopback_listener: TcpListener,
    exchanges: RefCell<Slab<Exchange>>,
    pub(super) affinities: Affinities,
}

struct Exchange {
    attempt: AttemptId,
    is_real: bool,
    unwanted_since: Option<Nanos>,
    task: Option<JoinHandle<()>>,
}

/// Stops counting an exchange as open, however its task ends.
struct Registered(Rc<Worker>, usize);

impl Drop for Registered {
    fn drop(&mut self) {
        if !self.0.client.exchanges.borrow_mut().remove(self.1).is_real {
            self.0.shared.open_exchanges.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl WorkerClient {
    pub fn new(threads: usize) -> io::Result<Self> {
        let loopback_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Self {
            transports: RefCell::default(),
            own_pools: RefCell::default(),
            node_pools: NodePools::default(),
            loopback_listener,
            exchanges: RefCell::default(),
            affinities: Affinities::new(system::file_limit() as usize / 2 / threads),
        })
    }

    pub fn start(worker: &Rc<Worker>, command: ClientCommand<Arc<TaskHandle>>) {
        let is_real = worker.shared.real(command.envelope.agent).is_some();
        let exchange = Exchange { attempt: command.envelope.attempt, is_real, unwanted_since: None, task: None };
        let key = worker.client.exchanges.borrow_mut().insert(exchange);
        let registered = Registered(worker.clone(), key);
        let task = spawn_local(async move {
            // Boxed once it runs, since spawning copies a future several times.
            Box::pin(call::carry_out(registered.0.clone(), command)).await;
            drop(registered);
        });
        // A runtime that is shutting down drops the task at once.
        if let Some(exchange) = worker.client.exchanges.borrow_mut().get_mut(key) {
            exchange.task = Some(task);
        }
    }

    pub fn transport(&self, worker: &Rc<Worker>, agent: AgentId, wire: WireChoice) -> Rc<Transport> {
        let open = || match worker.shared.real(agent) {
            Some(real) => Transport::to(&real.endpoints[&wire], Some(Spread::for_threads(worker.shared.threads))),
            None => self.own_transport(worker, agent, wire),
        };
        self.transports.borrow_mut().entry((agent, wire)).or_insert_with(|| Rc::new(open())).clone()
    }

    /// The line by which a tap forwards to its agent.
    pub fn tap_transport(&self, threads: usize, agent: AgentId, endpoint: &Arc<Endpoint>) -> Rc<Transport> {
        // `!agent` is no agent's id, so a tap never shares a cached transport that has our credentials.
        let key = (!agent, WireChoice::only(endpoint.dialect));
        let open = || Rc::new(Transport::to(endpoint, Some(Spread::for_threads(threads))));
        self.transports.borrow_mut().entry(key).or_insert_with(open).clone()
    }

    fn own_transport(&self, worker: &Rc<Worker>, agent: AgentId, wire: WireChoice) -> Transport {
        let http2 = wire.http != Some(Http::One);
        let elsewhere = self.node_pools.of(&worker.shared, agent, http2);
        let agent = worker.shared.plan.agent(agent);
        let dialect = dialects(&agent.serving)
            .chain(Dialect::ALL)
            .find(|&dialect| wire.allows(dialect))
            .unwrap_or(Dialect::JsonRpc);
        let (mut url, pool) = elsewhere.unwrap_or_else(|| self.own_pool(worker, agent.serving.tls, http2));
        let tenant = if dialect == Dialect::Grpc { agent.name.clone() } else { String::new() };
        if dialect != Dialect::Grpc {
            url.set_path(&format!("{}{}", AGENTS_PATH, escape(&agent.name)));
        }
        let endpoint =
            Endpoint::new(dialect, url, pool.route.clone(), tenant).expect("an escaped name is a valid path");
        Transport { endpoint: Arc::new(endpoint), pool }
    }

    pub fn own_pool(&self, worker: &Rc<Worker>, tls: bool, http2: bool) -> (Url, Rc<Pool>) {
        let url =
            Url::parse(if tls { "https://localhost" } else { "http://localhost" }).expect("it is a valid address");
        let open = || {
            let route = Route::new(&url, http2, || worker.shared.server.own_tls_client())
                .expect("the site made its own TLS settings at the start");
            let worker = Rc::downgrade(worker);
            Pool::with(route, Dialer::Own(Box::new(move || dial_own(&worker, tls))), None)
        };
        let pool = self.own_pools.borrow_mut().entry((tls, http2)).or_insert_with(open).clone();
        (url, pool)
    }

    /// Opens the connection to the mocks, so that the first request doesn't pay for it.
    pub async fn warm_up(worker: &Rc<Worker>) -> anyhow::Result<()> {
        let mocks = worker.shared.plan.agents.iter().filter(|agent| agent.remote.is_none());
        let mut kinds: Vec<_> = mocks.map(|agent| agent.serving.tls).collect();
        kinds.sort_unstable();
        kinds.dedup();
        for tls in kinds {
            let (_, pool) = worker.client.own_pool(worker, tls, true);
            let mut request = hyper::Request::default();
            pool.route.address(&mut request, hyper::http::uri::PathAndQuery::from_static(HEALTH_PATH));
            let greet = async || Incoming::receive(pool.lease().await?, request).await;
            greet().await?.finish().await;
        }
        Ok(())
    }

    /// Aborts abandoned exchanges. A mock's goes on the next sweep, so that its request still arrives. A real agent's
    /// stays for up to `ORPHAN_READ_TIMEOUT` while there are files to spare.
    fn hang_up(&self, worker: &Worker) {
        const AT_A_TIME: usize = 256;
        let now = worker.shared.now();
        let mut exchanges = self.exchanges.borrow_mut();
        let mut all: Vec<_> = exchanges.iter_mut().map(|(_, exchange)| exchange).collect();
        for some in all.chunks_mut(AT_A_TIME) {
            let engine = worker.shared.engine.lock();
            for exchange in some.iter_mut().filter(|exchange| !engine.is_wanted(exchange.attempt)) {
                exchange.unwanted_since.get_or_insert(now);
            }
        }
        all.retain(|exchange| exchange.unwanted_since.is_some());
        all.sort_by_key(|exchange| std::cmp::Reverse(exchange.unwanted_since));
        let spare = (system::file_limit().min(40_000) as usize / 4 / worker.shared.threads).max(1);
        for (rank, exchange) in all.iter().enumerate() {
            let life = if exchange.is_real && rank < spare { ORPHAN_READ_TIMEOUT } else { 0 };
            if let (Some(task), true) =
                (&exchange.task, exchange.unwanted_since.is_some_and(|since| now > since + life))
            {
                task.abort();
            }
        }
    }
}

/// A loopback connection completes in the kernel, so both of its ends can be had at once.
fn dial_own(worker: &Weak<Worker>, tls: bool) -> io::Result<tokio::net::TcpStream> {
    let worker = worker.upgrade().ok_or(io::ErrorKind::NotConnected)?;
    let peer = &worker.client.loopback_listener;
    let near = TcpStream::connect_timeout(&peer.local_addr()?, Duration::from_secs(5))?;
    let far = loop {
        // The mocks trust whoever comes in here, so anyone else is shown out.
        let (far, from) = peer.accept()?;
        if from == near.local_addr()? {
            break far;
        }
    };
    worker.serve_loopback(far, tls)?;
    near.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(near)
}

/// Starts the work that no request should wait for.
pub fn start_housekeeping(worker: &Rc<Worker>) {
    spawn_local(keep_house(worker.clone()));
    if worker.index == 0 {
        for agent in worker.shared.plan.agent_ids().filter(|&agent| worker.shared.real(agent).is_some()) {
            spawn_local(renew_tokens(worker.clone(), agent));
        }
    }
}

async fn keep_house(worker: Rc<Worker>) {
    let (calls, shared) = (&worker.client, &worker.shared);
    loop {
        tokio::time::sleep(HOUSEKEEPING_EVERY).await;
        calls.hang_up(&worker);
        calls.affinities.sweep();
        for transport in calls.transports.borrow().values() {
            transport.pool.close_idle();
        }
        worker.services.pools.close_idle();
        if worker.index == 0 {
            shared.inbox.sweep(shared);
            if !shared.forgotten.1.is_empty() {
                worker.engine(|engine, now| engine.forget_real_tasks(now, shared.forgotten.1.try_iter()));
            }
        }
    }
}

async fn renew_tokens(worker: Rc<Worker>, agent: AgentId) {
    const RETRY: Duration = Duration::from_secs(1);
    let Some((real, (source, first))) = worker.shared.real(agent).and_then(|real| Some((real, real.tokens.as_ref()?)))
    else {
        return;
    };
    let mut wait = *first;
    loop {
        tokio::time::sleep(wait).await;
        wait = source.renew(&real.fetcher, &real.credentials).await.unwrap_or_else(|error| {
            real.note_failed_renewal(&worker, &error);
            RETRY
        });
    }
}
