//! Scenarios and the simulator: no socket is opened here.

#[path = "../support/mod.rs"]
mod support;

mod budgets;
mod context;
mod docs;
mod files;
mod invariants;
mod limits;
mod load_shapes;
mod odd_input;
mod problems;
mod sizing;
mod structure;
mod studies;
mod theory;
mod verdicts;
