//! The messages that are timed: made up at a given size, or read from the user's file.

use rand::Rng;
use serde_json::{Value, json};

use crate::{
    a2a::{
        self, AgentCard, Artifact, ArtifactUpdate, Capabilities, Content, Dialect, Event, Interface, Message, Part,
        Role, SendRequest, Skill, Task, TaskState, TaskStatus, Timestamp,
    },
    base::{diagnostic::Diagnostic, random::Key},
};

/// With what JSON has to escape, and what isn't ASCII, about as often as a model's answer has them.
const PROSE: &str = "Revenue grew by 12% in the third quarter, mostly in the café segment, while costs stayed flat. \
    The board called the result \"encouraging\" and asked for a forecast by region before the end of the year.\n";
const TASK_ID: &str = "0c9d7a52-6f1e-4b7a-9a33-5e2d8c41f607";
const CONTEXT_ID: &str = "7be01f94-3d28-4c55-8e16-a90b47c3d2e8";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// A request with the payload in its message
    Send,
    /// A finished task with the payload in its artifact, and two messages of history
    Task,
    /// An artifact's chunk in a stream
    Event,
    /// An agent card with five skills, and no payload
    Card,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Payload {
    /// Prose
    Text,
    /// A table of small records
    Data,
    /// Random bytes
    Raw,
}

/// One message, apart from any binding.
#[derive(Clone, Debug, PartialEq)]
pub enum Specimen {
    Request(a2a::Request),
    Reply(a2a::Reply),
    Event(Event),
}

pub struct Workload {
    pub shape: Shape,
    pub payload: Option<Payload>,
    /// Bytes of payload or, without one, of the message as compact JSON.
    pub size: usize,
    pub specimen: Specimen,
}

impl Payload {
    /// Text and raw bytes are `size` long, and so is the JSON of data.
    fn part(self, size: usize) -> Part {
        let content = match self {
            Self::Text => {
                let mut text = PROSE.repeat(size / PROSE.len());
                text.extend(PROSE.chars().filter(char::is_ascii).chain(['.']).take(size - text.len()));
                Content::Text(text)
            }
            Self::Data => Content::Data(a2a::value_from_json(&table(size))),
            Self::Raw => {
                let mut bytes = vec![0; size];
                Key::seeded(0).rng().fill_bytes(&mut bytes);
                Content::Raw(bytes.into())
            }
        };
        Part { content: Some(content), ..Part::default() }
    }
}

fn table(size: usize) -> Value {
    let whole = |note: &str, rows: Vec<Value>| Value::from_iter([("note", note.into()), ("rows", Value::Array(rows))]);
    let mut left = size.saturating_sub(whole("", Vec::new()).to_string().len());
    let mut rows = Vec::new();
    for id in 0_u32.. {
        let row = json!({ "id": id, "name": format!("item {id}"), "price": f64::from(id % 997) + 0.25, "tags": ["new", "sale"] });
        let Some(rest) = left.checked_sub(row.to_string().len() + usize::from(id > 0)) else { break };
        rows.push(row);
        left = rest;
    }
    whole(&"x".repeat(left), rows)
}

fn message(number: u8, role: Role, part: Part) -> Message {
    let message_id = format!("5f3a8c10-92b4-4e6d-b7c1-0d84e29a6b{number:02}");
    Message { message_id, role: role.into(), parts: vec![part], ..Message::default() }
}

fn artifact(part: Part) -> Artifact {
    Artifact { artifact_id: "artifact-1".to_owned(), parts: vec![part], ..Artifact::default() }
}

fn task(part: Part) -> Task {
    let timestamp = Some(Timestamp { seconds: 1_800_000_000, nanos: 123_000_000 });
    Task {
        id: TASK_ID.to_owned(),
        context_id: CONTEXT_ID.to_owned(),
        status: TaskStatus { state: TaskState::Completed.into(), message: None, timestamp },
        artifacts: vec![artifact(part)],
        history: vec![
            message(1, Role::User, Part::text("Summarise the quarterly report.")),
            message(2, Role::Agent, Part::text("Reading it now.")),
        ],
        metadata: None,
    }
}

