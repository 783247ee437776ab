//! Foretells what the requests under way will still cost, from what those before them did. Amounts are shares of the limit.

use std::collections::BTreeMap;

use crate::base::units::Nanos;

/// The forecast plus its margin of error must stay under this multiple of the limit.
pub const TOLERANCE: f64 = 1.08;
/// How many times dearer than the samples a request of another kind may be. Outlasting them all is a sign of one.
const DEAR_KIND: f64 = 100.0;
const MOST_STRAGGLERS: usize = 1000;

#[derive(Default)]
pub struct Forecast {
    /// What the scenario says that a request costs, if it does.
    expected: Option<f64>,
    /// Requests differ in their message or target, so some that no sample has shown may be far dearer.
    is_varied: bool,
    started: u64,
    spent: f64,
    /// The part of that which belongs to no open request.
    stray: f64,
    /// That for each sample, when last no request was open.
    settled_stray: f64,
    open: BTreeMap<u64, OpenRequest>,
    spent_by_open: f64,
    size_of_open: f64,
    /// Of the ended requests that spent anything or completed. The others say nothing of those still open.
    samples: f64,
    sum: f64,
    squares: f64,
    sizes: f64,
    ended: f64,
    longest: Nanos,
    time_of_ended: f64,
    dearest: f64,
}

struct OpenRequest {
    since: Nanos,
    started_before: u64,
    /// Of its message, in bytes.
    size: f64,
    spent: f64,
    /// The request itself, and each of its tasks, which may outlive it.
    holders: u32,
    has_completed: bool,
}

impl Forecast {
    pub fn new(expected: Option<f64>, is_varied: bool) -> Self {
        Self { expected, is_varied, ..Self::default() }
    }

    pub fn open(&mut self, request: u64, size: u64, now: Nanos) {
        let (started_before, size) = (self.started, size.max(1) as f64);
        let open = OpenRequest { since: now, started_before, size, spent: 0.0, holders: 1, has_completed: false };
        self.open.insert(request, open);
        self.started += 1;
        self.size_of_open += size;
    }

    pub fn open_requests(&self) -> usize {
        self.open.len()
    }

    pub fn hold(&mut self, request: u64) {
        if let Some(open) = self.open.get_mut(&request) {
            open.holders += 1;
        }
    }

    pub fn release(&mut self, request: u64, has_completed: bool, now: Nanos) {
        let Some(open) = self.open.get_mut(&request) else { return };
        open.holders -= 1;
        open.has_completed |= has_completed;
        if open.holders > 0 {
            return;
        }
        let OpenRequest { since, size, spent, has_completed, .. } = *open;
        self.open.remove(&request);
        self.spent_by_open -= spent;
        self.size_of_open -= size;
        self.ended += 1.0;
        self.longest = self.longest.max(now - since);
        self.time_of_ended += (now - since) as f64;
        self.dearest = self.dearest.max(spent);
        if spent > 0.0 || has_completed {
            (self.samples, self.sum, self.squares) =
                (self.samples + 1.0, self.sum + spent, self.squares + spent * spent);
            self.sizes += size;
        }
        if self.open.is_empty() {
            self.settled_stray = self.stray / self.samples.max(1.0);
        }
    }

    pub fn spend(&mut self, request: Option<u64>, amount: f64) {
        self.spent += amount;
        match request.and_then(|request| self.open.get_mut(&request)) {
            Some(open) => {
                open.spent += amount;
                self.spent_by_open += amount;
            }
            None => self.stray += amount,
        }
    }

    pub fn is_blind(&self) -> bool {
        // A cost of zero may mean unreported usage, so five such samples are needed.
        let needed = if self.sum + self.stray > 0.0 { 1.0 } else { 5.0 };
        self.expected.is_none() && self.samples < needed
    }

    /// The cost of an open request. The mean is weighted by cost, since costly requests stay open longer.
    fn cost(&self) -> f64 {
        let own = if self.sum > 0.0 { self.squares / self.sum } else { 0.0 };
        // Unattributed spending is spread over the requests, and an open one counts as half. It may have shown nothing yet.
        let stray = self.stray / (self.samples + self.open.len() as f64 / 2.0).max(1.0);
        (own + stray.max(self.settled_stray)).max(self.expected.unwrap_or(0.0))
    }

    /// What will have been spent once the open requests have ended, on average.
    pub fn projected(&self) -> f64 {
        let open = self.open.len() as f64;
        // A message that is longer than those of the samples is dearer, at worst in proportion.
        let is_learned = self.expected.is_none() && self.sizes > 0.0;
        let by_size = if is_learned { self.size_of_open / self.sizes * self.sum } else { 0.0 };
        let by_samples = (open * self.cost()).max(by_size) - self.spent_by_open;
        // The first to end may be the cheap ones, which leaves more than the mean to the rest.
        let by_scenario =
            self.expected.map_or(0.0, |cost| ((self.ended + open) * cost - self.spent).min(3.0 * open * cost));
        self.spent + by_samples.max(by_scenario).max(0.0)
    }

    /// Two standard errors of that. Few samples may all be cheap by chance, so they start with a wide spread.
    fn doubt(&self, now: Nanos) -> f64 {
        if self.expected.is_some() {
            return 0.0;
        }
        let (open, cost) = (self.open.len() as f64, self.cost());
        let variance =
            ((self.squares - self.sum * self.sum / self.samples).max(0.0) + 4.0 * cost * cost) / self.samples;
        let patience = if self.is_varied { self.longest } else { 2 * self.longest };
        let older_than = |age: Nanos| {
            self.open.values().take(MOST_STRAGGLERS).take_while(|request| now - request.since > age).count() as f64
        };
        // Once one of a slow and dear kind has ended, the rest of that kind are still open.
        let slow = if self.is_varied { older_than((2.0 * self.time_of_ended / self.ended) as Nanos) } else { 0.0 };
        // A kind that none of the first n requests was of may still be one in n. Later samples favour the quick kinds.
        let settled = self.open.values().next().map_or(self.started, |oldest| oldest.started_before);
        let unseen = if self.is_varied && open > 0.0 { (open + 1.0) / settled.max(1) as f64 } else { 0.0 };
        let dear = (older_than(patience) + unseen) * DEAR_KIND * cost + slow * (self.dearest - cost).max(0.0);
        2.0 * (variance * (open + open * open / self.samples)).sqrt() + dear
    }

    /// Whether one more request may start. Call it only once it isn't blind.
    pub fn has_room(&self, now: Nanos) -> bool {
        // The epsilon absorbs floating-point rounding.
        self.projected() < 1.0 - 1e-9 && self.projected() + self.doubt(now) < TOLERANCE
    }
}
