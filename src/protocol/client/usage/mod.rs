//! Finds the tokens that an agent reports over A2A, and counts each once.
//!
//! A2A has no field for usage. Frameworks put it in the metadata of a task, an event, a status message,
//! an artifact or a message: for each model call, for a whole turn, or as a running total.

mod calls;
mod meter;
mod report;

pub use meter::Meter;
