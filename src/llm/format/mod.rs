//! The four formats of a model call.

mod chat;
mod gemini;
mod messages;
mod responses;

use serde_json::{Value, json};

use super::{Answer, Error, Prompt, answer::Delta, check_depth};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's.
    Messages,
    Gemini,
}

pub(super) struct Codec {
    read: for<'a> fn(&'a str) -> Result<Prompt<'a>, Error>,
    pub whole: fn(&Answer) -> Vec<u8>,
    pub open: fn(&Answer, &mut Vec<u8>) -> Delta,
    /// It is given the number of its first event.
    pub close: fn(&Answer, u64, &mut Vec<u8>),
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    pub(super) fn codec(self) -> &'static Codec {
        [&chat::CODEC, &responses::CODEC, &messages::CODEC, &gemini::CODEC][self as usize]
    }

    /// Whose format it is, by the provider's id in `genai-prices`.
    pub fn owner(self) -> &'static str {
        ["openai", "openai", "anthropic", "google"][self as usize]
    }

    pub fn read(self, body: &[u8]) -> Result<Prompt<'_>, Error> {
        check_depth(body)?;
        let text = simdutf8::basic::from_utf8(body).map_err(|_| Error::invalid("The request is not UTF-8."))?;
        if !text.trim_start().starts_with('{') {
            return Err(Error::invalid("The request is not a JSON object."));
        }
        (self.codec().read)(text)
    }

    pub fn token_count(self, tokens: u64) -> Value {
        match self {
            Self::Gemini => json!({ "totalTokens": tokens }),
            _ => json!({ "object": "response.input_tokens", "input_tokens": tokens }),
        }
    }

    pub fn model(self, name: &str) -> Value {
        match self {
            Self::Chat | Self::Responses => {
                json!({ "id": name, "object": "model", "created": 0, "owned_by": "hopmeter" })
            }
            Self::Messages => {
                json!({
                    "id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
                    "lifecycle": "active",
                })
            }
            Self::Gemini => json!({
                "name": format!("models/{name}"), "displayName": name,
                "supportedGenerationMethods": ["generateContent", "countTokens", "embedContent"],
            }),
        }
    }

    pub fn model_list(self, names: &[&str]) -> Value {
        let models: Vec<_> = names.iter().map(|name| self.model(name)).collect();
        match self {
            Self::Chat | Self::Responses => json!({ "object": "list", "data": models }),
            Self::Messages => {
                json!({ "data": models, "has_more": false, "first_id": names.first(), "last_id": names.last() })
            }
            Self::Gemini => json!({ "models": models }),
        }
    }
}

fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    sonic_rs::to_vec(value).expect("an answer has only string keys")
}

/// One server-sent event. It is named by its `type` if it has one.
fn event(out: &mut Vec<u8>, data: &Value) {
    if let Some(name) = data["type"].as_str() {
        out.extend_from_slice(["event: ", name, "\n"].concat().as_bytes());
    }
    out.extend_from_slice(b"data: ");
    out.extend_from_slice(&to_bytes(data));
    out.extend_from_slice(b"\n\n");
}

/// The text as a JSON string.
fn quoted(text: &str) -> String {
    sonic_rs::to_string(text).expect("any text can be quoted")
}
