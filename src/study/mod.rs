//! Questions that take many runs, or that turn measurements into a scenario.

mod capacity;
mod explain;
mod fit;
mod repeats;
mod sweep;

pub use capacity::{Bounds, Step, bounded_capacity, capacity, live_capacity};
pub use explain::{Explained, explain};
pub use fit::{Notes, Slots, fit};
pub use repeats::{RunOptions, estimate};
pub use sweep::{Axis, mark_cheapest, sweep, sweep_shard};
