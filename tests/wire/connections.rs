//! Load spreads over connections, avoids dead ones, and is never sent twice unseen.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use hopmeter::Options;

use crate::support::{
    aimed_at, load, run_with, serve,
    stub::{Stub, task},
};

/// Gives each connection to the next backend. One whose number `is_silent` names passes nothing on.
fn balancer(backends: Vec<SocketAddr>, is_silent: impl Fn(usize) -> bool + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, is_silent) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(is_silent));
    thread::spawn(move || {
        for (number, near) in listener.incoming().flatten().enumerate() {
            let Ok(far) = TcpStream::connect(backends[number % backends.len()]) else { return };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let is_silent = is_silent.clone();
                thread::spawn(move || {
                    let (mut bytes, _) = ([0; 8192], to.set_nodelay(true));
                    while let Ok(length @ 1..) = from.read(&mut bytes) {
                        if !is_silent(number) && to.write_all(&bytes[..length]).is_err() {
                            break;
                        }
                    }
                    let _ = to.shutdown(std::net::Shutdown::Write);
                });
            }
        }
    });
    url
}

#[test]
fn every_replica_behind_a_balancer_gets_load() {
    const REPLICAS: usize = 5;
    // One user never needs a second connection, and twenty at once could share one on HTTP/2.
    for pace in ["users = 1", "users = 20"] {
        for wire in ["http = '1.1'", "http = '2'", "binding = 'grpc'"] {
            let fleets: Vec<_> = (0..REPLICAS).map(|_| serve("agents.a.steps = [{ work = '60ms' }]")).collect();
            let url = balancer(fleets.iter().map(hopmeter::Fleet::address).collect(), |_| false);
            let scenario = aimed_at(&url, &format!("{pace}\nrequests = 40\n{wire}"), "");
            assert_eq!(run_with(&scenario, &Options { threads: 1, ..Options::default() }).success_rate, Some(1.0));
            let tasks: Vec<_> = fleets.into_iter().map(|fleet| fleet.stop().tasks).collect();
            assert!(tasks.iter().all(|&tasks| tasks >= 3), "{pace}, {wire}: {tasks:?}");
        }
    }
}

#[test]
fn polls_and_answers_reach_the_replica_that_has_their_task() {
    let agent = "agents.a.steps = [{ work = '200ms' }, { interrupt = 'input' }, { work = '100ms' }]";
    for via in ["via = 'poll'\npoll_every = '40ms'", "via = 'blocking'", "via = 'stream'"] {
        for wire in ["http = '1.1'", "http = '2'"] {
            let fleets: Vec<_> = (0..3).map(|_| serve(agent)).collect();
            let url = balancer(fleets.iter().map(hopmeter::Fleet::address).collect(), |_| false);
            let scenario = aimed_at(&url, &format!("users = 12\nrequests = 36\n{via}\n{wire}"), "");
            let result = run_with(&scenario, &Options { threads: 2, ..Options::default() });
            assert_eq!(result.requests.outcomes.completed, 36, "{via}, {wire}: {:?}", result.errors);
            assert!(fleets.into_iter().all(|fleet| fleet.stop().tasks > 0));
        }
    }
}

#[test]
fn a_silent_connection_costs_one_request() {
    let fleet = serve("[agents.a]");
    // The first connection is the card's.
    let url = balancer(vec![fleet.address()], |number| number == 1);
    let outcomes = load(&url, "http = '2'\nrequests = 10\ntimeout = '2s'").requests.outcomes;
    assert_eq!((outcomes.timed_out, outcomes.completed), (1, 9));
}

#[test]
fn a_request_that_the_agent_read_is_never_sent_again() {
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    let stub =
        Stub::agent(
            move |call| {
                if counted.fetch_add(1, SeqCst) % 2 == 1 { call.cut() } else { call.result(&task("COMPLETED")) }
            },
        );
    let outcomes = load(&stub.url, "requests = 4\nthink = '600ms'").requests.outcomes;
    assert_eq!((outcomes.completed, outcomes.errored, reads.load(SeqCst)), (2, 2, 4));
}

#[test]
fn a_connection_is_not_used_after_an_impatient_server_could_have_closed_it() {
    let stub = Stub::agent(|call| {
        if call.idled > Duration::from_millis(1990) { call.cut() } else { call.result(&task("COMPLETED")) }
    });
    assert_eq!(load(&stub.url, "requests = 3\nthink = '2s'").requests.outcomes.completed, 3);
}

#[test]
fn serve_closes_a_connection_that_asks_for_nothing_and_keeps_one_that_waits() {
    let fleet = serve("agents.a.steps = [{ work = '22s' }]");
    thread::scope(|scope| {
        for via in ["blocking", "stream"] {
            let url = fleet.url();
            scope.spawn(move || assert_eq!(load(&url, &format!("via = '{via}'")).requests.outcomes.completed, 1));
        }
        let sockets = ["", "POST / HT"].map(|sent| {
            let mut socket = TcpStream::connect(fleet.address()).unwrap();
            socket.write_all(sent.as_bytes()).unwrap();
            socket
        });
        for mut socket in sockets {
            socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            assert_eq!(socket.read(&mut [0]).ok(), Some(0));
        }
    });
}
