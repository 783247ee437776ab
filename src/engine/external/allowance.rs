//! A budget on model calls themselves, for when no load's pace can keep to it.

use crate::{
    engine::{BudgetStop, Unit},
    record::Spend,
    scenario::Budget,
};

#[derive(Clone, Default)]
pub struct Allowance {
    spent: Spend,
    /// The most that one call has cost, in each unit.
    dearest: Option<Spend>,
    open: u64,
}

impl Allowance {
    fn limits(budget: Budget) -> impl Iterator<Item = (Unit, u64)> {
        [(Unit::Picos, budget.picos), (Unit::Tokens, budget.tokens)]
            .into_iter()
            .filter_map(|(unit, most)| Some((unit, most?)))
    }

    pub fn reached(&self, budget: Budget) -> Option<BudgetStop> {
        let mut reached = Self::limits(budget).filter(|(unit, most)| unit.of(&self.spent) >= u128::from(*most));
        reached.next().map(|(unit, most)| BudgetStop::Reached(unit, most))
    }

    /// Whether the open calls might use up the rest. The first call goes alone, since its cost is unknown.
    pub fn may_be_taken(&self, budget: Budget) -> bool {
        let may_reach = |(unit, most): (Unit, u64)| {
            self.dearest
                .is_none_or(|dearest| unit.of(&self.spent) + u128::from(self.open) * unit.of(&dearest) >= most.into())
        };
        self.open > 0 && Self::limits(budget).any(may_reach)
    }

    pub fn begin_call(&mut self) {
        self.open += 1;
    }

    pub fn end_call(&mut self, spend: Spend) {
        self.open -= 1;
        self.spent += spend;
        if spend.tokens() > 0 {
            let before = self.dearest.unwrap_or_default();
            let (picos, tokens_in) = (before.picos.max(spend.picos), before.tokens().max(spend.tokens()));
            self.dearest = Some(Spend { picos, tokens_in, ..Spend::default() });
        }
    }
}
