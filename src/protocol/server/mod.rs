//! A mock's end: each task is a [`TaskLog`], and each reply, stream and webhook is rendered from a place in it.

mod log;
mod render;
mod turn;

pub use log::{Entry, TaskIdentity, TaskLog};
pub use render::{Renderer, View};
pub use turn::{EventCursor, NextWebhook, StreamItem, Turn, check_history_length, validate, webhook};
