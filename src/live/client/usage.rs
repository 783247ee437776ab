//! Finds the tokens that an agent reports, wherever its framework puts them, and counts each once.
//!
//! A2A has no field for usage. Frameworks put it in the metadata of a task, an event, a status message,
//! an artifact or a message: for each model call, for a whole turn, or as a running total.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::{
    a2a::{Event, Kind, Message, Role, Struct, TaskState, Value},
    limits,
    scenario::UsageKey,
};

const TOTAL_KEYS: [&str; 1] = ["kagent_usage_total"];
/// kagent repeats its last model call's usage on the status that ends the turn.
const REPEATED_KEY: &str = "kagent_usage_metadata";
const CALL_KEYS: [&str; 8] = [
    "adk_usage_metadata",
    REPEATED_KEY,
    "usage",
    "usage_metadata",
    "usageMetadata",
    "token_usage",
    "tokenUsage",
    "tokens",
];
/// On a partial event, usage is a preview of what a later one reports.
const PARTIAL_FLAGS: [&str; 2] = ["kagent_partial", "adk_partial"];

/// Field names in lower case with no punctuation. Cached tokens are already part of the input.
const INPUT_FIELDS: [&str; 7] = [
    "prompttokencount",
    "tooluseprompttokencount",
    "inputtokens",
    "prompttokens",
    "tokensin",
    "genaiusageinputtokens",
    "genaiusageprompttokens",
];
const OUTPUT_FIELDS: [&str; 7] = [
    "candidatestokencount",
    "thoughtstokencount",
    "outputtokens",
    "completiontokens",
    "tokensout",
    "genaiusageoutputtokens",
    "genaiusagecompletiontokens",
];
const TOTAL_FIELDS: [&str; 2] = ["totaltokencount", "totaltokens"];
/// Google counts these beside its main figure; every other name is a synonym for it.
const ADDITIONAL_FIELDS: [&str; 2] = ["tooluseprompttokencount", "thoughtstokencount"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    /// Only a total was given, and it stands in `input`.
    pub is_total: bool,
}

impl Tokens {
    fn plus(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            is_total: self.is_total || other.is_total,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Call { tokens: Tokens, may_repeat: bool },
    RunningTotal(Tokens),
}

/// One task's usage.
#[derive(Default)]
pub struct Meter {
    sum: Tokens,
    running_total: Tokens,
    /// What [`Self::take_new`] has handed out; `None` until there is a report.
    taken: Option<Tokens>,
    has_news: bool,
    /// The last call counted in this turn, and in any.
    this_turn: Option<Tokens>,
    last: Option<Tokens>,
    turn_sum: Tokens,
    /// This turn's usage has come on messages or artifacts.
    on_content: bool,
    /// Hashes of the messages and artifacts whose usage is counted, since snapshots show them again.
    counted: FxHashSet<u64>,
}

fn number(value: &Value) -> Option<u64> {
    let number = match value.kind.as_ref()? {
        Kind::NumberValue(number) => *number,
        Kind::StringValue(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    (0.0..=limits::TOKENS as f64).contains(&number).then(|| number.round() as u64)
}

fn is_named(key: &str, name: &str) -> bool {
    key.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase()).eq(name.bytes())
}

fn from_fields(fields: &Struct) -> Option<Tokens> {
    let side = |names: &[&str]| {
        let found = fields
            .fields
            .iter()
            .filter_map(|(key, value)| Some((names.iter().find(|name| is_named(key, name))?, number(value)?)));
        let (main, more) =
            found.fold((None, None), |(main, more), (name, count)| match ADDITIONAL_FIELDS.contains(name) {
                true => (main, Some(count)),
                false => (main.max(Some(count)), more),
            });
        main.or(more).map(|_| main.unwrap_or(0) + more.unwrap_or(0))
    };
    let (input, output) = (side(&INPUT_FIELDS), side(&OUTPUT_FIELDS));
    let total = if input.is_some() && output.is_some() { None } else { side(&TOTAL_FIELDS) };
    input.or(output).or(total)?;
    let is_total = input.or(output).is_none();
    let input = input.unwrap_or(total.unwrap_or(0).saturating_sub(output.unwrap_or(0)));
    Some(Tokens { input, output: output.unwrap_or(total.unwrap_or(0).saturating_sub(input)), is_total })
}

fn from_value(value: &Value) -> Option<Tokens> {
    match value.kind.as_ref()? {
        Kind::StructValue(fields) => from_fields(fields),
        Kind::StringValue(json) if json.starts_with('{') => {
            from_value(&crate::a2a::value_from_json(&serde_json::from_str(json).ok()?))
        }
        _ => number(value).map(|input| Tokens { input, output: 0, is_total: true }),
    }
}

/// A key may itself hold dots, as `gen_ai.usage.input_tokens` and extension addresses do.
fn at_path<'a>(fields: &'a Struct, path: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| match fields.fields.get(&path[..dot])?.kind.as_ref()? {
        Kind::StructValue(inner) => at_path(inner, &path[dot + 1..]),
        _ => None,
    };
    fields.fields.get(path).or_else(|| path.match_indices('.').find_map(nested))
}

fn read(metadata: Option<&Struct>, key: Option<&UsageKey>) -> Option<Reading> {
    let metadata = metadata?;
    let get = |key: &str| metadata.fields.get(key);
    if PARTIAL_FLAGS.iter().any(|flag| get(flag).is_some_and(|flag| flag.kind == Some(Kind::BoolValue(true)))) {
        return None;
    }
    if let Some(key) = key {
        let count = |path| at_path(metadata, path).and_then(number);
        let tokens = match key.output.as_deref().map(|output| (count(&key.input), count(output))) {
            Some((None, None)) => return None,
            Some((input, output)) => Tokens { input: input.unwrap_or(0), output: output.unwrap_or(0), is_total: false },
            None => from_value(at_path(metadata, &key.input)?)?,
        };
        return Some(if key.running_total {
            Reading::RunningTotal(tokens)
        } else {
            Reading::Call { tokens, may_repeat: key.input == REPEATED_KEY }
        });
    }
    let total = TOTAL_KEYS.iter().find_map(|key| from_value(get(key)?)).map(Reading::RunningTotal);
    let call = || {
        CALL_KEYS
            .iter()
            .find_map(|&key| Some(Reading::Call { tokens: from_value(get(key)?)?, may_repeat: key == REPEATED_KEY }))
    };
    total.or_else(call).or_else(|| Some(Reading::Call { tokens: from_fields(metadata)?, may_repeat: false }))
}

impl Meter {
    pub fn start_turn(&mut self) {
        (self.this_turn, self.turn_sum, self.on_content) = (None, Tokens::default(), false);
    }

