//! The load: a caller that starts requests on schedule, or one after another for each user.

use super::{
    Engine, Lineage, Sink, Standing,
    budget::BudgetState,
    call::Owner,
    pause::Pause,
    portion::Portion,
    schedule::Schedule,
    timer::{Alarm, Kind},
};
use crate::{
    base::{
        random::Purpose,
        shard::Shard,
        units::{DAY, MILLISECOND, MINUTE, Nanos, Picos},
    },
    record::{Outcome, Queues},
    result::{Mode, Stop},
    scenario::{Load, Shape},
};

/// How long a load may take, past its duration, to send what was due before. It lets a stall cost no request.
const CATCH_UP: Nanos = 100 * MILLISECOND;

pub struct LoadState {
    pub lanes: Vec<Lane>,
    pub end_alarm: Alarm,
    /// The end of the warm-up and of the duration.
    measured: (Nanos, Nanos),
    /// This shard's share of the conversations, and of the limits.
    pub portion: Portion,
    max_in_flight: Option<u64>,
    /// How many conversations a closed loop has opened.
    conversations: u64,
    /// How many requests all shards make at most, and when the last of them is due, once that is known.
    bound: Option<u64>,
    last_due: Option<Nanos>,
    /// This shard's requests: those started, how many there will be at most, and how many are open. Warm-up included.
    pub issued: u64,
    pub total: Option<u64>,
    pub in_flight: u64,
    pub ended: Option<ArrivalsEnd>,
    /// The first measured request's number and due time, and the last one's end.
    pub first_measured: Option<(u64, Nanos)>,
    pub last_end: Nanos,
    pub pause: Option<Box<Pause>>,
    /// How far pauses have moved the schedule.
    pub delay: Nanos,
    /// What was queued when the count of requests last doubled, and the time before.
    queued_earlier: [usize; 2],
    /// When a request first started after the duration.
    overran_at: Option<Nanos>,
    /// As they were when arrivals ended.
    pub queues: Option<Queues>,
}

#[derive(Clone, Copy)]
pub struct ArrivalsEnd {
    pub at: Nanos,
    /// The duration ran out, rather than the requests.
    pub by_time: bool,
}

/// One share of an open loop's schedule, so that each of a driver's threads can keep its own time.
#[derive(Clone, Default)]
pub struct Lane {
    schedule: Schedule,
    conversation: u64,
    pub due: Nanos,
    pub alarm: Alarm,
}

/// A request or, between two of them, the user or conversation that will make the next.
pub struct Request<H> {
    pub lineage: Lineage,
    pub due: Nanos,
    /// It has started and not ended.
    pub is_open: bool,
    /// Time spent only on the load's own answers. It wraps while one is awaited.
    pub waited: Nanos,
    /// The conversation's previous task.
    pub follows: Option<H>,
    pub alarm: Alarm,
    saw_chunk: bool,
}

impl Default for LoadState {
    fn default() -> Self {
        Self {
            lanes: Vec::new(),
            end_alarm: Alarm::default(),
            measured: (0, Nanos::MAX),
            portion: Portion::default(),
            max_in_flight: None,
            conversations: 0,
            bound: None,
            last_due: None,
            issued: 0,
            total: None,
            in_flight: 0,
            ended: None,
            first_measured: None,
            last_end: 0,
            pause: None,
            delay: 0,
            queued_earlier: [0; 2],
            overran_at: None,
            queues: None,
        }
    }
}

impl LoadState {
    /// Takes on the times of a load, and a portion of its limits.
    pub fn follow(&mut self, load: &Load, portion: Portion) {
        self.measured = (load.warmup, load.duration.unwrap_or(Nanos::MAX));
        self.portion = portion;
        self.max_in_flight = load.max_in_flight.map(|limit| portion.of(limit));
    }

    /// The nearest time that is after the warm-up and within the duration.
    #[inline]
    pub fn clip(&self, time: Nanos) -> Nanos {
        time.max(self.measured.0).min(self.measured.1)
    }

    pub fn is_warm(&self, time: Nanos) -> bool {
        time >= self.measured.0
    }

