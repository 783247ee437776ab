//! What the JSON bindings share: reading a result or an error, in any version.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use crate::{
    a2a::{
        ErrorKind, Event, Fault,
        operation::{Source, Target},
    },
    base::limits,
};

pub struct JsonSource<'a>(pub &'a str);

impl Source for JsonSource<'_> {
    type Error = serde_json::Error;

    #[inline]
    fn read<T: DeserializeOwned>(self) -> serde_json::Result<T> {
        serde_json::from_str(self.0)
    }
}

pub struct JsonTarget<'a>(pub &'a mut Vec<u8>);

impl Target for JsonTarget<'_> {
    #[inline]
    fn write<T: Serialize>(self, message: &T) {
        write(self.0, message);
    }
}

/// sonic-rs writes a task 1.2 to 2.6 times as fast as serde_json, the more so the longer its text.
#[inline]
pub fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    sonic_rs::to_writer(&mut *out, value).expect("the model has only string keys, and memory takes any write");
    // The writer reserves six times a string's length, in case all of it needs escapes.
    if out.capacity() - out.len() > 8 * limits::MEGABYTE {
        out.shrink_to(out.len() + 64);
    }
}

/// Checking the whole body once is faster than serde's check of each string.
#[inline]
pub fn text(body: &[u8]) -> Result<&str, simdutf8::compat::Utf8Error> {
    simdutf8::compat::from_utf8(body).map(|text| text.trim_start_matches('\u{feff}'))
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Member {
    Result,
    Error,
    Task,
    #[serde(alias = "msg")]
    Message,
    #[serde(alias = "status_update")]
    StatusUpdate,
    #[serde(alias = "artifact_update")]
    ArtifactUpdate,
    Kind,
    Status,
    #[serde(alias = "task_id")]
    TaskId,
    Artifact,
    #[serde(alias = "message_id")]
    MessageId,
    #[serde(other)]
    Other,
}

/// What one pass over a reply found, inside a JSON-RPC envelope or not.
#[derive(Default)]
struct Found {
    event: Option<Event>,
    error: Option<Box<Value>>,
    enveloped: bool,
    /// The `kind` of a bare object, as 0.3 sends them.
    kind: Option<String>,
    /// A bare object with no `kind` is known by its members.
    has_status: bool,
    has_task_id: bool,
    has_artifact: bool,
    has_message_id: bool,
}

impl Found {
    fn bare_kind(&self) -> &str {
        match &self.kind {
            Some(kind) => kind,
            None if self.has_artifact => "artifact-update",
            None if self.has_status && self.has_task_id => "status-update",
            None if self.has_status => "task",
            None if self.has_message_id => "message",
            None => "",
        }
    }
}

/// Fills a `Found` in place: an event is too large to hand up through serde's layers by value.
struct Finder<'a>(&'a mut Found);

