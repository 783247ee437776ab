//! What both drivers do around the engine: tell when a run is over or has failed, and build its result and notes.

mod early_stop;
mod end;
mod notes;
mod progress;
mod stop_message;
mod summary;
mod traces;

pub use early_stop::{failed_threshold, may_stop_early};
pub use end::{ClusterEnd, LocalEnd, NodeStatus, Spans, drain_deadline, is_cut_off};
pub use progress::{Progress, ProgressSample};
pub use summary::{Snapshot, finish, raw_totals};
pub use traces::TraceCollector;
