//! The load: starts requests on schedule, or one after another for each user. Each request makes one call.

mod arrivals;
mod remote;
mod requests;
mod schedule;
mod segment;

use self::{arrivals::Pause, schedule::Dealer, segment::Segment};
use super::{
    Lineage, Sink,
    arena::{Arena, RequestIndex, tag},
    budget::BudgetTracker,
    caller::{CallOrigin, Owner},
    context::Context,
    guard::LoadSize,
    timer::TimerHandle,
};
use crate::{
    base::{shard::Shard, units::Nanos},
    record::Queues,
    scenario::{Load, Shape},
};

/// `H` is the driver's client handle.
pub(super) struct LoadGenerator<H> {
    status: LoadStatus,
    requests: Arena<tag::Request, Request<H>>,
    /// Empty in a process that sends no load.
    pacers: Vec<Pacer>,
    dealer: Dealer,
    segment: Segment,
    end_timer: TimerHandle,
    max_in_flight: Option<u64>,
    /// How many conversations a closed loop has opened.
    conversations: u64,
    /// How many requests all shards make at most.
    bound: Option<u64>,
    pause: Option<Box<Pause>>,
    /// When a request first started after the duration.
    overran_at: Option<Nanos>,
    /// What was queued the last two times that the count of requests doubled, the earlier first.
    queued_earlier: [usize; 2],
    /// As they were when arrivals ended.
    final_queues: Option<Queues>,
    /// In a node: the requests that the shards which call it have made.
    remote_requests: Option<u64>,
}

/// How far a load has got.
#[derive(Clone, Copy, Default)]
pub struct LoadStatus {
    /// This process sends it.
    pub is_local: bool,
    /// This is one of several shards.
    pub is_sharded: bool,
    /// This shard's requests: those started, how many there will be at most, and how many are open. Warm-up included.
    pub issued: u64,
    pub total: Option<u64>,
    pub in_flight: u64,
    pub ended: Option<ArrivalsEnd>,
    /// The first measured request's number and due time.
    pub first_measured: Option<(u64, Nanos)>,
    /// When a request last ended.
    pub last_end: Nanos,
    /// How far pauses have moved the schedule.
    pub delay: Nanos,
}

impl LoadStatus {
    pub fn is_over(&self) -> bool {
        self.ended.is_some() && self.in_flight == 0
    }
}

#[derive(Clone, Copy)]
pub struct ArrivalsEnd {
    pub at: Nanos,
    /// The duration ran out, rather than the requests.
    pub by_time: bool,
    /// The requests that were open then.
    pub backlog: u64,
}

/// Times one share of an open loop's arrivals, so that each of a driver's threads can keep its own.
#[derive(Clone, Default)]
struct Pacer {
    is_started: bool,
    /// The next arrival.
    conversation: u64,
    due: Nanos,
    timer: TimerHandle,
}

/// A request or, between two of them, the user or conversation that will make the next.
struct Request<H> {
    lineage: Lineage,
    due: Nanos,
    /// It has started and not ended.
    is_open: bool,
    /// The conversation's previous task.
    previous: Option<H>,
    timer: TimerHandle,
}

impl<H: Clone> LoadGenerator<H> {
    pub fn new(reserved_entries: usize) -> Self {
        Self {
            status: LoadStatus::default(),
            requests: Arena::new(reserved_entries),
            pacers: Vec::new(),
            dealer: Dealer::default(),
            segment: Segment::default(),
            end_timer: TimerHandle::default(),
            max_in_flight: None,
            conversations: 0,
            bound: None,
            pause: None,
            overran_at: None,
            queued_earlier: [0; 2],
            final_queues: None,
            remote_requests: None,
        }
    }

    /// Readies one shard of the plan's load.
    pub fn prepare<S: Sink>(&mut self, cx: &mut Context<S>, pacers: usize, shard: Shard) {
        let plan = cx.plan.clone();
        let Some(load) = &plan.load else { return };
        measure(cx, load);
        let traced =
            if let Shape::Trace(rows) = &load.shape { Some(load.turns.first(rows.len() as u64)) } else { None };
        self.bound = load.requests.into_iter().chain(traced).min();
        self.segment = Segment::new(load, shard);
        self.pacers = vec![Pacer::default(); pacers];
        self.dealer = Dealer::new(shard, pacers, self.bound);
        self.max_in_flight = load.max_in_flight.map(|limit| self.segment.of(limit));
        self.status.total = self.bound.map(|bound| self.segment.requests(bound, &load.turns));
        (self.status.is_local, self.status.is_sharded) = (true, !shard.is_only());
        cx.budget = BudgetTracker::new(&plan, self.segment.budget(load.budget), cx.settings.uses_stand_ins);
        cx.guard.load = self.size();
    }

