//! Finds the spans in a document, whatever envelope they are in, and keeps nothing else of it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{
    Export,
    json::{Json, Key},
    record::Record,
};

/// Keys that hold spans, or more envelopes.
const ENVELOPES: [&str; 10] = [
    "resourcespans",
    "scopespans",
    "instrumentationlibraryspans",
    "spans",
    // Tempo
    "batches",
    "trace",
    // The query APIs of Jaeger, Phoenix and Langfuse
    "data",
    "result",
    "traces",
    "observations",
];

pub struct Walk<'e>(pub &'e mut Export);

impl<'a> DeserializeSeed<'a> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("spans")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<(), S::Error> {
        while items.next_element_seed(Walk(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<M: MapAccess<'a>>(self, mut entries: M) -> Result<(), M::Error> {
        let first = self.0.spans.len();
        let mut record = Record::default();
        while let Some(key) = entries.next_key::<Key<'a>>()? {
            if ENVELOPES.iter().any(|envelope| key.is(envelope)) {
                entries.next_value_seed(Walk(self.0))?;
            } else if let Some(value) = Json::new(entries.next_value()?) {
                record.set(key, value);
            }
        }
        if record.is_span() {
            match record.span(&mut self.0.names) {
                Some(span) => self.0.spans.push(span),
                None => self.0.undated += 1,
            }
        }
        // A service may be named after its spans.
        record.name_services(&mut self.0.spans[first..], &mut self.0.names);
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}
