//! Scenarios and the simulator: no socket is opened here.

#[path = "../support/mod.rs"]
mod support;

mod docs;
mod files;
mod invariants;
mod load_shapes;
mod problems;
mod studies;
mod theory;
