//! Holds the load to a cost or a count of tokens.
//!
//! A request starts only if the spending, plus the forecast for open requests, is under the budget. Otherwise the load
//! pauses until requests have ended and shown their cost, and then it goes on or stops for good.

mod forecast;

use self::forecast::{Forecast, TOLERANCE};
use crate::{
    base::{
        units::{Nanos, Picos, SECOND},
        usage::Shortfall,
    },
    record::Spend,
    scenario::{AgentId, Analysis, Budget, Plan},
};

/// A paused load resumes only if more than this share of the budget is forecast to remain.
const WORTH_RESUMING: f64 = 0.06;
/// Slow requests that may end with nothing learned before the budget is taken to be unmeasurable.
const MOST_BLIND_WAITS: u32 = 12;

/// Why a budget stopped the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetStop {
    Reached(Unit, u64),
    /// No request has shown what it costs.
    NoSample,
    /// A budget in dollars has met tokens with no price.
    NoPrice,
    /// The agent reports no usage.
    NoUsage(AgentId),
    /// The agent's usage may be short by any amount.
    PartialUsage(AgentId, Shortfall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Picos,
    Tokens,
}

impl Unit {
    pub(super) fn of(self, spend: &Spend) -> u128 {
        match self {
            Self::Picos => spend.picos,
            Self::Tokens => spend.tokens().into(),
        }
    }
}

#[derive(Default)]
pub(super) struct BudgetTracker {
    /// Empty if there is no budget.
    limits: Vec<Limit>,
    /// All that this process has spent, warm-up included.
    spent: Spend,
    /// The most that usage with no price may add to `spent`.
    reserved: u128,
    is_spent: bool,
    /// Every agent is a mock, so ending the run also ends the spending.
    can_cut_off: bool,
    blind_waits: u32,
}

struct Limit {
    unit: Unit,
    amount: u64,
    forecast: Forecast,
}

