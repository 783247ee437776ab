//! Reads spans from files of JSON: one document, or many in a row.

mod attributes;
mod calls;
mod json;
pub mod otlp;
mod record;
pub mod span;
mod walk;

use std::{borrow::Cow, fs::File, io::Read, path::Path};

use serde::de::{DeserializeSeed, IgnoredAny};

pub use self::calls::CallFinder;
use self::walk::Walk;
use super::spans::span::{Names, Span};
use crate::base::{
    diagnostic::Diagnostic,
    limits::{DATA_FILE_BYTES, MEGABYTE},
    text::counted,
};

const FORMATS: &str = "give spans as JSON from OpenTelemetry, Jaeger, Zipkin, Phoenix or Langfuse, or a result.json";

/// The spans of all files.
#[derive(Default)]
pub struct Export {
    pub spans: Vec<Span>,
    pub names: Names,
    /// Spans that were passed over for want of a start or a believable end.
    pub undated: u64,
}

/// Bytes that aren't text are replaced and not refused, since a line may be cut within a character.
pub fn text_of(path: &Path) -> Result<String, Diagnostic> {
    let read = |file: File| {
        // With the room made first, the buffer is never copied to grow.
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(DATA_FILE_BYTES as u64) as usize + 1);
        file.take(DATA_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = File::open(path)
        .and_then(read)
        .map_err(|error| Diagnostic::new(format!("can't read it: {error}"), "check the path"))?;
    if bytes.len() > DATA_FILE_BYTES {
        let what = format!("it is larger than {} MB", DATA_FILE_BYTES / MEGABYTE);
        return Err(Diagnostic::new(what, "split it between lines, and give all the parts"));
    }
    if bytes.starts_with(b"\x1f\x8b") || bytes.starts_with(b"\x28\xb5\x2f\xfd") {
        return Err(Diagnostic::new("it is compressed", "unpack it first"));
    }
    Ok(match encoding_rs::UTF_8.decode(&bytes).0 {
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).unwrap_or_default(),
        text => text.into_owned(),
    })
}

impl Export {
    /// Adds a file's spans, and says what had to be skipped, if anything.
    pub fn add(&mut self, text: &str) -> Result<Option<String>, Diagnostic> {
        let (spans_before, undated_before) = (self.spans.len(), self.undated);
        let (mut damaged, mut first_damage, mut scanned) = (0, None, 0);
        let mut rest = text;
        loop {
            // A file that was emptied under its writer starts with zeros.
            rest = rest.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}' | ','));
            if rest.is_empty() {
                break;
            }
            let (length, error) = self.add_document(rest);
            let Some(error) = error else {
                rest = &rest[length..];
                continue;
            };
            let first =
                first_damage.get_or_insert_with(|| (text[..text.len() - rest.len()].matches('\n').count(), error));
            // Each try may read far ahead, which must not be done from every line.
            scanned += length;
            if scanned > 8 * text.len() {
                return Err(not_json(first));
            }
            damaged += 1;
            rest = after_damage(rest);
        }
        let is_empty = self.spans.len() == spans_before && self.undated == undated_before;
        match first_damage {
            Some(first) if is_empty => Err(not_json(&first)),
            Some((lines_before, _)) => {
                Ok(Some(format!("{}, the first at line {}", counted(damaged, "damaged line"), lines_before + 1)))
            }
            // A service that was never called leaves an empty file.
            None if is_empty && !text.trim().is_empty() => Err(Diagnostic::new("it holds no spans", FORMATS)),
            None => Ok(None),
        }
    }

    /// Takes all of the first document or nothing. Returns about how far it read.
    fn add_document(&mut self, text: &str) -> (usize, Option<serde_json::Error>) {
        if !text.starts_with(['{', '[']) {
            return (0, Some(serde::de::Error::custom("expected `{` or `[`")));
        }
        let before = (self.spans.len(), self.undated);
        let mut reader = serde_json::Deserializer::from_str(text);
        let (length, error) = match Walk(self).deserialize(&mut reader) {
            Ok(()) => {
                let length = reader.into_iter::<IgnoredAny>().byte_offset();
                if may_follow_a_document(&text[length..]) {
                    return (length, None);
                }
                (length, serde::de::Error::custom("trailing characters"))
            }
            Err(error) => (text.split_inclusive('\n').take(error.line()).map(str::len).sum(), error),
        };
        self.spans.truncate(before.0);
        self.undated = before.1;
        (length, Some(error))
    }
}

/// A line whose start is cut off may begin with a value that was inside it, and which lacks its service.
fn may_follow_a_document(text: &str) -> bool {
    let text = text.trim_start_matches([' ', '\t']);
    text.is_empty() || text.starts_with(['{', '[', '\0']) || text.trim_start_matches(',').starts_with(['\r', '\n'])
}

/// From the next line that isn't the inside of an indented document.
fn after_damage(text: &str) -> &str {
    let starts = memchr::memchr2_iter(b'\n', b'\0', text.as_bytes()).map(|end| &text[end + 1..]);
    let mut unindented = starts.filter(|line| !line.starts_with([' ', '\t', '\r', '\n', '\0', '}', ']']));
    unindented.next().unwrap_or_default()
}

fn not_json((lines_before, error): &(usize, serde_json::Error)) -> Diagnostic {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    Diagnostic::new(format!("line {} is not valid JSON: {cause}", lines_before + error.line().max(1)), FORMATS)
}
