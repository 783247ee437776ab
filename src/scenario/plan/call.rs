//! How a call is made: its channel, its message, and what happens when it is slow, fails or asks.

use std::borrow::Cow;

use regex::Regex;

use super::{AgentId, Breaker, Dist, filler};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::Nanos,
    },
    record::Outcome,
};

/// Of English text, in most tokenizers.
pub const BYTES_PER_TOKEN: u64 = 4;

#[derive(Debug)]
pub struct Call {
    pub via: Via,
    pub poll_every: Nanos,
    pub content: Content,
    /// JSON objects, for each message and for the request around it.
    pub metadata: Option<serde_json::Value>,
    pub request_metadata: Option<serde_json::Value>,
    pub answers: Vec<Answer>,
    pub wire: WireChoice,
    pub timeout: Option<Nanos>,
    pub retries: u16,
    pub backoff: Nanos,
    pub retry_on: Vec<Outcome>,
    /// Retries allowed for each first try.
    pub retry_budget: Option<f64>,
    pub obey_retry_after: bool,
    pub breaker: Option<Breaker>,
    /// Tried once when every other try has failed.
    pub fallback: Option<AgentId>,
    /// For the whole call, and for every task below it.
    pub deadline: Option<Nanos>,
    /// The share of the caller's context that goes down with the call. The callee's last output comes back into it.
    pub forward: f64,
    /// The tokens that a success adds to the caller's context, if not the callee's last output.
    pub returns: Option<Dist>,
    pub hedge: Option<Nanos>,
    pub cancel: bool,
    pub on_interrupt: OnInterrupt,
    pub answer_time: Dist,
    pub max_turns: u16,
}

/// The channel by which a caller hears of its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Via {
    #[default]
    Blocking,
    Stream,
    Poll,
    Push,
}

impl Via {
    pub const NAMES: [(&str, Self); 4] =
        [("blocking", Self::Blocking), ("stream", Self::Stream), ("poll", Self::Poll), ("push", Self::Push)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInterrupt {
    Escalate,
    Answer,
    Abandon,
}

/// What a call insists on; the agent's card decides the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct WireChoice {
    pub binding: Option<Binding>,
    pub version: Option<Version>,
    pub http: Option<Http>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

/// Of the A2A protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    V1,
    V03,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Http {
    One,
    Two,
}

#[derive(Debug)]
pub enum Content {
    /// Taken in turn, by request number, so that a mix is exact.
    Texts(Vec<String>),
    /// This many bytes of text.
    Filler(Dist),
    /// Text of the length of the request's input tokens in the load's trace.
    Traced,
    Parts(Vec<Part>),
}

impl Content {
    /// The message's text. Parts give all of theirs, end to end, as a rule reads them on the wire.
    pub fn text(&self, request: u64, key: Key, traced_tokens: u64, salt: u64) -> Cow<'_, str> {
        let limit = limits::PAYLOAD_BYTES as u64;
        match self {
            Self::Texts(texts) => Cow::from(&texts[(request % texts.len() as u64) as usize]),
            Self::Filler(bytes) => filler(bytes.count(key.to(Purpose::Bytes), limit) as usize, key.at(salt)).into(),
            Self::Traced => filler((traced_tokens * BYTES_PER_TOKEN).clamp(1, limit) as usize, key.at(salt)).into(),
            Self::Parts(parts) => parts.iter().filter_map(Part::text).collect::<String>().into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Part {
    pub body: Body,
    pub filename: String,
    pub media_type: String,
}

#[derive(Clone, Debug)]
pub enum Body {
    Text(String),
    Data(serde_json::Value),
    Raw(bytes::Bytes),
    Url(String),
}

impl Part {
    fn text(&self) -> Option<&str> {
        if let Body::Text(text) = &self.body { Some(text) } else { None }
    }
}

/// A scripted reply to an interrupt.
#[derive(Debug)]
pub struct Answer {
    pub question: Option<Regex>,
    pub text: String,
}

impl Call {
    /// The first answer whose pattern fits; else the plain ones in turn, the last for good. `asked` counts from 0.
    pub fn answer_text(&self, question: &str, asked: usize) -> &str {
        let fits = |answer: &&Answer| answer.question.as_ref().is_some_and(|pattern| pattern.is_match(question));
        let plain = || self.answers.iter().filter(|answer| answer.question.is_none()).take(asked + 1).last();
        self.answers.iter().find(fits).or_else(plain).map_or("yes", |answer| &answer.text)
    }
}
