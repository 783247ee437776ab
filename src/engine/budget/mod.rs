//! Holds the load to a cost or a count of tokens.
//!
//! A request starts only if the budget has room for it beside those under way. Otherwise the load pauses: its schedule
//! stands still until requests have ended and shown their cost, and then it goes on or stops for good.

mod forecast;

use self::forecast::Forecast;
use super::{Engine, Lineage, Sink, Standing};
use crate::{
    base::{
        text::{counted, dollars, duration},
        units::{Nanos, Picos, SECOND, usd},
    },
    record::Spend,
    result::{Mode, Stop, StopCause},
    scenario::{Analysis, Budget, Plan},
};

/// A paused load goes on only for more than this share of the budget, and not in fits and starts.
const WORTH_RESUMING: f64 = 0.06;
/// Slow requests that may end with nothing learned before the budget is taken to be unmeasurable.
const MOST_BLIND_WAITS: u32 = 12;

#[derive(Default)]
pub struct BudgetState {
    /// Empty if there is no budget.
    limits: Vec<Limit>,
    /// All that this process has spent, warm-up included.
    pub spend: Spend,
    /// What that may come to beyond, where a price is missing.
    reserved: u128,
    is_spent: bool,
    blind_waits: u32,
}

struct Limit {
    unit: Unit,
    amount: u64,
    forecast: Forecast,
}

#[derive(Clone, Copy)]
enum Unit {
    Money,
    Tokens,
}

impl Unit {
    fn of(self, spend: &Spend) -> u128 {
        match self {
            Self::Money => spend.picos,
            Self::Tokens => (spend.tokens_in + spend.tokens_out).into(),
        }
    }
}

impl BudgetState {
    /// `budget` is this shard's share.
    pub fn new(plan: &Plan, budget: Budget, mode: Mode) -> Self {
        if budget.picos.or(budget.tokens).is_none() {
            return Self::default();
        }
        // A real agent's tokens can only be learned, and so can whatever it calls.
        let has_real = mode == Mode::Live && plan.agents.iter().any(|agent| agent.remote.is_some());
        let bill = (!has_real).then(|| Analysis::new(plan).bill);
        let limit = |unit, amount: Option<u64>, expected: Option<f64>| {
            amount.map(|amount| Limit {
                unit,
                amount,
                forecast: Forecast::new(expected.map(|cost| cost / amount.max(1) as f64)),
            })
        };
        let limits = [
            limit(Unit::Money, budget.picos, bill.map(|bill| bill.picos)),
            limit(Unit::Tokens, budget.tokens, bill.map(|bill| bill.tokens)),
        ];
        Self { limits: limits.into_iter().flatten().collect(), ..Self::default() }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        !self.limits.is_empty()
    }

    pub fn open_requests(&self) -> usize {
        self.limits.first().map_or(0, |limit| limit.forecast.open_requests())
    }

    pub fn at_most(&self) -> Spend {
        Spend { picos: self.spend.picos + self.reserved, ..self.spend }
    }

    pub fn forecasts(&mut self) -> impl Iterator<Item = &mut Forecast> {
        self.limits.iter_mut().map(|limit| &mut limit.forecast)
    }
}

impl Lineage {
    /// A call from outside that brought no lineage has a number of its own, which is no request's.
    fn known_request(&self) -> Option<u64> {
        (self.standing != Standing::Unattributed).then_some(self.request)
    }
}

