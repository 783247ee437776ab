//! The served side: every mock and tap behind one port, in every binding.

mod accept;
mod cards;
mod delay;
mod external;
mod guard;
mod idle;
mod metrics;
mod operations;
mod respond;
mod route;
mod served_task;
mod services;
mod settings;
mod store;
mod tap;
mod turns;
mod webhooks;

pub use accept::{Accepted, Acceptor, serve_own, start};
pub use served_task::ServedTask;
pub use services::{Services, WorkerServices};
pub use settings::ServerSettings;
pub use store::TaskStore;
pub use tap::Taps;
pub use webhooks::Webhooks;
