//! Drives the engine on real sockets: mocks are served over A2A, and calls go out over A2A.
//!
//! Each thread is a [`worker::Worker`] with its own runtime, timers and connections, and does all the
//! parsing, encoding and I/O of what reaches it. The engine stands behind one lock, held for well under
//! a microsecond at a time, so slots, queues and balancing are exact at any number of threads.

mod alarm;
mod client;
mod fleet;
mod hub;
mod options;
mod parts;
mod server;
mod split;
mod stamp;
mod stopwatch;
mod terms;
mod worker;

pub use client::{Inspection, Meter, Probe};
pub use fleet::Fleet;
pub(crate) use fleet::{Onlooker, Snapshot};
pub use options::Options;
pub use parts::TOKEN_VARIABLE;
pub use split::Split;
pub use stamp::{Stamp, TraceIds};
pub use stopwatch::Stopwatch;
