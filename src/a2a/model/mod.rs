//! The messages of A2A 1.0. Each type is its own protobuf message and its own ProtoJSON form.

/// Gives structs their protobuf and ProtoJSON codecs: defaults are left out, and `null` reads as absent.
macro_rules! messages {
    ($($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$doc])*
        #[serde_with::apply(
            String => #[serde(deserialize_with = "json::nullable", skip_serializing_if = "String::is_empty")],
            Vec => #[serde(deserialize_with = "json::list", skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(deserialize_with = "json::nullable", skip_serializing_if = "BTreeMap::is_empty")],
            bool => #[serde(deserialize_with = "json::flag", skip_serializing_if = "std::ops::Not::not")],
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Option<i32> => #[serde(deserialize_with = "json::integer")],
            Option<Struct> => #[serde(with = "json::metadata")],
            Option<Timestamp> => #[serde(with = "json::timestamp")],
        )]
        #[derive(Clone, PartialEq, prost::Message, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($fields)* }
    )*};
}

mod card;
pub(super) mod json;
mod part;
mod raw;
mod requests;
mod task;

pub use card::*;
pub use json::{struct_from_json, value_from_json};
pub use part::{Content, Part, ToolUse};
pub use prost_types::{Struct, Timestamp, Value, value::Kind};
pub(super) use raw::{decode_base64, encode_base64};
pub use requests::*;
pub use task::*;
