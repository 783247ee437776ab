//! Reads the keys that a `call` step and `[load]` share.

use super::{
    agents::Names,
    dist::{self, Unit},
    field::{Field, Table},
    policy,
};
use crate::{
    base::{limits, units::MILLISECOND},
    import,
    record::Outcome,
    scenario::{Answer, Binding, Body, Call, Content, Http, OnInterrupt, Part, Turns, Version, Via, WireChoice},
};

pub const BINDINGS: [(&str, Binding); 4] =
    [("jsonrpc", Binding::JsonRpc), ("rest", Binding::Rest), ("grpc", Binding::Grpc), ("http+json", Binding::Rest)];
pub const VERSIONS: [(&str, Version); 2] = [("1.0", Version::V1), ("0.3", Version::V03)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Agent,
    Load {
        /// Its trace gives the size of each message.
        traced: bool,
        /// How many turns of a prompt file's conversations it sends at most.
        most_turns: u64,
        /// A budget learns what it costs from its first requests, so those must be a fair sample of its prompts.
        is_sampled: bool,
    },
}

/// With the lengths of its conversations, if its prompts have several turns.
pub fn read(table: &Table<'_>, caller: Caller, names: &Names) -> (Call, Option<Turns>) {
    let most_turns = if let Caller::Load { most_turns, .. } = caller { most_turns } else { 1 };
    let is_sampled = matches!(caller, Caller::Load { is_sampled: true, .. });
    let (content, turns) = read_content(table, most_turns, is_sampled).unzip();
    let failures = &Outcome::NAMES[1..8];
    let is_load = caller != Caller::Agent;
    let policies =
        [("answer", OnInterrupt::Answer), ("abandon", OnInterrupt::Abandon), ("escalate", OnInterrupt::Escalate)];
    let on_interrupt = table.read("on_interrupt", |field| match field.choice(&policies)? {
        OnInterrupt::Escalate if is_load => {
            field.refuse("the load has no caller to escalate to", "use \"answer\" or \"abandon\"")
        }
        policy => Some(policy),
    });
    let call = Call {
        via: table.read("via", |field| field.choice(&Via::NAMES)).unwrap_or_default(),
        poll_every: table.read("poll_every", Field::positive_time).unwrap_or(500 * MILLISECOND),
        content: content.unwrap_or_else(|| match caller {
            Caller::Load { traced: true, .. } => Content::Traced,
            _ => Content::Texts(vec!["Reply with one short sentence.".to_owned()]),
        }),
        metadata: table.read("metadata", read_metadata),
        request_metadata: table.read("request_metadata", read_metadata),
        answers: table.each("answers", read_answer),
        wire: read_wire(table),
        timeout: table.read("timeout", Field::positive_time),
        retries: table.read("retries", |field| field.whole(0..=limits::RETRIES)).unwrap_or(0),
        backoff: table.read("backoff", Field::time).unwrap_or(100 * MILLISECOND),
        retry_on: match table.get("retry_on") {
            Some(_) => table.each("retry_on", |field| field.choice(failures)),
            None => failures.iter().map(|(_, outcome)| *outcome).collect(),
        },
        retry_budget: table.read("retry_budget", Field::share),
        obey_retry_after: table.flag("retry_after", true),
        breaker: table.read("breaker", policy::read_breaker),
        fallback: table.read("fallback", |field| names.resolve(field.text()?, field)),
        deadline: table.read("deadline", Field::positive_time),
        forward: (!is_load).then(|| table.read("forward", read_forward)).flatten().unwrap_or(0.0),
        returns: (!is_load)
            .then(|| table.read("returns", |field| dist::read(field, dist::Unit::Count(limits::TOKENS))))
            .flatten(),
        hedge: table.read("hedge", Field::time),
        cancel: table.flag("cancel", is_load),
        on_interrupt: on_interrupt.unwrap_or(if is_load { OnInterrupt::Answer } else { OnInterrupt::Escalate }),
        answer_time: table.read("answer", dist::time).unwrap_or_default(),
        max_turns: table.read("max_turns", |field| field.whole(0..=60_000)).unwrap_or(32),
    };
    (call, turns.flatten())
}

fn read_metadata(field: &Field<'_>) -> Option<serde_json::Value> {
    if field.is_table() {
        Some(field.json())
    } else {
        field.refuse("metadata is a table", "write { user_id = \"ada\" }")
    }
}

fn read_forward(field: &Field<'_>) -> Option<f64> {
    field.json().as_bool().map(f64::from).or_else(|| field.share())
}

