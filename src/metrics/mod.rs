//! What is measured: the [`Ledger`] that a run fills, and the [`RunResult`] that it becomes.

mod bench;
mod books;
mod digits;
mod explanation;
mod latencies;
mod ledger;
mod observed;
mod outcome;
mod piece;
pub(crate) mod prometheus;
mod queues;
mod reliability;
mod result;
mod study;
mod summarize;
mod threshold;
mod timeline;
mod what_if;

pub use bench::*;
pub use books::{Arrivals, Books};
pub use explanation::*;
pub use latencies::{Latencies, Percentiles, StoredLatencies};
pub use ledger::{ChannelTally, Ledger, Spend, Tally, ToolTally, Window};
pub use observed::*;
pub use outcome::{Outcome, Outcomes};
pub use piece::*;
pub use queues::{Queues, UNSTABLE};
pub use reliability::GENERATOR_LIMITS;
pub use result::*;
pub use study::*;
pub use summarize::{AgentLabel, Heading};
pub use threshold::{Threshold, ThresholdError, Verdict, lookup};
pub use timeline::{Interval, Timeline};
pub use what_if::WhatIf;
