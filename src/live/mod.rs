//! Drives the engine on real sockets: mocks are served over A2A, and calls go out over A2A.
//!
//! Each thread is a [`worker::Worker`] with its own runtime, timers and connections, and does all the parsing, encoding
//! and I/O of what reaches it. The engine stands behind one lock in [`shared::Shared`], so slots, queues and balancing
//! are exact at any number of threads.
//!
//! Those two files wire the folders together. Among the folders, imports run one way: `fleet`, `server`, `client`, `cluster`, `launch`.

mod client;
mod cluster;
mod fleet;
mod launch;
mod options;
mod paths;
mod precise_timer;
mod server;
mod shared;
mod stopwatch;
mod worker;

pub use client::{Inspection, Probe};
pub use cluster::{Split, TOKEN_VARIABLE};
pub use fleet::Fleet;
pub(crate) use fleet::{Checkpoint, Monitor};
pub use launch::{Launcher, model_variables};
pub use options::Options;
pub use stopwatch::Stopwatch;
