//! A part of a message or an artifact.

use std::fmt;

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{IgnoredAny, MapAccess, Visitor},
    ser::SerializeMap,
};

use super::{Kind, Struct, Value, json, raw};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Part {
    #[prost(oneof = "Content", tags = "1, 2, 3, 4")]
    pub content: Option<Content>,
    #[prost(message, tag = "5")]
    pub metadata: Option<Struct>,
    #[prost(string, tag = "6")]
    pub filename: String,
    #[prost(string, tag = "7")]
    pub media_type: String,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Content {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bytes = "bytes", tag = "2")]
    Raw(Bytes),
    #[prost(string, tag = "3")]
    Url(String),
    #[prost(message, tag = "4")]
    Data(Value),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolUse {
    Call,
    Result,
}

impl Part {
    /// ADK and kagent show what passes between a model and its tools as parts, and mark them.
    pub fn tool_use(&self) -> Option<ToolUse> {
        match self.mark(["adk_type", "kagent_type"])? {
            Kind::StringValue(kind) if kind == "function_call" || kind == "executable_code" => Some(ToolUse::Call),
            Kind::StringValue(kind) if kind == "function_response" || kind == "code_execution_result" => {
                Some(ToolUse::Result)
            }
            _ => None,
        }
    }

    /// Whether it is a model's thinking or its use of a tool, and so no part of the answer.
    pub fn is_internal(&self) -> bool {
        self.tool_use().is_some() || self.mark(["adk_thought", "kagent_thought"]) == Some(&Kind::BoolValue(true))
    }

    fn mark(&self, keys: [&str; 2]) -> Option<&Kind> {
        let metadata = self.metadata.as_ref()?;
        keys.iter().find_map(|key| metadata.fields.get(*key)?.kind.as_ref())
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self { content: Some(Content::Text(text.into())), ..Self::default() }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Some(Content::Text(text)) = &self.content { Some(text) } else { None }
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match &self.content {
            Some(Content::Text(text)) => map.serialize_entry("text", text)?,
            Some(Content::Raw(bytes)) => map.serialize_entry("raw", &raw::encode_base64(bytes))?,
            Some(Content::Url(url)) => map.serialize_entry("url", url)?,
            Some(Content::Data(value)) => map.serialize_entry("data", &json::AsJson(value))?,
            None => {}
        }
        if let Some(metadata) = &self.metadata {
            map.serialize_entry("metadata", &json::AsJson(metadata))?;
        }
        for (key, value) in [("filename", &self.filename), ("mediaType", &self.media_type)] {
            if !value.is_empty() {
                map.serialize_entry(key, value)?;
            }
        }
        map.end()
    }
}

/// The keys of a part in either version. 0.3 nests a file's under `file`, with other names.
/// Some peers write empty values beside the real content, so of several the one that is first here wins.
#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Member {
    File,
    Text,
    #[serde(alias = "bytes", alias = "fileWithBytes")]
    Raw,
    #[serde(alias = "uri", alias = "fileWithUri")]
    Url,
    Data,
    Metadata,
    #[serde(alias = "name")]
    Filename,
    #[serde(alias = "media_type", alias = "mimeType")]
    MediaType,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Data(#[serde(deserialize_with = "json::present")] Option<Value>);

#[derive(Deserialize)]
struct Metadata(#[serde(with = "json::metadata")] Option<Struct>);

/// Fills a part in place, since moving one through serde's layers costs more than parsing it.
struct PartReader<'a>(&'a mut Part);

impl<'de> Visitor<'de> for PartReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a part")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (part, mut best) = (self.0, Member::Other);
        while let Some(member) = members.next_key()? {
            let content = match member {
                Member::Text => members.next_value::<Option<_>>()?.map(Content::Text),
                Member::Raw => members.next_value::<Option<raw::Base64>>()?.map(|raw| Content::Raw(raw.0)),
                Member::Url => members.next_value::<Option<_>>()?.map(Content::Url),
                Member::Data => members.next_value::<Data>()?.0.map(Content::Data),
                Member::File => members.next_value::<Option<Box<Part>>>()?.and_then(|file| {
                    (part.filename, part.media_type) = (file.filename, file.media_type);
                    file.content
                }),
                Member::Metadata => {
                    part.metadata = members.next_value::<Metadata>()?.0;
                    None
                }
                Member::Filename | Member::MediaType => {
                    let field =
                        if matches!(member, Member::Filename) { &mut part.filename } else { &mut part.media_type };
                    if let Some(text) = members.next_value()? {
                        *field = text;
                    }
                    None
                }
                Member::Other => members.next_value::<IgnoredAny>().map(|_| None)?,
            };
            if content.is_some() && member < best {
                (part.content, best) = (content, member);
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Part {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut part = Self::default();
        deserializer.deserialize_map(PartReader(&mut part)).map(|()| part)
    }
}
