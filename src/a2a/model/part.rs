//! A part of a message or an artifact.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use super::{Struct, Value, json};

#[derive(Clone, PartialEq, prost::Message, Deserialize)]
#[serde(try_from = "AnyPart")]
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

impl Part {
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
            Some(Content::Raw(bytes)) => map.serialize_entry("raw", &BASE64_STANDARD.encode(bytes))?,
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
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyPart {
    text: Option<String>,
    #[serde(alias = "bytes")]
    raw: Option<String>,
    #[serde(alias = "uri")]
    url: Option<String>,
    #[serde(deserialize_with = "json::present")]
    data: Option<Value>,
    file: Option<Box<AnyPart>>,
    #[serde(with = "json::metadata")]
    metadata: Option<Struct>,
    #[serde(alias = "name")]
    filename: Option<String>,
    #[serde(rename = "mediaType", alias = "media_type", alias = "mimeType")]
    media_type: Option<String>,
}

impl TryFrom<AnyPart> for Part {
    type Error = String;

    #[inline]
    fn try_from(part: AnyPart) -> Result<Self, String> {
        if let Some(file) = part.file {
            return Ok(Self { metadata: part.metadata, ..Self::try_from(*file)? });
        }
        let raw = part.raw.map(|text| decode_base64(&text)).transpose()?.map(Content::Raw);
        let content =
            part.text.map(Content::Text).or(raw).or(part.url.map(Content::Url)).or(part.data.map(Content::Data));
        Ok(Self {
            content,
            metadata: part.metadata,
            filename: part.filename.unwrap_or_default(),
            media_type: part.media_type.unwrap_or_default(),
        })
    }
}

/// ProtoJSON allows either alphabet, padded or not.
pub fn decode_base64(text: &str) -> Result<Bytes, String> {
    const ANY_PADDING: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
    const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING);
    STANDARD
        .decode(text)
        .or_else(|_| URL_SAFE.decode(text))
        .map(Bytes::from)
        .map_err(|error| format!("bad base64: {error}"))
}
