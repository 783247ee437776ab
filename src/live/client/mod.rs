//! The calling side: carries out the engine's orders over A2A, and reports what it hears.

mod answer;
mod calls;
mod card;
mod cookies;
mod credentials;
mod endpoint;
mod exchange;
mod inbox;
mod link;
mod oauth;
mod order;
mod poll;
mod poll_pace;
mod probe;
mod real;
mod stream;
mod usage;
mod watch;

pub use calls::{Calls, ORPHAN_LIFE, start_chores};
pub use endpoint::Endpoint;
pub use exchange::{Failure, Line};
pub use inbox::{HOOK_PATH, Inbox};
pub use link::Link;
pub use order::{suffer_faults, wire_part};
pub use probe::{Inspection, Probe};
pub use real::{RealAgent, discover_all};
pub use usage::Meter;
pub use watch::Source;
