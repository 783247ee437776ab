//! What a driver and the engine say to each other of a real agent's call to a model or a tool.

use crate::{
    base::{
        random::Key,
        units::{Nanos, Picos},
        usage::Usage,
    },
    engine::ServiceCallId,
    record::{ModelUsage, PriceUsed, Spend},
    scenario::{ModelId, ToolId},
};

#[derive(Clone, Copy)]
pub struct ModelRequest {
    pub model: ModelId,
    /// An estimate, from the prompt's size.
    pub tokens_in: u64,
    /// The size of an answer that is fixed.
    pub tokens_out: Option<u64>,
    pub most_tokens_out: Option<u64>,
}

/// A call that may go ahead. The counts and times are those that a mock is to keep.
#[derive(Clone, Copy)]
pub struct Admitted {
    pub id: ServiceCallId,
    pub key: Key,
    pub tokens_in: u64,
    pub tokens_out: u64,
    /// The answer was cut at `most_tokens_out`.
    pub is_capped: bool,
    /// For a tap, both are when a freeze lets it go on.
    pub first_token_at: Nanos,
    pub end_at: Nanos,
}

#[derive(Clone, Copy)]
pub enum Refusal {
    /// With its HTTP status, if the scenario gives one.
    Fault(Option<u16>),
    /// With how long to wait.
    RateLimit(Nanos),
    Budget,
    /// Open calls might use up the budget. It isn't counted, and is to be made again in a moment.
    NotYet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallEnd {
    Answered,
    RateLimited,
    Errored,
    Cut,
}

/// What a model call cost.
#[derive(Clone, Copy, Default)]
pub struct ModelBill<'a> {
    pub usage: Usage,
    /// The name that it was answered under, and the price that was used.
    pub name: &'a str,
    pub price: Option<PriceUsed>,
    pub picos: Picos,
    pub lacks_price: bool,
    /// There was more usage than was seen.
    pub is_short: bool,
    /// What a budget counts for it, which allows for what is missing.
    pub picos_at_most: Picos,
    pub tokens_at_most: u64,
}

impl ModelBill<'_> {
    pub(super) fn spend(&self) -> Spend {
        Spend {
            picos: self.picos.into(),
            tokens_in: self.usage.input,
            tokens_out: self.usage.output,
            unpriced: u64::from(self.lacks_price | self.is_short),
            uncounted: self.is_short.into(),
        }
    }

    pub(super) fn for_budget(&self) -> Spend {
        Spend { picos: self.picos_at_most.into(), tokens_in: self.tokens_at_most, ..Spend::default() }
    }

    pub(super) fn one_call(&self) -> ModelUsage {
        let Usage { input, cached, output, .. } = self.usage;
        ModelUsage { calls: 1, tokens_in: input, tokens_cached: cached, tokens_out: output }
    }
}

pub struct ModelCallEnd<'a> {
    pub id: ServiceCallId,
    pub model: ModelId,
    pub end: CallEnd,
    pub first_token_at: Option<Nanos>,
    pub bill: ModelBill<'a>,
}

#[derive(Clone, Copy)]
pub struct ToolStart {
    pub id: ServiceCallId,
    /// When a mock answers, or a tap goes on.
    pub end_at: Nanos,
    /// A fault strikes it, with this HTTP status if the scenario gives one.
    pub fault: Option<Option<u16>>,
}

pub struct ToolCallEnd<'a> {
    pub id: ServiceCallId,
    pub tool: ToolId,
    /// The one that was called, which for a tap is not the table's.
    pub name: &'a str,
    pub end: CallEnd,
    /// It reached the tool, and so is paid for.
    pub was_made: bool,
}
