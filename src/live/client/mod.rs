//! The calling side: carries out the engine's orders over A2A, and reports what it hears.

mod calls;
mod card;
mod credentials;
mod endpoint;
mod exchange;
mod fetch;
mod inbox;
mod link;
mod oauth;
mod order;
mod probe;
mod real;
mod stream;
mod usage;
mod watch;

pub use calls::{Calls, start_chores};
pub use exchange::{Failure, Incoming, Line};
pub use fetch::Fetcher;
pub use inbox::{HOOK_PATH, Inbox};
pub use link::Link;
pub use order::{suffer_faults, wire_part};
pub use probe::{Inspection, Probe};
pub use real::{RealAgent, discover_all};
pub use usage::Meter;
pub use watch::Source;
