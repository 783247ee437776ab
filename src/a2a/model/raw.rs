//! Raw bytes in JSON.

use std::{fmt, sync::LazyLock};

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurposeConfig},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, de};

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);

/// The standard alphabet, and the one for addresses.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static ALPHABETS: LazyLock<[base64::engine::Simd; 2]> =
    LazyLock::new(|| [base64::engine::Simd::standard, base64::engine::Simd::url_safe].map(|new| new(ANY_PADDING)));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
static ALPHABETS: LazyLock<[base64::engine::GeneralPurpose; 2]> = LazyLock::new(|| {
    use base64::alphabet::{STANDARD, URL_SAFE};
    [STANDARD, URL_SAFE].map(|alphabet| base64::engine::GeneralPurpose::new(&alphabet, ANY_PADDING))
});

pub fn encode_base64(bytes: &[u8]) -> String {
    ALPHABETS[0].encode(bytes)
}

/// ProtoJSON allows either alphabet, padded or not.
pub fn decode_base64(text: &str) -> Result<Bytes, String> {
    let [standard, url_safe] = &*ALPHABETS;
    let bytes = standard.decode(text).or_else(|_| url_safe.decode(text));
    bytes.map(Bytes::from).map_err(|error| format!("bad base64: {error}"))
}

/// Decoded straight from the body, with no copy of the text.
pub struct Base64(pub Bytes);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Decoder)
    }
}

struct Decoder;

impl de::Visitor<'_> for Decoder {
    type Value = Base64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("base64")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Base64, E> {
        decode_base64(text).map(Base64).map_err(E::custom)
    }
}
