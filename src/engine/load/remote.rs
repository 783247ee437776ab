//! Requests that this process doesn't send: those of the shards that call a node, and those of any caller of a server.

use super::{ArrivalsEnd, LoadGenerator, measure};
use crate::{
    base::units::{Nanos, Picos},
    engine::{Sink, context::Context},
    record::Outcome,
    result::Arrivals,
};

impl<H: Clone> LoadGenerator<H> {
    /// Makes this node measure as the load's own process would. Its clock must be the load's.
    pub fn follow_shards<S: Sink>(&mut self, cx: &mut Context<S>) {
        self.remote_requests = Some(0);
        self.status.first_measured = Some((0, 0));
        cx.has_load = true;
        if let Some(load) = &cx.plan.clone().load {
            measure(cx, load);
        }
    }

    /// A shard says how many requests the whole load has made, and whether its own arrivals are over.
    pub fn on_shard_progress<S: Sink>(&mut self, cx: &Context<S>, requests: u64, is_over: bool) {
        let before = self.remote_requests.unwrap_or(0);
        self.remote_requests = Some(before.max(requests));
        if is_over && requests > 0 && self.final_queues.is_none() {
            self.final_queues = Some(self.queues(cx));
        } else if requests.checked_ilog2() > before.checked_ilog2() {
            self.sample_queues(cx);
        }
    }

    /// Takes on the window of the load, from the arrivals of the shards that told theirs.
    pub fn on_shards_end<S: Sink>(&mut self, cx: &Context<S>, now: Nanos, shards: &[Arrivals]) {
        let duration = cx.plan.load.as_ref().and_then(|load| load.duration);
        let timed = duration.filter(|_| shards.is_empty() || shards.iter().any(|shard| shard.is_timed));
        self.status.first_measured = Some((0, shards.iter().filter_map(|shard| shard.first).min().unwrap_or(0)));
        self.status.last_end = cx.progressed;
        self.status.ended =
            Some(ArrivalsEnd { at: timed.map_or(now, |end| end.min(now)), by_time: timed.is_some(), backlog: 0 });
    }

    /// With no load, a task that is called from outside counts as a request.
    pub fn start_external_request<S: Sink>(&mut self, cx: &mut Context<S>) {
        cx.recorder.request_offered(cx.now);
        self.status.first_measured.get_or_insert((0, cx.now));
        self.status.in_flight += 1;
    }

    pub fn end_external_request<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        outcome: Outcome,
        arrived: Nanos,
        spent: Picos,
    ) {
        cx.recorder.request_ended(cx.now, outcome, arrived, 0, spent);
        if outcome == Outcome::Completed {
            cx.recorder.completion_in_window();
        }
        self.status.in_flight -= 1;
        self.status.last_end = cx.now;
    }
}
