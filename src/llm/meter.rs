//! Reads the usage in a provider's reply as it passes, in any format.

use std::{borrow::Cow, sync::LazyLock};

use bytes::Bytes;
use memchr::memmem::Finder;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::base::{limits, text::shorten, usage::Usage};

/// Inside a JSON string its quote would be escaped, but such an event is only parsed in vain.
static USAGE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"usage"));
static ERROR: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"error\""));

/// With usage, in one piece of a stream.
const MOST_EVENTS: usize = 10_000;

/// What a reply said of its cost.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub usage: Option<Usage>,
    /// Empty if it named none.
    pub model: String,
    /// OpenAI's `flex` or `priority`, which have prices of their own.
    pub tier: Option<String>,
    /// What else is charged for, by its name in `genai-prices`.
    pub extras: Vec<(&'static str, f64)>,
}

impl Reading {
    pub fn of(model: &str, usage: Usage) -> Self {
        Self { usage: Some(usage), model: shorten(model, 100), ..Self::default() }
    }
}

/// A whole reply, or one event of a stream.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow, alias = "modelVersion")]
    model: Option<Cow<'a, str>>,
    #[serde(alias = "usageMetadata")]
    usage: Option<Value>,
    #[serde(borrow)]
    service_tier: Option<Cow<'a, str>>,
    choices: Option<Vec<Candidate>>,
    candidates: Option<Vec<Candidate>>,
    error: Option<IgnoredAny>,
    /// Anthropic's first event and OpenAI's last hold a whole reply.
    #[serde(borrow, alias = "response")]
    message: Option<&'a serde_json::value::RawValue>,
}

#[derive(Deserialize)]
struct Candidate {
    #[serde(alias = "finishReason")]
    finish_reason: Option<IgnoredAny>,
}

#[derive(Default)]
pub struct Meter {
    reading: Reading,
    /// The latest of each count, by its dotted name. A stream's counts are totals, and an event may repeat only some.
    counts: Vec<(String, f64)>,
    /// The tap asked for the event with the usage, and the caller didn't.
    hides_usage: bool,
    /// The start of an event whose end hasn't come.
    held: Vec<u8>,
    /// More usage was to come.
    is_provisional: bool,
    /// The usage came in an event that only the end of a stream has.
    has_stopped: bool,
    pub has_error: bool,
}

/// Where the last whole event ends. It looks only from `from` on, where the new bytes start.
fn end_of_events(bytes: &[u8], from: usize) -> usize {
    let is_end = |at: &usize| bytes[..*at].ends_with(b"\n") || bytes[..*at].ends_with(b"\n\r");
    memchr::memrchr_iter(b'\n', &bytes[from..]).map(|at| from + at).find(is_end).map_or(0, |at| at + 1)
}

/// Whether the key that these bytes start with has an object for its value. Most events have `"usage":null` at most.
fn has_object(bytes: &[u8]) -> bool {
    let mut value = bytes.iter().take(32).skip_while(|byte| **byte != b':').skip(1);
    value.find(|byte| !byte.is_ascii_whitespace()) == Some(&b'{')
}

impl Meter {
    pub fn new(hides_usage: bool) -> Self {
        Self { hides_usage, ..Self::default() }
    }

