//! Results as people read them.

pub mod figures;
mod table;
pub mod terminal;

pub use table::table;
