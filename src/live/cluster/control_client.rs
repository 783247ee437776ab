//! A shard's side: it joins the parts, hears from them as it runs, and leaves once nothing moves in any of them.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::{
    control::{ControlMessage, ControlResponse},
    directory::Node,
};
use crate::{
    base::{
        shard::Shard,
        units::{Nanos, nanos},
    },
    engine::OtherNodes,
    live::shared::Shared,
    result::{Arrivals, ShardLabel},
    run::{ClusterEnd, NodeStatus},
};

const TICK: Duration = Duration::from_millis(10);
fn parts(shared: &Shared) -> &[Node] {
    shared.cluster.others.get().map_or(&[], |others| &others.parts)
}

/// Tells the parts when this shard's clock starts.
pub async fn join(shared: &Shared, shard: Shard, (zero, unix_start): (Instant, Nanos)) -> anyhow::Result<()> {
    let join = async |node: &Node| {
        let label = ShardLabel { id: shared.propagator.nonce().to_owned(), shard };
        let starts_in = nanos(zero.saturating_duration_since(Instant::now()));
        node.peer.send(&shared.cluster, ControlMessage::Join { label, starts_in, unix_start }).await
    };
    try_join_all(parts(shared).iter().map(join)).await.map(drop)
}

/// A part that doesn't answer gives `None`. Calls to it fail, and are counted as such.
async fn send_to_all(shared: &Shared, message: ControlMessage) -> Vec<Option<ControlResponse>> {
    join_all(parts(shared).iter().map(async |node| node.peer.send(&shared.cluster, message.clone()).await.ok())).await
}

pub async fn leave(shared: &Shared, arrivals: Arrivals) {
    send_to_all(shared, ControlMessage::Leave { id: shared.propagator.nonce().to_owned(), arrivals }).await;
}

/// Returns once nothing moves in this shard or in any part, or `is_stopped` says so.
pub async fn send_heartbeats(shared: &Shared, shard: Shard, is_stopped: impl Fn() -> bool) {
    // All shards together make about 200 visits a second.
    let gap = (Duration::from_millis(5) * shard.count()).clamp(Duration::from_millis(100), Duration::from_secs(5));
    let (mut next, mut was_over) = (Instant::now(), false);
    let (mut end, mut spent) = (ClusterEnd::default(), (0, 0));
    while !is_stopped() {
        let (requests, is_over) = {
            let engine = shared.engine.lock();
            (engine.issued_by_all_shards(), engine.load_status().ended.is_some())
        };
        // The parts must look at their queues just as arrivals end.
        if Instant::now() < next && is_over == was_over {
            tokio::time::sleep(TICK).await;
            continue;
        }
        (next, was_over) = (Instant::now() + gap, is_over);
        let last_heard = send_to_all(
            shared,
            ControlMessage::Heartbeat { id: shared.propagator.nonce().to_owned(), requests, is_over },
        )
        .await;
        let mut statuses: Vec<_> = last_heard.into_iter().map(|response| Some(response?.status)).collect();
        let sum = |amount: fn(&NodeStatus) -> u64| statuses.iter().flatten().map(amount).fold(0, u64::saturating_add);
        // A node that didn't answer has not spent less for that.
        let before = spent;
        spent = (sum(|status| status.picos).max(before.0), sum(|status| status.tokens).max(before.1));
        let (mut engine, now) = (shared.engine.lock(), shared.now());
        if spent != before {
            engine.on_remote_spending(now, before, spent);
        }
        if let Some(stop) = statuses.iter().flatten().find_map(|status| status.stop.clone()) {
            engine.stop_load(stop);
        }
        statuses.push(Some(NodeStatus::of(&engine, engine.sink().inputs)));
        if end.is_quiet(now, &statuses, engine.is_done()) {
            return engine.set_other_nodes(OtherNodes::Quiet);
        }
    }
}
