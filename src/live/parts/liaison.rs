//! A shard's side: it joins the parts, hears from them as it runs, and leaves once nothing moves in any of them.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::{
    directory::Part,
    visit::{News, Standing},
};
use crate::{
    base::{
        shard::Shard,
        units::{Nanos, SECOND, nanos},
    },
    engine::Pulse,
    live::hub::Hub,
    result::{Arrivals, ShardLabel},
};

const TICK: Duration = Duration::from_millis(10);
/// With no timer set and no input anywhere for this long, no message is still on its way.
const STILL: Duration = Duration::from_millis(400);
/// A real agent's abandoned attempts are waited for longer.
const STILL_WITH_REAL_TASKS: Duration = Duration::from_secs(2);

/// How long the counters of all processes have stayed the same.
struct Stillness {
    counters: Vec<Option<u64>>,
    since: Instant,
}

impl Stillness {
    fn new() -> Self {
        Self { counters: Vec::new(), since: Instant::now() }
    }

    fn measure(&mut self, counters: Vec<Option<u64>>, is_busy: bool) -> Duration {
        if is_busy || counters != self.counters {
            (self.counters, self.since) = (counters, Instant::now());
        }
        self.since.elapsed()
    }
}

fn parts(hub: &Hub) -> &[Part] {
    hub.parts.others.get().map_or(&[], |others| &others.parts)
}

/// Tells the parts when this shard's clock starts.
pub async fn join(hub: &Hub, shard: Shard, (zero, unix_start): (Instant, Nanos)) -> anyhow::Result<()> {
    let join = async |part: &Part| {
        let label = ShardLabel { id: hub.stamp.nonce().to_owned(), shard };
        let starts_in = nanos(zero.saturating_duration_since(Instant::now()));
        part.door.tell(&hub.parts, News::Join { label, starts_in, unix_start }).await
    };
    try_join_all(parts(hub).iter().map(join)).await.map(drop)
}

/// A part that doesn't answer gives `None`. Calls to it fail, and are counted as such.
async fn tell_all(hub: &Hub, news: News) -> Vec<Option<Standing>> {
    join_all(parts(hub).iter().map(async |part| part.door.tell(&hub.parts, news.clone()).await.ok())).await
}

pub async fn leave(hub: &Hub, arrivals: Arrivals) {
    tell_all(hub, News::Leave { id: hub.stamp.nonce().to_owned(), arrivals }).await;
}

/// Returns once nothing moves in this shard or in any part, or `is_stopped` says so.
pub async fn keep_in_touch(hub: &Hub, shard: Shard, is_stopped: impl Fn() -> bool) {
    // All shards together make about 200 visits a second.
    let gap = (Duration::from_millis(5) * shard.count()).clamp(Duration::from_millis(100), Duration::from_secs(5));
    let (mut next, mut was_over) = (Instant::now(), false);
    let (mut of_all, mut but_for_polls) = (Stillness::new(), Stillness::new());
    while !is_stopped() {
        let (requests, is_over) = hub.engine.lock().load_so_far();
        // The parts must look at their queues just as arrivals end.
        if Instant::now() < next && is_over == was_over {
            tokio::time::sleep(TICK).await;
            continue;
        }
        (next, was_over) = (Instant::now() + gap, is_over);
        let heard = tell_all(hub, News::Beat { id: hub.stamp.nonce().to_owned(), requests, is_over }).await;
        let mut engine = hub.engine.lock();
        let mut pulses: Vec<_> = heard.iter().flatten().map(|standing| standing.pulse.clone()).collect();
        let sum = |amount: fn(&Pulse) -> u64| pulses.iter().map(amount).fold(0, u64::saturating_add);
        engine.hear_of_spending(hub.now(), sum(|pulse| pulse.picos), sum(|pulse| pulse.tokens));
        if let Some(stop) = pulses.iter().find_map(|pulse| pulse.stop.clone()) {
            engine.stop_load(stop);
        }

        pulses.push(engine.pulse());
        let of_parts = heard.iter().map(|standing| standing.as_ref().map(|standing| standing.inputs));
        let inputs: Vec<_> = of_parts.chain([Some(engine.sink.inputs)]).collect();
        let needed = if pulses.iter().any(|pulse| pulse.has_real_tasks) { STILL_WITH_REAL_TASKS } else { STILL };
        // A part that is too busy to answer may yet reply to a call.
        let is_awaited = heard.iter().any(Option::is_none) && !engine.is_done();
        let is_still = of_all.measure(inputs, is_awaited || pulses.iter().any(|pulse| pulse.has_timers)) >= needed;
        // As in one process, a whole cycle of polls without news means that their tasks hang.
        let progress = pulses.iter().map(|pulse| Some(pulse.progressed)).collect();
        let cycle = pulses.iter().map(|pulse| pulse.poll_cycle).max().unwrap_or(0);
        let polls_are_futile = but_for_polls.measure(progress, is_awaited || pulses.iter().any(|pulse| pulse.has_work))
            >= needed + Duration::from_nanos(cycle.saturating_mul(2).saturating_add(SECOND));
        if is_still || cycle > 0 && polls_are_futile {
            return engine.stop_awaiting_parts();
        }
    }
}
