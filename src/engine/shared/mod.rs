//! What tasks share and wait for. Each is a plain data structure that knows nothing of the rest of the engine.

mod balance;
mod bucket;
mod cold_start;
mod dedupe;
mod provider;
mod slots;

pub use bucket::{Headroom, TokenBucket};
pub use cold_start::ColdStarts;
pub use dedupe::{Dedupe, Original};
pub use provider::{Provider, Reservation};
pub use slots::{Slots, WaiterIndex};
