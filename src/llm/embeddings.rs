//! Mock embeddings: the same text always gets the same unit vector.

use std::hash::BuildHasher;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::{Error, Format, check_depth, prompt::tokens_in};
use crate::base::random::Key;

/// In one reply.
const MOST_NUMBERS: u64 = 4_000_000;

pub struct Embeddings {
    pub model: String,
    pub tokens: u64,
    format: Format,
    inputs: Vec<Key>,
    dimensions: u64,
    is_batch: bool,
    is_base64: bool,
}

impl Embeddings {
    pub fn read(format: Format, body: &[u8]) -> Result<Self, Error> {
        check_depth(body)?;
        let request: Value = serde_json::from_slice(body)?;
        let (inputs, dimensions): (Vec<_>, _) = match (format, request["requests"].as_array(), &request["input"]) {
            (Format::Gemini, Some(all), _) => {
                let dimensions = all.first().and_then(|first| first["outputDimensionality"].as_u64());
                (all.iter().map(|one| &one["content"]["parts"]).collect(), dimensions.unwrap_or(3072))
            }
            (Format::Gemini, ..) => {
                (vec![&request["content"]["parts"]], request["outputDimensionality"].as_u64().unwrap_or(3072))
            }
            // A list of numbers is one text, in tokens.
            (.., input) => {
                let several = input.as_array().filter(|all| !all.first().is_some_and(Value::is_number));
                (
                    several.map_or(vec![input], |all| all.iter().collect()),
                    request["dimensions"].as_u64().unwrap_or(1536),
                )
            }
        };
        if inputs.is_empty() || inputs.iter().any(|input| input.is_null()) {
            return Err(Error::invalid("There is nothing to embed."));
        } else if dimensions == 0 || dimensions.saturating_mul(inputs.len() as u64) > MOST_NUMBERS {
            return Err(Error::invalid(format_args!("The reply must hold from 1 to {MOST_NUMBERS} numbers.")));
        }
        let texts: Vec<_> = inputs.iter().map(|input| input.to_string()).collect();
        Ok(Self {
            model: request["model"].as_str().unwrap_or_default().to_owned(),
            tokens: texts.iter().map(|text| tokens_in(text)).sum(),
            format,
            inputs: texts.iter().map(|text| Key(FxBuildHasher.hash_one(text))).collect(),
            dimensions,
            is_batch: request["requests"].is_array(),
            is_base64: request["encoding_format"] == "base64",
        })
    }

    fn vector(&self, key: Key) -> Value {
        let raw: Vec<_> = (0..self.dimensions).map(|place| key.at(place).unit() as f32 - 0.5).collect();
        let length = raw.iter().map(|number| number * number).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        let unit = raw.iter().map(|number| number / length);
        if self.is_base64 {
            BASE64_STANDARD.encode(unit.flat_map(f32::to_le_bytes).collect::<Vec<_>>()).into()
        } else {
            unit.collect()
        }
    }

    pub fn reply(&self, tokens: u64) -> Value {
        let vectors = self.inputs.iter().map(|key| self.vector(*key));
        if self.format == Format::Gemini {
            let mut all: Vec<_> = vectors.map(|values| json!({ "values": values })).collect();
            return if self.is_batch { json!({ "embeddings": all }) } else { json!({ "embedding": all.pop() }) };
        }
        let item = |(index, vector)| json!({ "object": "embedding", "index": index, "embedding": vector });
        let data: Vec<_> = vectors.enumerate().map(item).collect();
        json!({ "object": "list", "model": self.model, "data": data, "usage": { "prompt_tokens": tokens, "total_tokens": tokens } })
    }
}