    /// Whether a request that starts now is too far behind to be sent.
    #[inline]
    fn is_overdue(&mut self, now: Nanos) -> bool {
        now > self.measured.1 && now - *self.overran_at.get_or_insert(now) > CATCH_UP
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Moves all that is still to come, and the start with it, so that the measured stretch keeps its length.
    pub fn postpone(&mut self, delay: Nanos) {
        self.delay += delay;
        self.measured = (self.measured.0 + delay, self.measured.1.saturating_add(delay));
        self.last_due = self.last_due.map(|due| due + delay);
        self.first_measured = self.first_measured.map(|(number, due)| (number, due + delay));
    }

    pub fn is_started(&self) -> bool {
        !self.lanes.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.ended.is_some() && self.in_flight == 0
    }
}

impl<S: Sink> Engine<S> {
    /// Readies the plan's load, in shares that [`Self::start_lane`] then starts. Without this the mocks only serve.
    pub fn prepare_load(&mut self, lanes: usize) {
        self.prepare_shard(lanes, Shard::default());
    }

    /// The same for one shard of it.
    pub fn prepare_shard(&mut self, lanes: usize, shard: Shard) {
        let Some(load) = &self.plan.load else { return };
        self.load.lanes = vec![Lane::default(); lanes];
        self.load.follow(load, Portion::new(load, shard));
        self.budget = BudgetState::new(&self.plan, self.load.portion.budget(load.budget), S::MODE);
        let traced =
            if let Shape::Trace(rows) = &load.shape { Some(load.turns.first(rows.len() as u64)) } else { None };
        self.load.bound = load.requests.into_iter().chain(traced).min();
        self.load.total = self.load.bound.map(|bound| self.load.portion.requests(bound, &load.turns));
    }

    pub fn start_lane(&mut self, now: Nanos, lane: usize) {
        let plan = self.plan.clone();
        let Some(load) = plan.load.as_ref().filter(|_| self.load.is_started() && self.load.ended.is_none()) else {
            return;
        };
        self.enter(now);
        if lane == 0 && load.duration.is_some() && !self.load.end_alarm.is_set() && !self.load.is_paused() {
            self.clock.set(&mut self.load.end_alarm, &mut self.sink, Kind::ArrivalsEnd, 0, self.load.measured.1);
        }
        match load.shape {
            Shape::Users(_) => {
                for _ in (lane as u64..self.load.portion.per_round).step_by(self.load.lanes.len()) {
                    if let Some(number) = self.next_conversation(load) {
                        self.open_conversation(load, number, self.now);
                    }
                }
            }
            _ => self.plan_arrival(load, lane as u32),
        }
        if self.load.total == Some(0) {
            self.end_count(load);
        }
    }

    /// When to stop waiting for tasks; `None` while arrivals go on.
    #[inline]
    pub fn drain_deadline(&self) -> Option<Nanos> {
        let default = if S::MODE == Mode::Sim { DAY } else { 10 * MINUTE };
        Some(self.load.ended?.at.saturating_add(self.plan.load.as_ref()?.drain.unwrap_or(default)))
    }

    /// When the last request ended; `None` while more may.
    pub fn requests_ended(&self) -> Option<Nanos> {
        self.load.is_over().then_some(self.load.last_end)
    }

    #[inline]
    fn plan_arrival(&mut self, load: &Load, index: u32) {
        let shard = self.load.portion.shard;
        let (stride, place) = (self.load.lanes.len() as u64 * u64::from(shard.count()), shard.nth(index.into()));
        let lane = &mut self.load.lanes[index as usize];
        while let Some((number, due)) = lane.schedule.next(load, self.root) {
            let due = due + self.load.delay;
            if self.load.bound == Some(number + 1) {
                self.load.last_due = Some(due);
            }
            if stride == 1 || number % stride == place {
                (lane.conversation, lane.due) = (number, due);
                return self.clock.set(&mut lane.alarm, &mut self.sink, Kind::Arrival, index, due);
            }
        }
    }

    #[inline]
    pub(super) fn on_arrival_timer(&mut self, index: u32, due: Nanos) {
        let plan = self.plan.clone();
        let Some(load) = &plan.load else { return };
        let lane = &mut self.load.lanes[index as usize];
        self.clock.clear(&mut lane.alarm);
        let number = load.turns.first(lane.conversation);
        if !self.budget_admits() {
            if let Some(pause) = &mut self.load.pause {
                pause.lanes.push(index);
            }
            return;
        }
        self.plan_arrival(load, index);
        self.open_conversation(load, number, due);
    }

    /// The first request number of a closed loop's next conversation, if there is to be one.
    fn next_conversation(&mut self, load: &Load) -> Option<u64> {
        let number = load.turns.first(self.load.portion.conversation(self.load.conversations));
        self.load.conversations += 1;
        self.load.bound.is_none_or(|bound| number < bound).then_some(number)
    }

    #[inline]
    fn open_conversation(&mut self, load: &Load, number: u64, due: Nanos) {
        let lineage = Lineage { request: number, ..Lineage::default() };
        let request = Request {
            lineage,
            due,
            is_open: false,
            waited: 0,
            follows: None,
            alarm: Alarm::default(),
            saw_chunk: false,
        };
        let index = self.requests.insert(request).index();
        self.start_request(load, index, due);
    }

