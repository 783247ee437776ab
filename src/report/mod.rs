//! Results as people, and their other tools, read them.

pub mod bench;
pub mod compare;
pub mod csv;
mod delegation;
pub mod explain;
pub mod figures;
mod finding;
mod grid;
pub mod html;
pub mod junit;
pub mod markdown;
mod overview;
mod plot;
pub(crate) mod prometheus;
mod saved;
pub mod study;
mod table;
pub mod terminal;

pub use saved::Saved;
pub use table::table;