    #[inline]
    pub fn status(&self) -> &LoadStatus {
        &self.status
    }

    /// A pacer whose thread is behind still has arrivals to make after the duration has ended.
    pub fn is_done(&self) -> bool {
        self.status.is_over() && self.pacers.iter().all(|pacer| pacer.is_started && !pacer.timer.is_set())
    }

    pub fn size(&self) -> Option<LoadSize> {
        let LoadStatus { issued, total, is_local, .. } = self.status;
        is_local.then(|| LoadSize { issued, total, bytes: self.requests.bytes() })
    }

    /// This shard's share of an amount.
    pub fn share_of(&self, amount: u64) -> u64 {
        self.segment.of(amount)
    }

    /// About how many requests all shards have made, going by this one's.
    pub fn issued_by_all(&self) -> u64 {
        self.segment.whole(self.status.issued)
    }

    /// This shard's users, in a closed loop.
    pub fn users(&self) -> u64 {
        self.segment.per_round.min(self.status.total.unwrap_or(u64::MAX))
    }

    #[inline(always)]
    pub fn origin(&self, index: RequestIndex) -> CallOrigin<'_, H> {
        let Request { lineage, due, previous, .. } = &self.requests[index];
        let (owner, previous) = (Owner::Request(index), previous.as_ref());
        CallOrigin { owner, lineage: *lineage, deadline: None, context_tokens: 0, due: *due, previous }
    }

    /// Each open request's lineage and due time.
    pub fn open_requests(&self) -> impl Iterator<Item = (&Lineage, Nanos)> {
        self.requests.values().filter(|request| request.is_open).map(|request| (&request.lineage, request.due))
    }

    /// Open requests, and users between two.
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn pacer_timer(&self, pacer: u32) -> TimerHandle {
        self.pacers[pacer as usize].timer
    }

    pub fn think_timer(&self, request: RequestIndex) -> Option<TimerHandle> {
        Some(self.requests.occupant(request)?.timer)
    }

    pub fn end_timer(&self) -> TimerHandle {
        self.end_timer
    }

    /// The mocks' queues as they were when arrivals ended, or else as they are.
    pub fn queues<S: Sink>(&self, cx: &Context<S>) -> Queues {
        if let Some(queues) = self.final_queues {
            return queues;
        }
        // A closed loop's queues can't grow.
        if cx.plan.load.as_ref().is_none_or(|load| matches!(load.shape, Shape::Users(_))) {
            return Queues::default();
        }
        Queues {
            queued: cx.recorder.queued() as f64,
            earlier: self.queued_earlier[0] as f64,
            requests: self.remote_requests.unwrap_or(self.status.issued) as f64,
            ..Queues::default()
        }
    }

    fn sample_queues<S: Sink>(&mut self, cx: &Context<S>) {
        self.queued_earlier = [self.queued_earlier[1], cx.recorder.queued()];
    }
}

fn measure<S: Sink>(cx: &mut Context<S>, load: &Load) {
    cx.has_load = true;
    cx.recorder.measure(load.warmup, load.duration.unwrap_or(Nanos::MAX));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::units::MILLISECOND,
        engine::{caller::Caller, testing::context},
    };

    #[test]
    fn an_open_loop_sends_on_schedule_with_no_reply_and_drops_what_is_over_its_limit() {
        let load = "load = { target = 'a', rate = 10, arrivals = 'constant', requests = 3, max_in_flight = 2 }";
        let mut cx = context(&format!("{load}\n[agents.a]"));
        let (mut load, mut caller) = (LoadGenerator::new(0), Caller::new(0));
        load.prepare(&mut cx, 1, Shard::default());
        load.start_pacer(&mut cx, &mut caller, 0);
        let mut times = Vec::new();
        while let Some(timer) = cx.sink.timers.pop() {
            cx.advance_to(timer.at());
            load.on_arrival_timer(&mut cx, &mut caller, 0, timer.at());
            times.push(timer.at() / MILLISECOND);
        }
        assert_eq!((times, cx.sink.commands.len(), cx.recorder.ledger().requests.dropped), (vec![0, 100, 200], 2, 1));
        assert_eq!(load.status().ended.map(|ended| ended.backlog), Some(2));
    }
}