impl<'de> serde::de::DeserializeSeed<'de> for Finder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Finder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a task, a message or an update")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let found = self.0;
        while let Some(member) = members.next_key()? {
            match member {
                Member::Result => {
                    found.enveloped = true;
                    members.next_value_seed(Finder(found))?;
                }
                Member::Error => found.error = members.next_value()?,
                Member::Task => members.next_value_seed(Keep(&mut found.event, Event::Task))?,
                Member::Message => members.next_value_seed(Keep(&mut found.event, Event::Message))?,
                Member::StatusUpdate => members.next_value_seed(Keep(&mut found.event, Event::StatusUpdate))?,
                Member::ArtifactUpdate => members.next_value_seed(Keep(&mut found.event, Event::ArtifactUpdate))?,
                Member::Kind => found.kind = Some(members.next_value()?),
                Member::Status => found.has_status = members.next_value::<Option<IgnoredAny>>()?.is_some(),
                Member::TaskId => found.has_task_id = members.next_value::<Option<IgnoredAny>>()?.is_some(),
                Member::Artifact => found.has_artifact = members.next_value::<Option<IgnoredAny>>()?.is_some(),
                Member::MessageId => found.has_message_id = members.next_value::<Option<IgnoredAny>>()?.is_some(),
                Member::Other => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Reads one kind of event into its place, unless it is `null`.
struct Keep<'a, T>(&'a mut Option<Event>, fn(T) -> Event);

impl<'de, T: Deserialize<'de>> serde::de::DeserializeSeed<'de> for Keep<'_, T> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if let Some(member) = Option::deserialize(deserializer)? {
            *self.0 = Some(self.1(member));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Envelope<T> {
    result: T,
}

/// Reads an event or a send's result: wrapped or bare, in an envelope or not.
pub fn read_event(body: &[u8]) -> Result<Event, Fault> {
    fn bare<T: DeserializeOwned>(json: &str, enveloped: bool) -> serde_json::Result<T> {
        if enveloped {
            serde_json::from_str(json).map(|envelope: Envelope<T>| envelope.result)
        } else {
            serde_json::from_str(json)
        }
    }
    let json = text(body).map_err(|error| malformed(error, body))?;
    let mut found = Found::default();
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Finder(&mut found)).and_then(|()| parser.end()).map_err(|error| unreadable(&error, json))?;
    if let Some(error) = found.error {
        return Err(fault(&error));
    } else if let Some(event) = found.event {
        return Ok(event);
    }
    let event = match found.bare_kind() {
        "task" => bare(json, found.enveloped).map(Event::Task),
        "message" => bare(json, found.enveloped).map(Event::Message),
        "status-update" => bare(json, found.enveloped).map(Event::StatusUpdate),
        "artifact-update" => bare(json, found.enveloped).map(Event::ArtifactUpdate),
        _ => return Err(malformed("it holds no task, message or update", body)),
    };
    event.map_err(|error| unreadable(&error, json))
}

/// The path of the value at which an error was met. Following every path would slow each good reply, so the text is
/// parsed again instead, up to there.
fn path_to(error: &serde_json::Error, json: &str) -> Option<String> {
    let lines_before: usize = json.split_inclusive('\n').take(error.line().checked_sub(1)?).map(str::len).sum();
    let (read, rest) = json.as_bytes().split_at_checked(lines_before + error.column())?;
    // The parser stops before a list or an object that it didn't expect, and after any other value.
    let start = if rest.starts_with(b"[") || rest.starts_with(b"{") { read } else { read.split_last()?.1 };
    // No value ends in this letter, so the parser stops inside the one that was cut.
    let cut = [start, b"E"].concat();
    let stop = serde_path_to_error::deserialize::<_, Value>(&mut serde_json::Deserializer::from_slice(&cut)).err()?;
    let path = stop.path().to_string();
    Some(path.trim_end_matches(['.', '?']).to_owned()).filter(|path| !path.is_empty())
}

/// Names the field that can't be read.
pub fn unreadable(error: &serde_json::Error, json: &str) -> Fault {
    let message = error.to_string();
    let reason = message.split(" at line ").next().unwrap_or_default();
    match path_to(error, json).filter(|_| error.is_data()) {
        Some(path) => malformed(format_args!("`{path}`: {reason}"), json.as_bytes()),
        None => malformed(message, json.as_bytes()),
    }
}

/// The data of a server-sent event that is named `error`, and has no envelope.
pub fn stream_error(data: &[u8]) -> Fault {
    match serde_json::from_slice::<Value>(data) {
        Ok(error) if error["code"].is_number() => fault(&error),
        _ => Fault::new("error event", excerpt(data)),
    }
}

pub fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(4096)]).into_owned()
}

pub fn malformed(why: impl fmt::Display, body: &[u8]) -> Fault {
    Fault::malformed(format_args!(
        "{why}. Correct the agent, or try another --protocol or --binding: {}",
        excerpt(body)
    ))
}

/// Reads the `error` of either JSON binding. A `reason` or a JSON-RPC code says more than an HTTP status.
pub fn fault(error: &Value) -> Fault {
    let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
    let mut details = error["details"].as_array().into_iter().flatten();
    let by_reason = details.find_map(|detail| ErrorKind::of_reason(detail["reason"].as_str()?));
    let code = error["code"].as_f64().map(|code| code as i64);
    let status =
        code.filter(|code| (400..600).contains(code)).and_then(|code| hyper::StatusCode::from_u16(code as u16).ok());
    match (by_reason, status, code) {
        (Some(kind), ..) => Fault::of_kind(kind, message),
        (_, Some(status), _) => Fault::of_status(status, message),
        (.., Some(code)) => Fault::of_code(code, message),
        _ => Fault::new("error with no code", message),
    }
}
