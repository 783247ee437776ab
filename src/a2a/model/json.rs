//! The ProtoJSON rules that serde's derives don't know.

use std::{collections::BTreeMap, fmt};

use prost_types::{ListValue, Struct, Timestamp, Value, value::Kind};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

#[inline]
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Most lists hold one item, and an item is large, so there is no room for more until it is needed.
#[inline]
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Items<'a, T>(&'a mut Vec<T>);

    /// Puts an item straight into the list, which spares it serde's moves.
    impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Items<'_, T> {
        type Value = ();

        #[inline]
        fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
            self.0.reserve_exact(usize::from(self.0.is_empty()));
            T::deserialize(deserializer).map(|item| self.0.push(item))
        }
    }

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<'_, T> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<(), E> {
            Ok(())
        }

        #[inline]
        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
            while items.next_element_seed(Items(self.0))?.is_some() {}
            Ok(())
        }
    }

    let mut list = Vec::new();
    deserializer.deserialize_any(Items(&mut list)).map(|()| list)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
pub fn is_zero(number: &i32) -> bool {
    *number == 0
}

/// A plain value of any type, which JSON and query strings spell differently.
enum Scalar<'a> {
    Null,
    Flag(bool),
    Number(f64),
    Text(&'a str),
}

fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    wanted: &'static str,
    read: impl FnOnce(Scalar<'_>) -> Option<T>,
) -> Result<T, D::Error> {
    struct Reader<F>(&'static str, F);

    impl<T, F: FnOnce(Scalar<'_>) -> Option<T>> Reader<F> {
        fn read<E: de::Error>(self, scalar: Scalar<'_>) -> Result<T, E> {
            (self.1)(scalar).ok_or_else(|| E::custom(format_args!("expected {}", self.0)))
        }
    }

    impl<T, F: FnOnce(Scalar<'_>) -> Option<T>> Visitor<'_> for Reader<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_unit<E: de::Error>(self) -> Result<T, E> {
            self.read(Scalar::Null)
        }

        fn visit_bool<E: de::Error>(self, flag: bool) -> Result<T, E> {
            self.read(Scalar::Flag(flag))
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.read(Scalar::Number(number as f64))
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
            self.read(Scalar::Number(number as f64))
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
            self.read(Scalar::Number(number))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.read(Scalar::Text(text))
        }
    }

    deserializer.deserialize_any(Reader(wanted, read))
}

pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    scalar(deserializer, "true or false", |scalar| match scalar {
        Scalar::Null => Some(false),
        Scalar::Flag(flag) => Some(flag),
        Scalar::Text(text) => text.to_ascii_lowercase().parse().ok(),
        Scalar::Number(_) => None,
    })
}

pub fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    scalar(deserializer, "an integer", |scalar| match scalar {
        Scalar::Null => Some(None),
        Scalar::Number(number) => (f64::from(number as i32) == number).then_some(Some(number as i32)),
        Scalar::Text(text) => text.parse().ok().map(Some),
        Scalar::Flag(_) => None,
    })
}

/// 0.3 has a list where 1.0 has one name.
pub fn one_or_first<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(value.get(0).unwrap_or(&value).as_str().unwrap_or_default().to_owned())
}

/// Makes the codec of an enum from its names in 1.0 and in 0.3, in order of number.
macro_rules! enumeration {
    ($module:ident, $names:expr) => {
        pub mod $module {
            use super::*;

            const NAMES: &[(&str, &str)] = &$names;

            pub fn names(number: i32) -> (&'static str, &'static str) {
                *NAMES.get(number as usize).unwrap_or(&NAMES[0])
            }

            pub fn serialize<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(names(*number).0)
            }

            /// An unknown name reads as -1, so that a client can count it and a server refuse it.
            pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
                scalar(deserializer, "an enum's name or number", |scalar| match scalar {
                    Scalar::Null => Some(0),
                    Scalar::Number(number) => Some(number as i32),
                    Scalar::Text(text) => Some(number_of(text, NAMES)),
                    Scalar::Flag(_) => None,
                })
            }
        }
    };
}

#[inline]
fn number_of(text: &str, names: &[(&str, &str)]) -> i32 {
    let loosely = || {
        let plain = text.to_ascii_lowercase().replace('_', "-").replace("cancelled", "canceled");
        names.iter().position(|(_, old)| plain.trim_start_matches("task-state-") == *old).or_else(|| text.parse().ok())
    };
    names.iter().position(|(new, old)| text == *new || text == *old).or_else(loosely).map_or(-1, |number| number as i32)
}

