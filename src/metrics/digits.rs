//! Saves an integer as text, where it may be too large for a JSON number.

use std::{fmt::Display, str::FromStr};

use serde::{Deserialize, Deserializer, Serializer, de::Error};

pub fn serialize<S: Serializer>(number: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(Error::custom)
}

/// The same for a sum with its count.
pub mod with_count {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Saved(#[serde(with = "super")] u128, u64);

    pub fn serialize<S: Serializer>(&(sum, count): &(u128, u64), serializer: S) -> Result<S::Ok, S::Error> {
        Saved(sum, count).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(u128, u64), D::Error> {
        Saved::deserialize(deserializer).map(|Saved(sum, count)| (sum, count))
    }
}
