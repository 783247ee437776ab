//! Notices a connection that has gone silent, since each one holds a file.

use std::{cell::Cell, rc::Rc, time::Duration};

use futures_util::StreamExt;
use hyper::Response;

use crate::http::Body;

/// How long a new connection may take to ask for anything.
pub const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Between requests it gets this many times as long. Clients keep an idle connection for up to 90 s, and
/// one that the server closed first could cross a request.
const IDLE_CHECKS: u32 = 10;

/// What one connection has been doing.
#[derive(Default)]
pub struct ConnectionActivity {
    requests: Cell<u64>,
    in_progress: Cell<u32>,
}

/// Marks its connection as busy for as long as it lives.
pub struct Busy(Rc<ConnectionActivity>);

impl ConnectionActivity {
    pub fn count_request(&self) {
        self.requests.update(|count| count + 1);
    }

    /// Call it once a request has been read whole, so that one that stalls halfway counts as silence.
    pub fn busy(self: Rc<Self>) -> Busy {
        self.in_progress.update(|count| count + 1);
        Busy(self)
    }

    pub async fn silence(&self) {
        let (mut seen, mut quiet_checks) = (0, 0);
        loop {
            tokio::time::sleep(FIRST_REQUEST_TIMEOUT).await;
            let requests = self.requests.get();
            let is_quiet = self.in_progress.get() == 0 && requests == std::mem::replace(&mut seen, requests);
            quiet_checks = if is_quiet { quiet_checks + 1 } else { 0 };
            if requests == 0 || quiet_checks >= IDLE_CHECKS {
                return;
            }
        }
    }
}

impl Busy {
    /// A stream keeps its connection busy until it ends.
    pub fn last_through(self, response: &mut Response<Body>) {
        if let Body::Stream(frames) = response.body_mut() {
            let inner = std::mem::replace(frames, futures_util::stream::empty().boxed_local());
            *frames = inner.inspect(move |_| _ = &self).boxed_local();
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.in_progress.update(|count| count - 1);
    }
}
