//! What an export must know of the run that a trace came from.

use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashSet;

use crate::{
    Fleet, Plan,
    base::units::{Nanos, nanos},
    protocol::TraceIds,
    record::Span,
    result::Mode,
};

pub struct Origin {
    pub(super) mode: Mode,
    ids: TraceIds,
    /// The Unix time of the run's start.
    pub(super) start: Nanos,
    /// The names of the real agents.
    real: FxHashSet<String>,
}

impl Origin {
    pub fn of_fleet(fleet: &Fleet) -> Self {
        let real = fleet.plan().agents.iter().filter(|agent| agent.remote.is_some());
        let real = real.map(|agent| agent.name.clone()).collect();
        Self { mode: Mode::Live, ids: fleet.trace_ids(), start: fleet.unix_start(), real }
    }

    /// Its load is dated to end now, since trace stores search the past. Its ids are new, so that two runs don't mix.
    pub fn of_simulation(plan: &Plan) -> Self {
        let now = nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        let length = plan.load.as_ref().and_then(|load| load.duration).unwrap_or(0);
        Self { mode: Mode::Sim, ids: TraceIds::random(), start: now.saturating_sub(length), real: FxHashSet::default() }
    }

    pub(super) fn trace_id(&self, request: u64) -> u128 {
        self.ids.of(request)
    }

    pub(super) fn is_real(&self, span: &Span) -> bool {
        self.real.contains(&span.agent)
    }
}
