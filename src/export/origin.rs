//! What an export must know of the run that a trace came from.

use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use crate::{
    Fleet, Plan,
    live::TraceIds,
    metrics::{Mode, Outcome, Span},
    scenario::Price,
    units::{Nanos, nanos},
};

pub struct Origin {
    pub(super) mode: Mode,
    ids: TraceIds,
    /// The Unix time of the run's start.
    pub(super) start: Nanos,
    /// The real agents, whose spending is known only as far as they report it.
    real: FxHashMap<String, Option<Price>>,
}

impl Origin {
    pub fn of_fleet(fleet: &Fleet) -> Self {
        let real = fleet.plan().agents.iter().filter(|agent| agent.remote.is_some());
        let real = real.map(|agent| (agent.name.clone(), agent.price)).collect();
        Self { mode: Mode::Live, ids: fleet.trace_ids(), start: fleet.unix_start(), real }
    }

    /// Its load is dated to end now, since trace stores search the past. Its ids are new, so that two runs don't mix.
    pub fn of_simulation(plan: &Plan) -> Self {
        let now = nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        let length = plan.load.as_ref().and_then(|load| load.duration).unwrap_or(0);
        Self { mode: Mode::Sim, ids: TraceIds::random(), start: now.saturating_sub(length), real: FxHashMap::default() }
    }

    pub(super) fn trace_id(&self, request: u64) -> u128 {
        self.ids.of(request)
    }

    pub(super) fn is_real(&self, span: &Span) -> bool {
        self.real.contains_key(&span.agent)
    }

    /// A real task that was never seen to end may have used more than it reported.
    pub(super) fn knows_tokens(&self, span: &Span) -> bool {
        !self.is_real(span) || (span.tokens_in > 0 || span.tokens_out > 0) && span.outcome != Outcome::Unfinished
    }

    pub(super) fn knows_usd(&self, span: &Span) -> bool {
        let is_enough = |price: Price| {
            let is_priced = |tokens: u64, each| tokens == 0 || each > 0;
            // Input alone may be a total, which two different prices can't be applied to.
            let is_split = span.tokens_out > 0 || price.input == price.output;
            let covers = is_split && is_priced(span.tokens_in, price.input) && is_priced(span.tokens_out, price.output);
            !price.counts_tokens() || self.knows_tokens(span) && covers
        };
        self.real.get(&span.agent).is_none_or(|price| price.is_some_and(is_enough))
    }
}
