//! Stops the load at a cost or a count of tokens.

use super::{Engine, Sink};
use crate::{
    metrics::{Spend, Stop, StopCause},
    text::{counted, dollars},
    units::usd,
};

impl<S: Sink> Engine<S> {
    /// Once the budget is reached, no retry, hedge or fallback starts.
    pub(super) fn is_over_budget(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::Budget)
    }

    #[inline]
    pub(super) fn spend_budget(&mut self, spend: Spend) {
        self.load.spend += spend;
        if self.stop.is_some() {
            return;
        }
        let (budget, Spend { picos, tokens_in, tokens_out, .. }) = (self.load.budget, self.load.spend);
        let spent = budget.picos.filter(|&limit| picos >= limit.into()).map(|limit| dollars(usd(limit.into())));
        if let Some(limit) = spent.or_else(|| {
            budget.tokens.filter(|&limit| tokens_in + tokens_out >= limit).map(|limit| counted(limit, "token"))
        }) {
            let reached = if self.load.portion.shard.is_only() {
                format!("The budget of {limit}")
            } else {
                format!("This shard's share of the budget, {limit},")
            };
            let message = format!("{reached} was reached. Requests in flight were left to end.");
            self.stop_load(Stop::new(StopCause::Budget, message));
        }
    }
}
