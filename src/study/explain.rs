//! Where a scenario's time and money go, and what a faster agent would change.

use std::ops::ControlFlow;

use serde::Serialize;

use super::repeats::{RunOptions, RunSummary, estimate};
use crate::{Problems, RunResult, Source, record::Tracing, result::WhatIf, sim::Simulation};

/// Each costs a run for every seed.
const MOST_AGENTS: usize = 16;

#[derive(Serialize)]
pub struct Explained {
    /// With its `explanation`, from every request.
    #[serde(flatten)]
    pub result: RunResult,
    /// The greatest gain in p99 first.
    pub what_if: Vec<WhatIf>,
}

pub fn explain(source: &Source, options: RunOptions<'_>) -> Result<Explained, Problems> {
    let plan = source.compile_with_load()?;
    let mut simulation = Simulation::new(&plan).traced(Tracing { share: 1.0, ..Tracing::default() });
    let result =
        simulation.run(|_| if options.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });

    let on_path =
        result.explanation.iter().flat_map(|found| found.slowest.agents.keys().chain(found.typical.agents.keys()));
    let busy = result.agents.iter().filter(|(_, agent)| agent.row.tasks > 0).map(|(name, _)| name);
    let agents: indexmap::IndexSet<_> =
        on_path.chain(busy).filter_map(|name| result.agents.get_index_of(name)).collect();
    let agents: Vec<_> = agents.into_iter().take(MOST_AGENTS).collect();
    // The first plan is the scenario as it is.
    let halved = |index: usize| {
        let mut plan = source.compile()?;
        if let Some(index) = index.checked_sub(1) {
            plan.agents[agents[index]].time_scale = 0.5;
        }
        Ok(plan)
    };
    let runs = options.run(1 + agents.len(), &[], halved)?;
    let what_if = |(&agent, faster): (&usize, &Vec<RunSummary>)| {
        // Seed by seed, so that the luck which both runs share drops out.
        let [p99_change, cost_change] = ["latency_ms.p99", "cost.usd_per_completed"].map(|key| {
            let change = |(before, after): (&RunSummary, &RunSummary)| {
                Some(after.figures[key]? / before.figures[key].filter(|&figure| figure > 0.0)? - 1.0)
            };
            runs[0].iter().zip(faster).map(change).collect::<Option<Vec<_>>>().map(|changes| estimate(&changes))
        });
        WhatIf { agent: plan.agents[agent].name.clone(), p99_change, cost_change }
    };
    let mut what_if: Vec<_> = agents.iter().zip(runs.iter().skip(1)).map(what_if).collect();
    let gain = |one: &WhatIf| one.p99_change.map_or(0.0, |change| change.mean);
    what_if.sort_by(|a, b| gain(a).total_cmp(&gain(b)));
    Ok(Explained { result, what_if })
}