    pub fn see(&mut self, event: &Event, key: Option<&UsageKey>) {
        let state = event.status().map(crate::a2a::TaskStatus::state);
        let ends_turn = state.is_some_and(TaskState::ends_turn);
        let own = read(event.metadata(), key);
        let mut inner = false;
        match event {
            Event::Message(message) => {
                self.see_message(message, key);
                return;
            }
            Event::StatusUpdate(update) => {
                inner = update.status.message.as_ref().is_some_and(|message| self.see_message(message, key))
            }
            Event::ArtifactUpdate(update) => {
                if let Some(reading) = read(update.artifact.metadata.as_ref(), key) {
                    self.first_sight(("artifact", &update.artifact.artifact_id));
                    self.count(reading);
                    inner = true;
                }
            }
            Event::Task(task) => {
                task.history
                    .iter()
                    .chain(task.status.message.as_deref())
                    .for_each(|message| _ = self.see_message(message, key));
                for artifact in &task.artifacts {
                    let reading = read(artifact.metadata.as_ref(), key)
                        .filter(|_| self.first_sight(("artifact", &artifact.artifact_id)));
                    reading.inspect(|&reading| self.count(reading));
                }
            }
        }
        self.on_content |= inner;
        let Some(Reading::Call { tokens, may_repeat }) = own else {
            return own.into_iter().for_each(|total| self.count(total));
        };
        let is_echo = match event {
            // A task's metadata holds the last report again, and keeps it into a turn that makes none.
            Event::Task(_) => {
                !ends_turn
                    || self.this_turn.is_some()
                    || state == Some(TaskState::Canceled) && self.last == Some(tokens)
            }
            // The status that ends a turn may repeat its last report, or sum up several.
            _ if self.this_turn == Some(tokens) => inner || ends_turn && (may_repeat || self.on_content),
            _ => inner || ends_turn && self.this_turn.is_some() && self.turn_sum == tokens,
        };
        if !is_echo {
            self.count(Reading::Call { tokens, may_repeat });
        }
    }

    /// Returns whether the message has usage on it, new or not.
    fn see_message(&mut self, message: &Message, key: Option<&UsageKey>) -> bool {
        let Some(reading) = read(message.metadata.as_ref().filter(|_| message.role() != Role::User), key) else {
            return false;
        };
        let tokens = match reading {
            Reading::Call { tokens, .. } | Reading::RunningTotal(tokens) => tokens,
        };
        if self.first_sight((&message.message_id, tokens.input, tokens.output)) {
            self.count(reading);
        }
        true
    }

    fn first_sight(&mut self, what: impl Hash) -> bool {
        self.counted.len() > limits::COUNT as usize || self.counted.insert(FxBuildHasher.hash_one(what))
    }

    fn count(&mut self, reading: Reading) {
        self.has_news = true;
        match reading {
            Reading::RunningTotal(total) => self.running_total = most(self.running_total, total),
            Reading::Call { tokens, .. } => {
                (self.sum, self.turn_sum) = (self.sum.plus(tokens), self.turn_sum.plus(tokens));
                (self.this_turn, self.last) = (Some(tokens), Some(tokens));
            }
        }
    }

    /// What has been reported since the last call. A report of zero is still a report.
    pub fn take_new(&mut self) -> Option<Tokens> {
        std::mem::take(&mut self.has_news).then(|| {
            let all = most(self.sum, self.running_total);
            let before = self.taken.replace(all).unwrap_or_default();
            Tokens { input: all.input - before.input, output: all.output - before.output, ..all }
        })
    }
}

fn most(a: Tokens, b: Tokens) -> Tokens {
    Tokens { input: a.input.max(b.input), output: a.output.max(b.output), is_total: a.is_total || b.is_total }
}