fn card() -> AgentCard {
    let interface = |dialect: Dialect| Interface {
        url: "https://agents.example.com/analyst".to_owned(),
        protocol_binding: dialect.binding().to_owned(),
        protocol_version: dialect.version().to_owned(),
        ..Interface::default()
    };
    let skill = |name: &str| Skill {
        id: name.to_owned(),
        name: name.to_owned(),
        description: format!("Can {name} financial reports, given as text or as tables."),
        tags: vec!["finance".to_owned(), name.to_owned()],
        examples: vec![format!("Please {name} the quarterly report.")],
        input_modes: vec!["text/plain".to_owned()],
        output_modes: vec!["text/plain".to_owned()],
        ..Skill::default()
    };
    AgentCard {
        name: "analyst".to_owned(),
        description: "Reads financial reports and answers questions about them.".to_owned(),
        version: "1.0.0".to_owned(),
        supported_interfaces: Dialect::ALL.map(interface).into(),
        capabilities: Capabilities { streaming: Some(true), ..Capabilities::default() },
        default_input_modes: vec!["text/plain".to_owned()],
        default_output_modes: vec!["text/plain".to_owned()],
        skills: ["summarise", "compare", "forecast", "translate", "check"].map(skill).into(),
        ..AgentCard::default()
    }
}

impl Workload {
    /// A card has no payload, so it is the same for any.
    pub fn new(shape: Shape, payload: Payload, size: usize) -> Self {
        let specimen = match shape {
            Shape::Card => return Self::of(Specimen::Reply(a2a::Reply::Card(Box::new(card())))),
            Shape::Send => {
                let message = message(1, Role::User, payload.part(size));
                Specimen::Request(a2a::Request::Send(SendRequest { message, ..SendRequest::default() }))
            }
            Shape::Task => Specimen::Reply(a2a::Reply::Sent(Event::Task(task(payload.part(size))))),
            Shape::Event => Specimen::Event(Event::ArtifactUpdate(ArtifactUpdate {
                task_id: TASK_ID.to_owned(),
                context_id: CONTEXT_ID.to_owned(),
                artifact: artifact(payload.part(size)),
                append: true,
                ..ArtifactUpdate::default()
            })),
        };
        Self { shape, payload: Some(payload), size, specimen }
    }

    fn of(specimen: Specimen) -> Self {
        let (shape, json) = match &specimen {
            Specimen::Request(a2a::Request::Send(send)) => (Shape::Send, serde_json::to_vec(send)),
            Specimen::Reply(a2a::Reply::Card(card)) => (Shape::Card, serde_json::to_vec(card)),
            Specimen::Reply(a2a::Reply::Sent(task)) => (Shape::Task, serde_json::to_vec(task)),
            Specimen::Event(event) => (Shape::Event, serde_json::to_vec(event)),
            _ => unreachable!("no other is made or read"),
        };
        Self { shape, payload: None, size: json.map_or(0, |json| json.len()), specimen }
    }

    /// A send, a message, a task, an event or a card: in A2A 1.0 or 0.3, in a JSON-RPC envelope or not.
    pub fn read(text: &str) -> Result<Self, Diagnostic> {
        let diagnostic = |what: &dyn std::fmt::Display| {
            Diagnostic::new(what.to_string(), "give one A2A message, send, task, event or card, as JSON")
        };
        // An event that was copied from a stream still has its field's name.
        let text = text.trim_start().trim_start_matches("data:");
        let whole: Value = serde_json::from_str(text).map_err(|error| diagnostic(&error))?;
        let inner = whole.get("params").or(whole.get("result")).unwrap_or(&whole);
        let has = |key| inner.get(key).is_some();
        let send = |send: SendRequest| match send.message.parts.iter().all(|part| part.content.is_none()) {
            true => Err(serde::de::Error::custom("the message has no part with text, raw, url or data")),
            false => Ok(Specimen::Request(a2a::Request::Send(send))),
        };
        let specimen = if has("skills") || has("capabilities") {
            a2a::read_card(inner).map(|card| Specimen::Reply(a2a::Reply::Card(Box::new(card))))
        } else if has("parts") {
            serde_json::from_value(inner.clone())
                .and_then(|message| send(SendRequest { message, ..SendRequest::default() }))
        } else if has("message") && whole.get("result").is_none() {
            serde_json::from_value(inner.clone()).and_then(send)
        } else {
            Ok(
                match a2a::decode_webhook(text.as_bytes())
                    .map_err(|fault| diagnostic(&crate::base::text::shorten(&fault.detail, 80)))?
                {
                    task @ Event::Task(_) => Specimen::Reply(a2a::Reply::Sent(task)),
                    event => Specimen::Event(event),
                },
            )
        };
        specimen.map(Self::of).map_err(|error| diagnostic(&error))
    }
}
