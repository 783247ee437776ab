//! The calling side: carries out the engine's commands over A2A, and reports what comes back.

mod affinities;
mod call;
mod card;
mod cookies;
mod credentials;
mod discovery;
mod endpoint;
mod handle;
mod inbox;
mod oauth;
mod poll;
mod probe;
mod real;
mod stream;
mod transport;
mod worker_client;

pub use call::inject_faults;
pub use discovery::discover_all;
pub use endpoint::Endpoint;
pub use handle::TaskHandle;
pub use inbox::WebhookInbox;
pub use probe::{Inspection, Probe};
pub use real::RealAgent;
pub use transport::{Failure, Transport};
pub use worker_client::{ORPHAN_READ_TIMEOUT, WorkerClient, start_housekeeping};
