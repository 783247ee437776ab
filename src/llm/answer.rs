//! A mock model's answer, whole or as a stream.

use std::borrow::Cow;

use serde_json::Value;

use super::Format;
use crate::{
    base::{random::Key, usage::Usage},
    scenario::filler_word,
};

/// Usage may say more, but no more is written.
const MOST_WORDS: u64 = 1_000_000;

pub enum Content {
    /// One word for each token, drawn from this key.
    Words(Key),
    Text(String),
    ToolCall {
        name: String,
        arguments: Value,
    },
}

pub struct Answer {
    pub format: Format,
    pub model: String,
    /// It goes into the ids of the answer and of its tool call, and is safe in JSON as it is.
    pub id: String,
    /// Unix time.
    pub created: u64,
    pub content: Content,
    pub usage: Usage,
    /// Rounds of tool calls before this one.
    pub rounds: u32,
    pub is_capped: bool,
    pub wants_usage: bool,
}

impl Answer {
    fn words(&self) -> u64 {
        self.usage.output.min(MOST_WORDS)
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match &self.content {
            Content::Words(key) => {
                let mut text = String::with_capacity(4 * self.words() as usize);
                text.extend((0..self.words()).map(|place| filler_word(*key, place)));
                text.into()
            }
            Content::Text(text) => text.into(),
            Content::ToolCall { .. } => "".into(),
        }
    }

    pub(super) fn tool_call(&self) -> Option<(&str, &Value)> {
        if let Content::ToolCall { name, arguments } = &self.content { Some((name, arguments)) } else { None }
    }

    /// Text that must be whole, as JSON must, is never cut short.
    pub(super) fn was_cut_short(&self) -> bool {
        self.is_capped && matches!(self.content, Content::Words(_))
    }

    pub fn whole(&self) -> Vec<u8> {
        (self.format.codec().whole)(self)
    }
}

/// What stands around each piece of streamed text.
pub struct Delta {
    pub before: String,
    pub after: &'static str,
    /// If events are numbered: the number of the first piece, which follows `after`, and what follows that.
    pub numbered: Option<(u64, &'static str)>,
}

/// Writes an answer's events, a few pieces of text at a time.
pub struct AnswerStream {
    pub answer: Answer,
    delta: Delta,
    pieces: u64,
    written: u64,
    /// How far into a literal text those reach.
    offset: usize,
}

impl AnswerStream {
    /// Writes the events that come before any text.
    pub fn open(answer: Answer, out: &mut Vec<u8>) -> Self {
        let pieces = match &answer.content {
            Content::Words(_) => answer.words(),
            Content::Text(text) => text.split_inclusive(' ').count() as u64,
            Content::ToolCall { .. } => 0,
        };
        Self { delta: (answer.format.codec().open)(&answer, out), answer, pieces, written: 0, offset: 0 }
    }

    /// How many pieces have been written, and how many there are.
    pub fn progress(&self) -> (u64, u64) {
        (self.written, self.pieces)
    }

    pub fn write_piece(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.delta.before.as_bytes());
        match &self.answer.content {
            Content::Words(key) => {
                out.push(b'"');
                out.extend_from_slice(filler_word(*key, self.written).as_bytes());
                out.push(b'"');
            }
            Content::Text(text) => {
                let piece = text[self.offset..].split_inclusive(' ').next().unwrap_or_default();
                self.offset += piece.len();
                out.extend_from_slice(Value::from(piece).to_string().as_bytes());
            }
            Content::ToolCall { .. } => unreachable!("a tool call has no pieces"),
        }
        out.extend_from_slice(self.delta.after.as_bytes());
        if let Some((first, end)) = self.delta.numbered {
            out.extend_from_slice(itoa::Buffer::new().format(first + self.written).as_bytes());
            out.extend_from_slice(end.as_bytes());
        }
        self.written += 1;
    }

    /// Writes the events that come after all text.
    pub fn close(&self, out: &mut Vec<u8>) {
        (self.answer.format.codec().close)(
            &self.answer,
            self.delta.numbered.map_or(0, |(first, _)| first + self.written),
            out,
        );
    }
}