    #[inline]
    fn start_request(&mut self, load: &Load, index: u32, due: Nanos) {
        if !self.budget_admits() {
            match &mut self.load.pause {
                Some(pause) => pause.requests.push(index),
                None => _ = self.requests.remove(index),
            }
            return;
        }
        let request = &mut self.requests[index];
        let number = request.lineage.request;
        let conversation = self.root.to(Purpose::Context).at(load.turns.conversation(number));
        let key = self.root.to(Purpose::Request).at(number);
        let standing = if self.load.is_warm(due) { Standing::Later } else { Standing::Warmup };
        request.lineage = Lineage { key, context: conversation.0 as u32, standing, ..request.lineage };
        (request.due, request.is_open, request.waited, request.saw_chunk) = (due, true, 0, false);
        if standing.is_measured() {
            self.ledger.offer(due);
            self.ledger.pace.offer(due);
            self.traced(|tracer, _| tracer.open(number, key, due));
            let first = self.load.first_measured.get_or_insert((number, due));
            *first = (first.0.min(number), first.1.min(due));
        }
        self.load.issued += 1;
        self.load.in_flight += 1;
        for forecast in self.budget.forecasts() {
            forecast.open(number, self.now);
        }
        if self.load.issued.is_power_of_two() {
            self.sample_queues();
        }
        if self.load.total.is_some() {
            // A counted load ends by itself, however little time it takes.
            self.steps_this_instant = 0;
        }
        if self.load.is_overdue(self.now) {
            if standing.is_measured() {
                self.ledger.pace.overdue += 1;
            }
            self.end_request(index, Outcome::Dropped, 0, None);
        } else if self.load.max_in_flight.is_some_and(|limit| self.load.in_flight > limit) {
            self.end_request(index, Outcome::Dropped, 0, None);
        } else if self.may_step() {
            self.ledger.pace.last_sent = self.now;
            self.start_call(
                Owner::Request(index),
                load.call,
                *load.targets.pick(conversation.to(Purpose::Target)),
                key,
            );
        }
        if self.load.total == Some(self.load.issued) {
            self.end_count(load);
        }
    }

    /// This shard has made all its requests. Where the schedule says when the others will have, its arrivals
    /// end then too, so that their backlogs add up to the one at that moment.
    #[cold]
    fn end_count(&mut self, load: &Load) {
        let is_scheduled =
            !self.load.portion.shard.is_only() && load.turns.is_single() && !matches!(load.shape, Shape::Users(_));
        match self.load.last_due {
            Some(due) if is_scheduled && due > self.now => {
                self.clock.set(&mut self.load.end_alarm, &mut self.sink, Kind::ArrivalsEnd, 0, due);
            }
            // The duration ends the schedule before the count does.
            None if is_scheduled && load.duration.is_some() => {}
            _ => self.end_arrivals(self.now, false),
        }
    }

    pub(super) fn see_answer(&mut self, index: u32, new_chunks: u32, has_spoken: bool) {
        let request = &mut self.requests[index];
        if request.lineage.standing.is_measured() {
            self.ledger.chunks += u64::from(new_chunks);
            if has_spoken && !std::mem::replace(&mut request.saw_chunk, true) {
                self.ledger.first_chunk.record(self.now.saturating_sub(request.due));
            }
        }
    }

    #[inline]
    pub(super) fn end_request(&mut self, index: u32, outcome: Outcome, spent: Picos, handle: Option<S::Handle>) {
        let Request { lineage, due, waited, .. } = self.requests[index];
        self.load.in_flight -= 1;
        self.load.last_end = self.now;
        self.requests[index].is_open = false;
        if lineage.standing.is_measured() {
            self.book_request(outcome, due, waited, spent);
            self.ledger.cohorts.record(lineage.request, due, outcome, self.now.saturating_sub(due));
            self.traced(|tracer, now| tracer.close(lineage.request, outcome, now));
        }
        // The window counts what ends in it, whenever that started. What ends on its edge is no backlog.
        let (from, until) = self.load.measured;
        if outcome == Outcome::Completed && (self.now > from || from == 0) && self.now <= until {
            self.ledger.window.completions += 1;
            if self.load.ended.is_none_or(|end| self.now <= end.at) {
                self.ledger.pace.completed_in_time += 1;
            }
        }
        if self.load.ended.is_some_and(|end| end.by_time && end.at == self.now) {
            self.ledger.backlog = self.load.in_flight;
        }
        if self.budget.is_set() {
            self.release_budget(&lineage, outcome == Outcome::Completed);
            self.review_budget(self.now.saturating_sub(due));
        }
        self.plan_next_request(index, outcome, handle);
    }