fn read_wire(table: &Table<'_>) -> WireChoice {
    let binding = table.read("binding", |field| field.choice(&BINDINGS));
    let version = table.read("protocol", |field| match (field.choice(&VERSIONS)?, binding) {
        (Version::V03, Some(Binding::Grpc)) => field.refuse("0.3 is not spoken over gRPC", "remove `binding`"),
        (version, _) => Some(version),
    });
    let http = table.read("http", |field| {
        match (field.choice(&[("1.1", Http::One), ("2", Http::Two), ("1", Http::One)])?, binding) {
            (Http::One, Some(Binding::Grpc)) => field.refuse("gRPC needs HTTP/2", "remove `http`"),
            (http, _) => Some(http),
        }
    });
    WireChoice { binding, version, http }
}

fn read_content(table: &Table<'_>, most_turns: u64, is_sampled: bool) -> Option<(Content, Option<Turns>)> {
    let (kind, field) = table.one_of(&["text", "bytes", "prompts", "parts"])?;
    if field.items().is_empty() {
        return field.refuse("the list is empty", "give at least one, or remove the key");
    }
    let content = match kind {
        "text" => {
            let texts = table.each("text", |field| {
                field.spelling("text", "\"hello\"").map(|number| field.json().as_str().map_or(number, str::to_owned))
            });
            // The texts of a conversation's turns follow each other.
            Some(Content::Texts(if is_sampled && !table.has("turns") { spread(texts) } else { texts }))
        }
        "bytes" => dist::read(&field, Unit::Bytes).map(Content::Filler),
        "parts" => Some(Content::Parts(table.each("parts", read_part))),
        _ => return read_prompts(&field, most_turns, is_sampled),
    };
    Some((content?, None))
}

/// Reorders items so that the first few, however many, lie evenly over the whole list. The first stays first.
fn spread<T>(items: Vec<T>) -> Vec<T> {
    /// Steps of the golden ratio fall in with no pattern that repeats in the list.
    const STEP: f64 = 0.618_033_988_749_895;
    let mut turns: Vec<_> = (0..items.len()).collect();
    turns.sort_by(|a, b| (*a as f64 * STEP).fract().total_cmp(&(*b as f64 * STEP).fract()));
    let mut placed: Vec<_> = turns.into_iter().zip(items).collect();
    placed.sort_by_key(|(turn, _)| *turn);
    placed.into_iter().map(|(_, item)| item).collect()
}

fn read_prompts(field: &Field<'_>, most_turns: u64, is_sampled: bool) -> Option<(Content, Option<Turns>)> {
    let (path, column) = if field.is_table() {
        let source = field.table()?;
        let column = source.read("column", Field::text);
        (source.require("file", "\"prompts.csv\"", Field::file)?, column)
    } else {
        (field.file()?, None)
    };
    let mut conversations = field.accept(import::read_prompts(&path, column))?;
    if is_sampled {
        conversations = spread(conversations);
    }
    let has_several_turns = conversations.iter().any(|turns| turns.len() > 1);
    for turns in &mut conversations {
        turns.truncate(most_turns as usize);
    }
    let turns = has_several_turns.then(|| Turns::new(conversations.iter().map(|turns| turns.len() as u64)));
    Some((Content::Texts(conversations.concat()), turns))
}

/// Text, or a table with one of `text`, `data`, `file`, `raw` and `url`.
pub fn read_part(field: &Field<'_>) -> Option<Part> {
    if !field.is_table() {
        return Some(Part { body: Body::Text(field.string()?), filename: String::new(), media_type: String::new() });
    }
    let table = field.table()?;
    let mut filename = table.read("filename", Field::string);
    let media_type = table.read("media_type", Field::string).unwrap_or_default();
    let Some((kind, content)) = table.one_of(&["text", "data", "file", "raw", "url"]) else {
        return field.refuse("the part has no content", "add one of text, data, file, raw and url");
    };
    let body = match kind {
        "text" => Body::Text(content.string()?),
        "data" => Body::Data(content.json()),
        "raw" => Body::Raw(content.string()?.into()),
        "url" => Body::Url(content.string()?),
        _ => {
            let path = content.file()?;
            filename = filename.or_else(|| Some(path.file_name()?.to_string_lossy().into_owned()));
            Body::Raw(content.accept(import::read_bytes(&path, limits::PAYLOAD_BYTES))?.into())
        }
    };
    Some(Part { body, filename: filename.unwrap_or_default(), media_type })
}

fn read_answer(field: &Field<'_>) -> Option<Answer> {
    if !field.is_table() {
        return Some(Answer { question: None, text: field.string()? });
    }
    let table = field.table()?;
    Some(Answer {
        question: table.read("question", Field::pattern),
        text: table.require("text", "\"yes\"", Field::string)?,
    })
}
