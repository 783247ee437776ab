//! The served side: every mock and tap behind one port, in every binding.

mod accept;
mod cards;
mod delay;
mod guard;
mod idle;
mod operations;
mod outsider;
mod record;
mod render;
mod respond;
mod route;
mod site;
mod store;
mod tap;
mod turns;
mod webhooks;

pub use accept::{Arrivals, Front, serve_own, start};
pub use cards::dialects;
pub use record::Record;
pub use route::{AGENTS_PATH, HEALTH_PATH};
pub use site::Site;
pub use store::Store;
pub use tap::Taps;
pub use webhooks::Webhooks;
