//! Single values, in the spellings that exporters use. They stay unparsed until needed, since most of a file is prompts.

use std::{borrow::Cow, collections::HashMap, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::span::hash;
use crate::base::units::{MICROSECOND, MILLISECOND, Nanos, SECOND};

#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

#[derive(Deserialize)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Key<'_> {
    /// Whether it is `word` in any of `traceId`, `traceID`, `TraceID` and `trace_id`'s styles.
    pub fn is(&self, word: &str) -> bool {
        self.letters().eq(word.bytes())
    }

    pub fn letters(&self) -> impl Iterator<Item = u8> {
        self.0.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
}

impl<'a> Json<'a> {
    /// Null and the empty string are no value.
    pub fn new(raw: &'a RawValue) -> Option<Self> {
        Some(Self(raw.get())).filter(|json| !matches!(json.0, "null" | "\"\""))
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        Self::new(serde_json::from_str(text).ok()?)
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_list(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// A string's contents, or anything else as it is written.
    pub fn text(self) -> Cow<'a, str> {
        if self.is_string() { serde_json::from_str(self.0).map_or("".into(), |Key(text)| text) } else { self.0.into() }
    }

    /// Numbers often come as strings.
    pub fn number(self) -> Option<f64> {
        self.text().trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let items: Vec<_> = if self.is_list() { serde_json::from_str(self.0).unwrap_or_default() } else { Vec::new() };
        items.into_iter().filter_map(Self::new)
    }

    pub fn each_entry(self, visit: impl FnMut(Key<'a>, Self)) {
        if self.is_object() {
            // It has been parsed once already, so this can't fail.
            let _ = serde_json::Deserializer::from_str(self.0).deserialize_map(Entries(visit));
        }
    }

    pub fn get(self, word: &str) -> Option<Self> {
        let mut found = None;
        self.each_entry(|key, value| {
            if key.is(word) {
                found = Some(value);
            }
        });
        found
    }

    /// Whether it is an object in which `key` is the empty string.
    pub fn has_empty(self, key: &str) -> bool {
        let entries = || serde_json::from_str::<HashMap<String, &RawValue>>(self.0).unwrap_or_default();
        self.is_object() && self.0.contains(key) && entries().get(key).is_some_and(|value| value.get() == "\"\"")
    }

    /// One id is the same number in hexadecimal, base64 and decimal, so that files of different formats join.
    pub fn id(self) -> u128 {
        let text = self.text();
        let text = text.trim();
        let number = if !self.is_string() {
            text.parse().ok()
        } else if text.ends_with('=') {
            let bytes = STANDARD.decode(text).ok().filter(|bytes| bytes.len() <= 16);
            bytes.map(|bytes| bytes.iter().fold(0, |id, &byte| id << 8 | u128::from(byte)))
        } else {
            u128::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        number.unwrap_or_else(|| hash(text).into())
    }

    pub fn span_id(self) -> u64 {
        let id = self.id();
        u64::try_from(id).unwrap_or_else(|_| hash(id))
    }

    /// A count of `unit`, or JavaScript's pair of seconds and nanoseconds.
    pub fn time(self, unit: Nanos) -> Option<Nanos> {
        if self.is_list() {
            let [seconds, nanos]: [u64; 2] = serde_json::from_str(self.0).ok()?;
            return seconds.checked_mul(SECOND)?.checked_add(nanos);
        }
        if self.is_object() {
            // protobuf.js writes 64 bits as two signed halves.
            let half = |name| Some(self.get(name)?.number()? as i64 as u32);
            return (u64::from(half("high")?) << 32 | u64::from(half("low")?)).checked_mul(unit);
        }
        match self.text().parse::<u64>() {
            Ok(whole) => whole.checked_mul(unit),
            Err(_) => self.number().filter(|&count| count >= 0.0).map(|count| (count * unit as f64) as Nanos),
        }
    }

    /// A date, which is in UTC unless it says otherwise, or a Unix time, whose size shows its unit.
    pub fn instant(self) -> Option<Nanos> {
        if self.is_string() && self.number().is_none() {
            let text = self.text();
            let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
            return text.parse::<Timestamp>().ok().or_else(in_utc)?.as_nanosecond().try_into().ok();
        }
        self.time(match self.number() {
            Some(..1e11) => SECOND,
            Some(..1e14) => MILLISECOND,
            Some(..1e17) => MICROSECOND,
            _ => 1,
        })
    }
}

struct Entries<F>(F);

impl<'a, F: FnMut(Key<'a>, Json<'a>)> Visitor<'a> for Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((key, raw)) = map.next_entry()? {
            if let Some(value) = Json::new(raw) {
                self.0(key, value);
            }
        }
        Ok(())
    }
}
