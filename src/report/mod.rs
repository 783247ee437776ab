//! Results as people read them.

pub mod explain;
pub mod figures;
pub mod study;
mod table;
pub mod terminal;

pub use table::table;
