//! From a TOML file to a checked [`Plan`].
//!
//! [`Source`] is the file as a tree whose every value remembers its line, and takes `--set`.
//! [`Source::compile`] reads all of it, so that one pass reports every problem.

mod analysis;
mod bundle;
mod files;
mod plan;
mod problem;
mod read;
mod tree;

pub use analysis::{AgentLoad, Analysis, Edge};
pub use bundle::Bundle;
pub use files::{read_bytes, read_text};
pub use plan::*;
pub use problem::{Flaw, Problem, Problems};
pub use read::units::{parse_rate, parse_share, parse_size, parse_time, split_unit};
pub use tree::Source;