    /// Whether some events hold output, and not only the start of a message, a role or a ping.
    pub fn has_token(events: &[u8]) -> bool {
        static OUTPUT: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
            let pattern = r#""(content|text|delta|reasoning|reasoning_content|thinking|partial_json|arguments)":\s*"[^"]|"(tool_calls|functionCall)":\s*[\[{]"#;
            regex::bytes::Regex::new(pattern).expect("it is a valid pattern")
        });
        OUTPUT.is_match(events)
    }

    /// Takes a reply that is one JSON value. Gemini's stream is a list of replies unless events were asked for.
    pub fn read_whole(&mut self, body: &[u8]) {
        let events = if body.trim_ascii_start().starts_with(b"[") {
            serde_json::from_slice(body).unwrap_or_default()
        } else {
            Vec::from_iter(serde_json::from_slice(body).ok())
        };
        for event in events {
            self.read_event(event);
        }
        self.is_provisional = false;
    }

    /// Takes the next bytes of a stream of events, and returns those to pass on.
    pub fn pass(&mut self, bytes: Bytes) -> Bytes {
        if self.held.is_empty() && end_of_events(&bytes, 0) == bytes.len() {
            return self.read_events(&bytes).unwrap_or(bytes);
        }
        let from = self.held.len();
        self.held.extend_from_slice(&bytes);
        let end =
            if self.held.len() > limits::MESSAGE_BYTES { self.held.len() } else { end_of_events(&self.held, from) };
        let events: Bytes = self.held.drain(..end).collect::<Vec<_>>().into();
        let kept = self.read_events(&events).unwrap_or(events);
        if self.hides_usage { kept } else { bytes }
    }

    /// The stream is over. Returns what is still to be passed on.
    pub fn flush(&mut self) -> Bytes {
        let rest = Bytes::from(std::mem::take(&mut self.held));
        let kept = self.read_events(&rest).unwrap_or(rest);
        if self.hides_usage { kept } else { Bytes::new() }
    }

    /// Returns the events without the one to hide, if that is among them.
    fn read_events(&mut self, events: &[u8]) -> Option<Bytes> {
        let keys = USAGE.find_iter(events).chain(ERROR.find_iter(events)).filter(|at| has_object(&events[*at..]));
        let line_start = |at| memchr::memrchr(b'\n', &events[..at]).map_or(0, |end| end + 1);
        let mut starts: Vec<_> = keys.take(MOST_EVENTS).map(line_start).collect();
        starts.sort_unstable();
        starts.dedup();
        let mut hidden = None;
        for start in starts {
            let line = &events[start..memchr::memchr(b'\n', &events[start..]).map_or(events.len(), |end| start + end)];
            let Some(event) =
                line.strip_prefix(b"data:").and_then(|data| serde_json::from_slice::<Event<'_>>(data).ok())
            else {
                continue;
            };
            if self.hides_usage && event.usage.is_some() && event.choices.as_ref().is_none_or(Vec::is_empty) {
                let blank =
                    events[start + line.len()..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
                hidden = Some([&events[..start], &events[start + line.len() + blank..]].concat().into());
            }
            self.read_event(event);
        }
        hidden
    }

    fn read_event(&mut self, event: Event<'_>) {
        let is_unfinished = event.kind.as_deref() == Some("message_start")
            || event.candidates.as_ref().is_some_and(|all| all.iter().all(|one| one.finish_reason.is_none()));
        // Some servers put the usage so far in each of Chat's chunks.
        let is_last = !is_unfinished
            && event.choices.as_ref().is_none_or(|all| all.iter().all(|one| one.finish_reason.is_some()));
        let inner = event.message.and_then(|inner| serde_json::from_str::<Event<'_>>(inner.get()).ok());
        for part in [Some(event), inner].into_iter().flatten() {
            self.has_error |= part.error.is_some();
            if let Some(model) = part.model.filter(|model| !model.is_empty()) {
                self.reading.model = shorten(&model, 100);
            }
            if let Some(tier) = part.service_tier.filter(|tier| ["flex", "priority", "fast"].contains(&&**tier)) {
                self.reading.tier = Some(tier.into_owned());
            }
            if let Some(usage) = part.usage.filter(Value::is_object) {
                (self.is_provisional, self.has_stopped) = (is_unfinished, is_last);
                self.add_counts("", &usage);
            }
        }
    }

    fn add_counts(&mut self, name: &str, value: &Value) {
        const MOST_COUNTS: usize = 100;
        let below = |key: &str| if name.is_empty() { key.to_owned() } else { [name, ".", key].concat() };
        match value {
            Value::Object(members) if name.len() < 100 => {
                for (key, member) in members {
                    self.add_counts(&below(key), member);
                }
            }
            // Gemini lists the tokens of each modality.
            Value::Array(items) => {
                for item in items.iter().filter(|item| item["modality"] == "AUDIO") {
                    self.add_counts(&below("audio_tokens"), &item["tokenCount"]);
                }
            }
            Value::Number(number) => {
                let number = number.as_f64().unwrap_or(0.0);
                match self.counts.iter().position(|(known, _)| known == name) {
                    Some(place) => self.counts[place].1 = self.counts[place].1.max(number),
                    None if self.counts.len() < MOST_COUNTS => self.counts.push((name.to_owned(), number)),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// Whether the usage so far is all that there will be, had the reply ended here.
    pub fn is_final(&self) -> bool {
        !self.counts.is_empty() && !self.is_provisional
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn into_reading(self) -> Reading {
        let extra = |(name, count): &(String, f64)| {
            let known = match name.as_str() {
                "server_tool_use.web_search_requests" => "web_searches",
                "cache_creation.ephemeral_1h_input_tokens" => "cache_write_1h_tokens",
                "prompt_tokens_details.audio_tokens" | "promptTokensDetails.audio_tokens" => "input_audio_tokens",
                "completion_tokens_details.audio_tokens" | "candidatesTokensDetails.audio_tokens" => {
                    "output_audio_tokens"
                }
                _ => return None,
            };
            (*count > 0.0).then_some((known, *count))
        };
        let extras = self.counts.iter().filter_map(extra).collect();
        Reading { usage: Usage::read(self.counts), extras, ..self.reading }
    }
}
