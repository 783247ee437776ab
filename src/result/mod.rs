//! The parts of a [`RunResult`](crate::RunResult). Their fields are the keys of the JSON result, which `docs/result.md` explains.

mod bench;
mod delays;
mod generator;
mod metered;
mod partial;
mod reliability;
mod schema;
mod sizing;
mod stability;
mod stretches;
mod study;
mod summarize;
mod threshold;
mod throughput;
mod totals;
mod what_if;
mod wire_notes;

// Only what is shown in the documentation is stable.
#[doc(hidden)]
pub use self::{
    bench::*,
    generator::{CpuUse, Generator},
    metered::ModelLabel,
    partial::*,
    schema::*,
    sizing::ReplicaLabel,
    stability::{UNSTABLE, callers_see_growth},
    study::*,
    summarize::{AgentLabel, Heading},
    threshold::{RowNames, Threshold, ThresholdError, lookup},
    totals::{Arrivals, RawTotals},
    what_if::WhatIf,
};
#[doc(inline)]
pub use self::{
    metered::{ModelRow, ProcessRow},
    schema::{
        AgentRow, Bill, ChannelRow, Cost, DepthRow, Mode, Multipliers, Requests, Stop, StopCause, TaskRow, ToolRow,
    },
    sizing::Compute,
    stretches::Worst,
    threshold::Verdict,
};
#[doc(inline)]
pub use crate::record::{Attempts, ModelCalls, ModelUsage, Outcome, Outcomes, Percentiles, PriceUsed, UsageSource};
