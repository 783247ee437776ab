//! What a run measures: counters and histograms that add up, and the spans of traced requests.

mod attempts;
mod cohorts;
mod critical_path;
mod explanation;
mod latencies;
mod ledger;
mod metering;
mod observed;
mod outcome;
mod pace;
mod queues;
mod replicas;
mod stalls;
mod timeline;
mod tree;
pub(crate) mod trend;

pub use attempts::Attempts;
pub use cohorts::Cohorts;
pub use critical_path::Explainer;
pub use explanation::*;
pub use latencies::{Latencies, Percentiles, StoredLatencies};
pub use ledger::{ChannelCounters, Counters, Ledger, Spend, ToolCounters, Window};
pub use metering::*;
pub use observed::*;
pub use outcome::{Outcome, Outcomes};
pub use pace::Pace;
pub use queues::Queues;
pub use replicas::ReplicaUse;
pub use stalls::Stalls;
pub use timeline::{Interval, Timeline};
pub use tree::{Hop, Tree};
pub use trend::Batch;
