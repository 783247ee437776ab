//! One of several processes that deal a sequence out between them, as cards are dealt.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MOST_SHARDS: u32 = 10_000;

/// It takes the items whose number, divided by `count`, leaves `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Unchecked")]
pub struct Shard {
    index: u32,
    count: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Unchecked {
    index: u32,
    count: u32,
}

impl TryFrom<Unchecked> for Shard {
    type Error = String;

    fn try_from(Unchecked { index, count }: Unchecked) -> Result<Self, String> {
        if !(1..=MOST_SHARDS).contains(&count) {
            Err(format!("there can be 1 to {MOST_SHARDS} shards"))
        } else if index >= count {
            Err(format!("shards count from 0, so the last of {count} is {}/{count}", count - 1))
        } else {
            Ok(Self { index, count })
        }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| {
            Some(Unchecked { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        numbers.ok_or("write it as I/N with I from 0, as in 0/4")?.try_into()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Shard {
    pub fn index(self) -> u32 {
        self.index
    }

    pub fn count(self) -> u32 {
        self.count
    }

    pub fn is_only(self) -> bool {
        self.count == 1
    }

    pub fn owns(self, number: u64) -> bool {
        number % u64::from(self.count) == u64::from(self.index)
    }

    /// How many of the first `total` items it takes. The shares of all shards sum to `total`.
    pub fn share_of(self, total: u64) -> u64 {
        total.saturating_sub(self.index.into()).div_ceil(self.count.into())
    }

    /// The number of the item that it takes after `taken` others.
    pub fn nth(self, taken: u64) -> u64 {
        taken * u64::from(self.count) + u64::from(self.index)
    }
}
