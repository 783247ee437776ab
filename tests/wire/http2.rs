//! An HTTP/2 server that turns requests away, as proxies do. RFC 9113, section 8.7, says which may be repeated.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use h2::Reason;
use serde_json::json;

use crate::support::{load, stub};

/// Resets the `first` calls for `reason`, and completes the others. Returns its address and its count of calls.
fn resetting(reason: Reason, first: usize) -> (String, Arc<AtomicUsize>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (url, calls) = (format!("http://{}/", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let (card, counted) = (stub::card(&url), calls.clone());
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let (card, calls) = (card.clone(), counted.clone());
            tokio::spawn(async move {
                let Ok(mut connection) = h2::server::handshake(socket).await else { return };
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    let body = if request.method() == "GET" {
                        card.clone()
                    } else if calls.fetch_add(1, SeqCst) < first {
                        respond.send_reset(reason);
                        continue;
                    } else {
                        json!({ "jsonrpc": "2.0", "id": 1, "result": stub::task("COMPLETED") })
                    };
                    let mut reply = respond.send_response(hyper::Response::new(()), false).unwrap();
                    reply.send_data(body.to_string().into(), true).unwrap();
                }
            });
        }
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    (url, calls)
}

#[test]
fn only_a_request_that_the_server_never_looked_at_is_sent_again() {
    let cases =
        [(Reason::REFUSED_STREAM, 1, 2, 1), (Reason::REFUSED_STREAM, 9, 2, 0), (Reason::INTERNAL_ERROR, 1, 1, 0)];
    for (reason, resets, sends, completed) in cases {
        let (url, calls) = resetting(reason, resets);
        let result = load(&url, "http = '2'");
        assert_eq!((calls.load(SeqCst), result.requests.outcomes.completed), (sends, completed), "{reason}");
    }
}
