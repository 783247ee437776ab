//! From a TOML file to a checked [`Plan`].
//!
//! [`Source`] is the file as a tree whose every value remembers its line, and takes `--set`.
//! [`Source::compile`] reads all of it, so that one pass reports every problem.

mod analysis;
mod bundle;
mod plan;
mod read;
mod tree;

pub use analysis::{AgentLoad, Analysis, Edge};
pub use bundle::Bundle;
pub use plan::*;
pub use tree::Source;