impl<S: Sink> Engine<S> {
    /// Once the budget is spent, no retry, hedge or fallback starts.
    pub(super) fn is_over_budget(&self) -> bool {
        self.budget.is_spent || self.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::Budget)
    }

    #[inline]
    pub(super) fn spend_budget(&mut self, lineage: Option<&Lineage>, spend: Spend) {
        self.budget.spend += spend;
        if self.budget.is_set() {
            self.count_against_limits(lineage.and_then(Lineage::known_request), spend);
        }
    }

    /// What a bill that is only a lower bound may come to beyond that.
    pub(super) fn reserve_budget(&mut self, lineage: &Lineage, picos: Picos) {
        self.budget.reserved += u128::from(picos);
        self.count_against_limits(lineage.known_request(), Spend { picos: picos.into(), ..Spend::default() });
    }

    #[inline(never)]
    fn count_against_limits(&mut self, request: Option<u64>, spend: Spend) {
        for limit in &mut self.budget.limits {
            limit.forecast.spend(request, limit.unit.of(&spend) as f64 / limit.amount.max(1) as f64);
        }
        let at_most = self.budget.at_most();
        let is_reached = |limit: &Limit| limit.unit.of(&at_most) >= limit.amount.into();
        if !self.budget.is_spent && self.budget.limits.iter().any(is_reached) {
            self.budget.is_spent = true;
            self.stop_load(self.budget_stop());
        }
    }

    /// Names the limit that is nearest.
    pub(super) fn budget_stop(&self) -> Stop {
        let nearest =
            self.budget.limits.iter().max_by(|a, b| a.forecast.projected().total_cmp(&b.forecast.projected()));
        let limit = match nearest {
            Some(Limit { forecast, .. }) if forecast.is_blind() && !self.budget.is_spent => {
                let message = "The budget can't be measured: no request has shown what it costs. Mend the errors, or raise `timeout`.";
                return Stop::new(StopCause::Budget, message);
            }
            Some(Limit { unit: Unit::Tokens, amount, .. }) => counted(*amount, "token"),
            limit => dollars(usd(limit.map_or(0, |limit| limit.amount.into()))),
        };
        let reached = if self.load.portion.shard.is_only() {
            format!("The budget of {limit}")
        } else {
            format!("This shard's share of the budget, {limit},")
        };
        Stop::new(StopCause::Budget, format!("{reached} was reached. Requests in flight were left to end."))
    }

    fn has_room(&self) -> bool {
        let has_room = |Limit { forecast, .. }: &Limit| {
            if forecast.is_blind() { self.load.in_flight == 0 } else { forecast.has_room(self.now) }
        };
        self.budget.limits.iter().all(has_room)
    }

    /// Whether a request may start now. If not, the load is paused or stopped.
    #[inline]
    pub(super) fn budget_admits(&mut self) -> bool {
        if !self.budget.is_set() || !self.load.is_paused() && self.has_room() {
            return true;
        }
        self.pause_load();
        if self.load.in_flight == 0 {
            self.stop_load(self.budget_stop());
        }
        false
    }

    /// A mock's task holds the budget only while it can spend, since one that hangs or asks may never end.
    #[inline(always)]
    pub(super) fn set_budget_hold(&mut self, index: u32, holds: bool) {
        if self.budget.is_set() && std::mem::replace(&mut self.tasks[index].holds_budget, holds) != holds {
            let lineage = self.tasks[index].lineage;
            if holds { self.hold_budget(&lineage) } else { self.release_budget(&lineage, false) }
        }
    }

    /// A task keeps its request's cost open, even if it was given up.
    pub(super) fn hold_budget(&mut self, lineage: &Lineage) {
        if let Some(request) = lineage.known_request() {
            self.budget.forecasts().for_each(|forecast| forecast.hold(request));
        }
    }

    /// Of a task or a request.
    pub(super) fn release_budget(&mut self, lineage: &Lineage, has_completed: bool) {
        let now = self.now;
        if let Some(request) = lineage.known_request() {
            self.budget.forecasts().for_each(|forecast| forecast.release(request, has_completed, now));
        }
    }

    /// A request has ended, so a paused load may go on, or have nothing left to wait for.
    #[inline(never)]
    pub(super) fn review_budget(&mut self, latency: Nanos) {
        let is_blind = self.budget.limits.iter().any(|limit| limit.forecast.is_blind());
        if is_blind && latency > SECOND {
            self.budget.blind_waits += 1;
        }
        let is_worth_it = self.budget.limits.iter().all(|limit| limit.forecast.projected() < 1.0 - WORTH_RESUMING);
        if is_blind && self.budget.blind_waits >= MOST_BLIND_WAITS {
            self.stop_load(self.budget_stop());
        } else if self.load.is_paused() && is_worth_it && self.has_room() {
            self.resume_load();
        } else if self.load.is_paused() && self.load.in_flight == 0 {
            self.stop_load(self.budget_stop());
        }
    }

    pub(super) fn note_pauses(&self) -> Option<String> {
        (self.load.delay > 0).then(|| {
            format!(
                "The budget held the load back for {} in all, to learn what requests cost. Rates leave that time out.",
                duration(self.load.delay)
            )
        })
    }
}
