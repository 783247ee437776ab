//! An agent's `network` delay for callers from outside. The engine adds it to the fleet's own calls.

use futures_util::StreamExt;

use super::{respond::HttpResult, route::ServerCall};
use crate::{base::random::Key, engine::network_delay, http::Body};

/// Frames that may be on their way at once, after which a slow reader holds back its own stream.
const IN_TRANSIT: usize = 256;

pub async fn around(call: ServerCall, perform: impl AsyncFnOnce(ServerCall) -> HttpResult) -> HttpResult {
    if call.agent().network.is_zero() {
        return perform(call).await;
    }
    let (worker, agent) = (call.worker.clone(), call.address.agent);
    let key = Key::seeded(worker.shared.plan.seed).at(worker.serial());
    let shared = worker.shared.clone();
    let arrival = move |message| shared.now() + network_delay(shared.plan.agent(agent), key, message);
    worker.sleep_until(arrival(0)).await;
    let mut answer = perform(call).await;
    let head_arrives = arrival(1);
    if let Ok(Body::Stream(frames)) = answer.as_mut().map(hyper::Response::body_mut) {
        // Each frame is timed as it is made, so that delays overlap and don't add up.
        let (post, posted) = flume::bounded(IN_TRANSIT);
        let (hang_up, hung_up) = flume::bounded::<()>(0);
        let mut source = std::mem::replace(frames, futures_util::stream::empty().boxed_local())
            .take_until(hung_up.into_recv_async())
            .enumerate();
        tokio::task::spawn_local(async move {
            while let Some((index, frame)) = source.next().await
                && post.send_async((arrival(index as u32 + 1), frame)).await.is_ok()
            {}
        });
        let deliver =
            async |(worker, posted, hang_up): (std::rc::Rc<crate::live::worker::Worker>, flume::Receiver<_>, _)| {
                let (at, frame) = posted.recv_async().await.ok()?;
                worker.sleep_until(at).await;
                Some((frame, (worker, posted, hang_up)))
            };
        *frames = futures_util::stream::unfold((worker.clone(), posted, hang_up), deliver).boxed_local();
    }
    worker.sleep_until(head_arrives).await;
    answer
}
