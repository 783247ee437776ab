//! What tasks share and wait for. Each is a plain data structure that knows nothing of the rest of the engine.

mod autoscaler;
mod balance;
mod bucket;
mod cold_start;
mod dedupe;
mod machines;
mod provider;
mod slots;
mod time_share;

pub use autoscaler::Autoscaler;
pub use bucket::{Headroom, TokenBucket};
pub use cold_start::ColdStarts;
pub use dedupe::{Dedupe, Original};
pub use machines::{JobId, MachineId, Machines, PoolId};
pub use provider::{Provider, Reservation};
pub use slots::{Slots, WaiterIndex};
