//! The caller's end: the messages that it sends, and what it makes of the events that come back.

mod answer;
mod message;
mod observed;
mod poll_pace;
mod usage;

pub use answer::brings_words;
pub use message::Outbound;
pub use observed::{EventSource, ObservedTask, WebhookEffect};
pub use poll_pace::PollPace;
pub use usage::Meter;
