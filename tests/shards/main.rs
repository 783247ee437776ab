//! A run in several processes, against the same run in one. Draws are keyed, so `sim` gives the exact counts.

#[path = "../support/mod.rs"]
mod support;

mod fleet;
mod kube;
mod loads;
mod merging;
mod processes;
mod stored;
mod sweeps;