    #[inline]
    pub(super) fn book_request(&mut self, outcome: Outcome, due: Nanos, waited: Nanos, spent: Picos) {
        self.ledger.end_request(self.now, outcome, self.now.saturating_sub(due), waited);
        if outcome == Outcome::Completed {
            self.ledger.useful += u128::from(spent);
            self.ledger.useful_squares += (spent as f64).powi(2);
        }
    }

    #[inline]
    fn plan_next_request(&mut self, index: u32, outcome: Outcome, handle: Option<S::Handle>) {
        let plan = self.plan.clone();
        let Some(load) = &plan.load else { return };
        let Lineage { request: number, key, standing, .. } = self.requests[index].lineage;
        let goes_on = !load.turns.is_last(number) && self.load.bound.is_none_or(|bound| number + 1 < bound);
        if !goes_on && !self.gates.histories.is_empty() {
            self.gates.histories.remove(&load.turns.conversation(number));
        }
        let next = match load.shape {
            _ if self.load.ended.is_some() => None,
            _ if goes_on => Some(number + 1),
            Shape::Users(_) => self.next_conversation(load),
            _ => None,
        };
        let due = self.now.saturating_add(load.think.time(key.to(Purpose::Think)));
        if standing.is_measured() {
            self.ledger.pace.user_time += u128::from(due.saturating_sub(self.requests[index].due));
        }
        let Some(next) = next.filter(|_| due < self.load.measured.1 || self.load.is_paused()) else {
            self.requests.remove(index);
            return;
        };
        let request = &mut self.requests[index];
        request.lineage.request = next;
        request.follows = handle.or(request.follows.take()).filter(|_| goes_on);
        // A dropped request ends as it starts, so its successor goes by way of a timer and not the stack.
        if due == self.now && outcome != Outcome::Dropped {
            self.start_request(load, index, due);
        } else {
            self.clock.set(&mut request.alarm, &mut self.sink, Kind::Think, index, due);
        }
    }

    pub(super) fn on_think_timer(&mut self, index: u32, due: Nanos) {
        let plan = self.plan.clone();
        self.clock.clear(&mut self.requests[index].alarm);
        plan.load.iter().for_each(|load| self.start_request(load, index, due));
    }

    /// Arrivals that were due before a duration's end are still sent, unless they are overdue.
    pub(super) fn end_arrivals(&mut self, at: Nanos, by_timer: bool) {
        let by_time = by_timer && at == self.load.measured.1;
        self.clock.clear(&mut self.load.end_alarm);
        if self.load.ended.is_none() {
            self.load.ended = Some(ArrivalsEnd { at, by_time });
            self.ledger.backlog = self.load.in_flight;
            self.load.queues = Some(self.queues());
        }
    }

    fn queued(&self) -> usize {
        self.pools.iter().map(|pool| pool.waiting).sum::<usize>() + self.gates.throttled()
    }

    pub(super) fn sample_queues(&mut self) {
        self.load.queued_earlier = [self.load.queued_earlier[1], self.queued()];
    }

    /// A closed loop's queues can't grow, so they aren't looked at.
    pub(super) fn queues(&self) -> Queues {
        if self.plan.load.as_ref().is_none_or(|load| matches!(load.shape, Shape::Users(_))) {
            return Queues::default();
        }
        let requests = if self.outside.parts.serves_load { self.outside.parts.requests } else { self.load.issued };
        let (queued, earlier) = (self.queued() as f64, self.load.queued_earlier[0] as f64);
        Queues { queued, earlier, requests: requests as f64, ..Queues::default() }
    }

    /// As they were when arrivals ended, or else as they are.
    pub(super) fn final_queues(&self) -> Queues {
        self.load.queues.unwrap_or_else(|| self.queues())
    }

    /// Sends no more requests, and lets those in flight end.
    pub fn stop_load(&mut self, stop: Stop) {
        if self.has_load() {
            self.stop.get_or_insert(stop);
        }
        // A part's shards hear of the stop, and end their own arrivals.
        if !self.load.is_started() {
            return;
        }
        let waiting = self
            .load
            .lanes
            .iter_mut()
            .map(|lane| &mut lane.alarm)
            .chain(self.requests.values_mut().map(|request| &mut request.alarm));
        waiting.for_each(|alarm| self.clock.clear(alarm));
        self.end_pause();
        self.end_arrivals(self.now, false);
    }
}