impl BudgetTracker {
    /// `budget` is this shard's share.
    pub fn new(plan: &Plan, budget: Budget, uses_stand_ins: bool) -> Self {
        if budget.picos.or(budget.tokens).is_none() {
            return Self::default();
        }
        // A real agent's tokens can only be learned, and so can whatever it calls.
        let is_known = uses_stand_ins || plan.agents.iter().all(|agent| agent.remote.is_none());
        let bill = is_known.then(|| Analysis::new(plan).bill);
        let mut limits = Vec::new();
        for (unit, amount, expected) in [
            (Unit::Picos, budget.picos, bill.map(|bill| bill.picos)),
            (Unit::Tokens, budget.tokens, bill.map(|bill| bill.tokens)),
        ] {
            if let Some(amount) = amount {
                let forecast = Forecast::new(expected.map(|cost| cost / amount.max(1) as f64), plan.has_varied_load());
                limits.push(Limit { unit, amount, forecast });
            }
        }
        Self { limits, can_cut_off: is_known, ..Self::default() }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        !self.limits.is_empty()
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    pub fn spent(&self) -> Spend {
        self.spent
    }

    pub fn spent_at_most(&self) -> Spend {
        Spend { picos: self.spent.picos + self.reserved, ..self.spent }
    }

    /// Requests whose cost isn't final, since they or their tasks are open.
    pub fn open_requests(&self) -> usize {
        self.limits.first().map_or(0, |limit| limit.forecast.open_requests())
    }

    #[inline]
    pub fn open(&mut self, plan: &Plan, request: u64, now: Nanos) {
        for limit in &mut self.limits {
            limit.forecast.open(request, plan.message_size(request), now);
        }
    }

    /// A task keeps its request's cost open, even if its caller has given it up.
    pub fn hold(&mut self, request: u64) {
        for limit in &mut self.limits {
            limit.forecast.hold(request);
        }
    }

    /// Undoes [`Self::open`] or [`Self::hold`].
    pub fn release(&mut self, request: u64, has_completed: bool, now: Nanos) {
        for limit in &mut self.limits {
            limit.forecast.release(request, has_completed, now);
        }
    }

    /// Returns the reason to stop, if this is what uses the budget up.
    #[inline]
    pub fn spend(&mut self, request: Option<u64>, spend: Spend) -> Option<BudgetStop> {
        self.spent += spend;
        if self.is_set() { self.count_against_limits(request, spend) } else { None }
    }

    /// Counts the most that unpriced usage may cost against the limits. Returns a reason to stop as `spend` does.
    pub fn reserve(&mut self, request: Option<u64>, picos: Picos) -> Option<BudgetStop> {
        self.reserved += u128::from(picos);
        self.count_against_limits(request, Spend { picos: picos.into(), ..Spend::default() })
    }

    #[inline(never)]
    fn count_against_limits(&mut self, request: Option<u64>, spend: Spend) -> Option<BudgetStop> {
        for limit in &mut self.limits {
            limit.forecast.spend(request, limit.unit.of(&spend) as f64 / limit.amount.max(1) as f64);
        }
        let at_most = self.spent_at_most();
        if self.is_spent || self.limits.iter().all(|limit| limit.unit.of(&at_most) < limit.amount.into()) {
            return None;
        }
        self.is_spent = true;
        Some(self.stop_reason())
    }

    /// Whether to end the run where it stands. Timeouts can multiply work that was admitted at its usual cost.
    pub fn is_overspent(&self) -> bool {
        let is_past = |limit: &Limit| limit.unit.of(&self.spent) as f64 >= TOLERANCE * limit.amount as f64;
        self.is_spent && self.can_cut_off && self.open_requests() > 1 && self.limits.iter().any(is_past)
    }

    /// Names the limit that is nearest.
    pub fn stop_reason(&self) -> BudgetStop {
        let nearest = self.limits.iter().max_by(|a, b| a.forecast.projected().total_cmp(&b.forecast.projected()));
        match nearest {
            Some(limit) if self.is_spent || !limit.forecast.is_blind() => BudgetStop::Reached(limit.unit, limit.amount),
            _ => BudgetStop::NoSample,
        }
    }

    /// Whether one more request may start. Until a request's cost is known they go one at a time, and one that has timed
    /// out counts for as long as its task runs.
    pub fn has_room(&self, now: Nanos) -> bool {
        let has_room = |Limit { forecast, .. }: &Limit| {
            if forecast.is_blind() { forecast.open_requests() == 0 } else { forecast.has_room(now) }
        };
        self.limits.iter().all(has_room)
    }

    pub fn is_worth_resuming(&self) -> bool {
        self.limits.iter().all(|limit| limit.forecast.projected() < 1.0 - WORTH_RESUMING)
    }

    /// Notes a request's end, and returns whether too many slow ones have taught nothing of their cost.
    pub fn is_unmeasurable_after(&mut self, latency: Nanos) -> bool {
        let is_blind = self.limits.iter().any(|limit| limit.forecast.is_blind());
        if is_blind && latency > SECOND {
            self.blind_waits += 1;
        }
        is_blind && self.blind_waits >= MOST_BLIND_WAITS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{base::random::Key, engine::testing::plan};

    #[test]
    fn an_unknown_cost_is_learned_from_one_request_even_if_it_times_out() {
        let plan = plan("load = { target = 'a', users = 1, requests = 9 }\nagents.a.url = 'http://localhost'");
        let mut budget = BudgetTracker::new(&plan, Budget { tokens: Some(2000), picos: None }, false);
        let thousand = Spend { tokens_out: 1000, ..Spend::default() };
        budget.open(&plan, 0, 0);
        budget.hold(0);
        budget.release(0, false, SECOND / 10);
        assert!(!budget.has_room(SECOND / 10), "its task still runs");
        assert_eq!(budget.spend(Some(0), thousand), None);
        budget.release(0, false, 3 * SECOND);
        assert!(budget.has_room(3 * SECOND));
        budget.open(&plan, 1, 3 * SECOND);
        assert!(!budget.has_room(3 * SECOND), "the second is forecast to use up the rest");
        assert_eq!(budget.spend(Some(1), thousand), Some(BudgetStop::Reached(Unit::Tokens, 2000)));
    }

    /// What 50 requests a second spend, when a prompt that says `dear` takes 100 times the tokens.
    fn spent_on(prompts: &[&str], limit: u64, dear_time: Nanos) -> u64 {
        const TICK: Nanos = SECOND / 50;
        let load = format!("target = 'a', rate = 50, duration = '1h', budget = '{limit} tokens', text = {prompts:?}");
        let plan = plan(&format!("load = {{ {load} }}\nagents.a.url = 'http://localhost'"));
        let load = plan.load.as_ref().unwrap();
        let mut budget = BudgetTracker::new(&plan, load.budget, false);
        let (mut open, mut started) = (Vec::<(u64, Nanos, u64)>::new(), 0);
        for now in (0..).map(|tick| tick * TICK) {
            for (request, _, tokens_out) in open.extract_if(.., |(_, end, _)| *end <= now) {
                budget.spend(Some(request), Spend { tokens_out, ..Spend::default() });
                budget.release(request, true, now);
            }
            if !budget.is_spent() && budget.has_room(now) {
                let is_dear = plan.message_text(load.call, started, Key(0), 0) == "dear";
                open.push(if is_dear { (started, now + dear_time, 1000) } else { (started, now + SECOND, 10) });
                budget.open(&plan, started, now);
                started += 1;
            } else if open.is_empty() {
                break;
            }
        }
        budget.spent().tokens_out
    }

    #[test]
    fn dear_prompts_that_follow_cheap_ones_do_not_pass_the_budget() {
        for (cheap, dear) in [(1, 1), (3, 1), (20, 20), (100, 400), (500, 500), (900, 100), (1, 999)] {
            let prompts = [vec!["easy"; cheap], vec!["dear"; dear]].concat();
            for limit in [2_000, 20_000, 200_000] {
                for dear_time in [SECOND, 10 * SECOND, 60 * SECOND] {
                    let spent = spent_on(&prompts, limit, dear_time);
                    let allowed = (limit / 10).max(1000);
                    assert!(spent.abs_diff(limit) <= allowed, "{cheap} then {dear}, {dear_time}: {spent} of {limit}");
                }
            }
        }
    }
}
