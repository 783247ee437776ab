//! What tasks and tokens cost.

use crate::base::{
    units::Picos,
    usage::{Shortfall, Usage},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub task: Picos,
    /// For one token, as are the rest.
    pub input: Picos,
    pub output: Picos,
    pub cached: Option<Picos>,
    pub cache_write: Option<Picos>,
}

impl Price {
    #[inline]
    pub fn of_tokens(&self, input: u64, output: u64) -> Picos {
        input.saturating_mul(self.input).saturating_add(output.saturating_mul(self.output))
    }

    pub fn counts_tokens(&self) -> bool {
        self.input > 0 || self.output > 0 || self.cached.or(self.cache_write).is_some_and(|price| price > 0)
    }

    /// The cost, which is exact unless there are [gaps](Self::gaps). Reading a cache is free with some providers, and
    /// writing to one is cheaper than plain input with none.
    pub fn at_least(&self, usage: &Usage) -> Picos {
        self.of_usage(usage, 0, self.input)
    }

    /// The same with each gap filled at the dearest: the provider who charges most for a write takes twice the input.
    pub fn at_most(&self, usage: &Usage) -> Picos {
        let unsplit = if usage.is_total { self.output.saturating_sub(self.input) } else { 0 };
        self.of_usage(usage, self.input, self.input.saturating_mul(2))
            .saturating_add(usage.input.saturating_mul(unsplit))
    }

    fn of_usage(&self, usage: &Usage, cached: Picos, cache_write: Picos) -> Picos {
        self.of_tokens(usage.uncached(), usage.output)
            .saturating_add(usage.cached.saturating_mul(self.cached.unwrap_or(cached)))
            .saturating_add(usage.cache_write.saturating_mul(self.cache_write.unwrap_or(cache_write)))
    }

    /// What keeps this usage from being priced exactly.
    pub fn gaps(&self, usage: &Usage) -> impl Iterator<Item = Shortfall> + use<> {
        let by_tokens = self.counts_tokens();
        let gaps = [
            (usage.is_total && self.input != self.output, Shortfall::TotalOnly),
            (usage.uncached() > 0 && self.input == 0, Shortfall::NoInputPrice),
            (usage.output > 0 && self.output == 0, Shortfall::NoOutputPrice),
            (usage.cached > 0 && self.cached.is_none(), Shortfall::NoCachedPrice),
            (usage.cache_write > 0 && self.cache_write.is_none(), Shortfall::NoCacheWritePrice),
        ];
        gaps.into_iter().filter(move |(is_gap, _)| *is_gap && by_tokens).map(|(_, gap)| gap)
    }
}