enumeration!(role, [("ROLE_UNSPECIFIED", "unspecified"), ("ROLE_USER", "user"), ("ROLE_AGENT", "agent")]);
enumeration!(
    state,
    [
        ("TASK_STATE_UNSPECIFIED", "unknown"),
        ("TASK_STATE_SUBMITTED", "submitted"),
        ("TASK_STATE_WORKING", "working"),
        ("TASK_STATE_COMPLETED", "completed"),
        ("TASK_STATE_FAILED", "failed"),
        ("TASK_STATE_CANCELED", "canceled"),
        ("TASK_STATE_INPUT_REQUIRED", "input-required"),
        ("TASK_STATE_REJECTED", "rejected"),
        ("TASK_STATE_AUTH_REQUIRED", "auth-required"),
    ]
);

pub mod timestamp {
    use jiff::fmt::temporal::DateTimePrinter;

    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
        let time = time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok()).unwrap_or_default();
        let digits = [(1_000_000, 3), (1_000, 6)]
            .into_iter()
            .find(|(unit, _)| time.subsec_nanosecond() % unit == 0)
            .map_or(9, |(_, digits)| digits);
        serializer.serialize_str(&DateTimePrinter::new().precision(Some(digits)).timestamp_to_string(&time))
    }

    fn parse(text: &str) -> Option<Timestamp> {
        let time: jiff::Timestamp = text.parse().or_else(|_| format!("{text}Z").parse()).ok()?;
        Some(Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() })
    }

    /// A bad timestamp is no reason to lose the status that it is on.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
        scalar(deserializer, "a timestamp", |scalar| {
            Some(if let Scalar::Text(text) = scalar { parse(text) } else { None })
        })
    }

    pub fn strict<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
        scalar(deserializer, "a timestamp such as 2027-01-31T09:15:00Z", |scalar| match scalar {
            Scalar::Null => Some(None),
            Scalar::Text(text) => parse(text).map(Some),
            _ => None,
        })
    }
}

pub mod metadata {
    use super::*;

    pub fn serialize<S: Serializer>(metadata: &Option<Struct>, serializer: S) -> Result<S::Ok, S::Error> {
        metadata.as_ref().map(AsJson).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Struct>, D::Error> {
        match FromJson::deserialize(deserializer)?.0.kind {
            Some(Kind::StructValue(fields)) => Ok(Some(fields)),
            Some(Kind::NullValue(_)) => Ok(None),
            _ => Err(de::Error::custom("expected metadata to be an object")),
        }
    }
}

/// For `Part.data`, where `null` is a value.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    FromJson::deserialize(deserializer).map(|value| Some(value.0))
}

pub fn value_from_json(json: &serde_json::Value) -> Value {
    FromJson::deserialize(json).map(|value| value.0).unwrap_or_default()
}

/// `None` unless it is an object.
pub fn struct_from_json(json: &serde_json::Value) -> Option<Struct> {
    metadata::deserialize(json).ok()?
}

/// A protobuf `Struct` or `Value`, written as the JSON that it stands for.
pub struct AsJson<'a, T>(pub &'a T);

impl Serialize for AsJson<'_, Struct> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.fields.iter().map(|(key, value)| (key, AsJson(value))))
    }
}

impl Serialize for AsJson<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const EXACT: f64 = (1_u64 << 53) as f64;
        match &self.0.kind {
            None | Some(Kind::NullValue(_)) => serializer.serialize_unit(),
            Some(Kind::NumberValue(number)) if number.abs() <= EXACT && (*number as i64) as f64 == *number => {
                serializer.serialize_i64(*number as i64)
            }
            Some(Kind::NumberValue(number)) => serializer.serialize_f64(*number),
            Some(Kind::StringValue(text)) => serializer.serialize_str(text),
            Some(Kind::BoolValue(flag)) => serializer.serialize_bool(*flag),
            Some(Kind::StructValue(fields)) => AsJson(fields).serialize(serializer),
            Some(Kind::ListValue(list)) => serializer.collect_seq(list.values.iter().map(AsJson)),
        }
    }
}

struct FromJson(Value);

impl<'de> Deserialize<'de> for FromJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KindReader).map(|kind| Self(Value { kind: Some(kind) }))
    }
}

struct KindReader;

impl<'de> Visitor<'de> for KindReader {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(Kind::NullValue(0))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Kind, E> {
        Ok(Kind::BoolValue(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Kind, E> {
        Ok(Kind::StringValue(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kind, A::Error> {
        let mut values = Vec::new();
        while let Some(FromJson(value)) = items.next_element()? {
            values.push(value);
        }
        Ok(Kind::ListValue(ListValue { values }))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Kind, A::Error> {
        let mut fields = BTreeMap::new();
        while let Some((key, FromJson(value))) = entries.next_entry()? {
            fields.insert(key, value);
        }
        Ok(Kind::StructValue(Struct { fields }))
    }
}
