//! A model call, whichever format it came in. Most of it stays unparsed.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::Error;
use crate::{base::limits, scenario::BYTES_PER_TOKEN};

#[derive(Default)]
pub struct Prompt<'a> {
    pub model: Cow<'a, str>,
    pub streams: bool,
    /// Chat's streams carry usage only if that is asked for.
    pub wants_usage: bool,
    /// All that the model reads, as JSON, in the order in which a provider caches it.
    pub pieces: Vec<&'a str>,
    /// Tokens of a history that the provider keeps, and that was not sent again.
    pub stored_tokens: u64,
    pub system: Option<&'a RawValue>,
    pub last_user_message: Option<&'a RawValue>,
    /// Rounds of tool calls since that message.
    pub rounds: u32,
    pub tools: Vec<ToolOffer<'a>>,
    pub choice: ToolChoice<'a>,
    /// The answer must be JSON, by this schema if there is one.
    pub json: Option<Option<&'a RawValue>>,
    pub most_tokens: Option<u64>,
}

pub struct ToolOffer<'a> {
    pub name: Cow<'a, str>,
    pub schema: Option<&'a RawValue>,
}

#[derive(Default, PartialEq, Eq)]
pub enum ToolChoice<'a> {
    #[default]
    Auto,
    None,
    Required,
    Named(Cow<'a, str>),
}

/// A block of a message's content, in any format.
#[derive(Deserialize)]
pub struct Block<'a> {
    #[serde(borrow, default, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow, rename = "functionCall", alias = "function_call")]
    pub function_call: Option<&'a RawValue>,
    #[serde(borrow, rename = "functionResponse", alias = "function_response")]
    pub function_response: Option<&'a RawValue>,
}

/// None if the content is plain text.
pub fn blocks(content: &RawValue) -> Vec<Block<'_>> {
    if content.get().starts_with('[') { serde_json::from_str(content.get()).unwrap_or_default() } else { Vec::new() }
}

/// The words in a message's content.
pub fn text_of(content: &RawValue) -> String {
    let texts = blocks(content).into_iter().filter_map(|block| block.text).chain([content]);
    texts.filter_map(|text| serde_json::from_str::<String>(text.get()).ok()).collect::<Vec<_>>().join("\n")
}

pub fn tokens_in(text: &str) -> u64 {
    /// An image costs about a thousand tokens, however many bytes it has.
    const LONGEST_WORD: usize = 4000;
    let holds_file =
        text.len() > LONGEST_WORD && ["base64", "inlineData", "inline_data"].iter().any(|word| text.contains(word));
    let bytes =
        if holds_file { text.split(' ').map(|word| (word.len() + 1).min(LONGEST_WORD)).sum() } else { text.len() };
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

impl<'a> Prompt<'a> {
    pub(super) fn read(&mut self, piece: Option<&'a RawValue>) {
        self.pieces.extend(piece.map(RawValue::get));
    }

    pub(super) fn read_user_message(&mut self, content: Option<&'a RawValue>) {
        (self.last_user_message, self.rounds) = (content, 0);
    }

    /// An estimate, from its size.
    pub fn tokens(&self) -> u64 {
        (self.stored_tokens + self.pieces.iter().map(|piece| tokens_in(piece)).sum::<u64>()).clamp(1, limits::TOKENS)
    }
}

/// Refuses JSON that is nested more deeply than any real request is.
pub fn check_depth(body: &[u8]) -> Result<(), Error> {
    if memchr::memchr2_iter(b'{', b'[', body).nth(limits::JSON_DEPTH).is_none() {
        return Ok(());
    }
    let (mut depth, mut at) = (0_usize, 0);
    while let Some(&byte) = body.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' if depth == limits::JSON_DEPTH => {
                return Err(Error::invalid(format_args!("The request is nested more than {depth} levels deep.")));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                while let Some(next) = body.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                    at += next + 1;
                    if body[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The little that a tap needs of a request. The provider judges the rest.
#[derive(Default, Deserialize)]
pub struct Glance<'a> {
    #[serde(borrow, default)]
    pub model: Cow<'a, str>,
    stream: Option<bool>,
    stream_options: Option<Value>,
}

impl<'a> Glance<'a> {
    pub fn at(body: &'a [u8]) -> Self {
        serde_json::from_slice(body).unwrap_or_default()
    }

    /// For a Chat stream that would carry no usage: the same request, asking for it.
    pub fn asking_for_usage(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut options = self.stream_options.clone().unwrap_or_else(|| json!({}));
        if self.stream != Some(true)
            || options.as_object_mut()?.insert("include_usage".to_owned(), true.into()) == Some(true.into())
        {
            return None;
        }
        let options = serde_json::value::to_raw_value(&options).ok()?;
        let mut members: IndexMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
        members.insert("stream_options".to_owned(), &options);
        serde_json::to_vec(&members).ok()
    }
}
