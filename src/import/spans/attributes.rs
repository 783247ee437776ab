//! What a span's attributes say of it, in the conventions of OpenTelemetry, OpenInference, Langfuse and OpenLLMetry.

use std::borrow::Cow;

use super::{
    json::Json,
    span::{Kind, Names, Role, Span},
};
use crate::base::usage::Usage;

const ROLE_KEYS: [&str; 4] =
    ["gen_ai.operation.name", "openinference.span.kind", "langfuse.observation.type", "traceloop.span.kind"];
const AGENT_KEYS: [&str; 3] = ["gen_ai.agent.name", "agent.name", "traceloop.entity.name"];
const TOOL_KEYS: [&str; 3] = ["gen_ai.tool.name", "tool.name", "traceloop.entity.name"];
const WORKFLOW_KEYS: [&str; 3] = ["gen_ai.workflow.name", "workflow.name", "traceloop.entity.name"];
const MODEL_KEYS: [&str; 5] = [
    "gen_ai.request.model",
    "gen_ai.response.model",
    "llm.model_name",
    "embedding.model_name",
    "langfuse.observation.model.name",
];
const PATH_KEYS: [&str; 5] = ["url.path", "http.target", "http.route", "url.full", "http.url"];

/// Tools that are a framework's bookkeeping: ADK's summary of parallel calls, and its hand-over to an agent.
const NO_TOOLS: [&str; 3] = ["(merged tools)", "(merged)", "transfer_to_agent"];
const PROBES: [&str; 11] = [
    "health",
    "healthz",
    "healthcheck",
    "ready",
    "readyz",
    "readiness",
    "live",
    "livez",
    "liveness",
    "ping",
    "metrics",
];

/// Whether an attribute is one that is read, other than a count of tokens. None of them holds a prompt.
pub fn is_descriptive(key: &str) -> bool {
    const OTHERS: [&str; 9] = [
        "service.name",
        "service.instance.id",
        "host.name",
        "http.request.method",
        "http.method",
        "error.type",
        "a2a.task.state",
        "hopmeter.outcome",
        "langfuse.observation.usage_details",
    ];
    [&ROLE_KEYS[..], &AGENT_KEYS, &TOOL_KEYS, &WORKFLOW_KEYS, &MODEL_KEYS, &PATH_KEYS, &OTHERS]
        .iter()
        .any(|keys| keys.contains(&key))
}

#[derive(Default)]
pub struct Attributes<'a> {
    /// Nested objects are flattened to dotted keys.
    values: Vec<(Cow<'a, str>, Json<'a>)>,
    pub has_error: bool,
}

impl<'a> Attributes<'a> {
    /// Takes an object, or a list of keys and values.
    pub fn add_all(&mut self, all: Json<'a>) {
        all.each_entry(|key, value| self.add(key.0, value));
        // Zipkin's tag means an error even if it is empty, and empty values are passed over.
        self.has_error |= all.has_empty("error");
        for pair in all.items() {
            let (mut name, mut value) = (None, None);
            pair.each_entry(|key, found| {
                if key.is("key") {
                    name = Some(found.text());
                } else if !key.is("type") && !key.is("vtype") {
                    value = untyped(found);
                }
            });
            if let Some((name, value)) = name.zip(value) {
                self.add(name, value);
            }
        }
    }

    pub fn add(&mut self, key: Cow<'a, str>, value: Json<'a>) {
        const LONGEST_KEY: usize = 100;
        if !value.is_object() {
            self.has_error |= key == "error" && !value.text().eq_ignore_ascii_case("false");
            self.values.push((key, value));
        } else if key.len() < LONGEST_KEY {
            value.each_entry(|inner, value| self.add(format!("{key}.{}", inner.0).into(), value));
        }
    }

    pub fn get(&self, key: &str) -> Option<Json<'a>> {
        self.values.iter().find(|(known, _)| known == key).map(|(_, value)| *value)
    }

    fn text(&self, keys: &[&str]) -> Option<Cow<'a, str>> {
        keys.iter().find_map(|key| self.get(key)).map(Json::text)
    }

    pub fn usage(&self) -> Option<Usage> {
        // A bare `input` or `total` may count anything.
        let counts = self.values.iter().filter(|(key, _)| ["oken", "usage"].iter().any(|word| key.contains(word)));
        read_usage(counts).or_else(|| Self::usage_in(self.get("langfuse.observation.usage_details")?))
    }

    /// From an object of counts, which may be written within a string.
    pub fn usage_in(counts: Json<'_>) -> Option<Usage> {
        let text = counts.text();
        let mut flat = Attributes::default();
        flat.add_all(Json::parse(&text)?);
        read_usage(flat.values.iter())
    }

    /// `stated_role` is what the format says outside the attributes.
    pub fn describe(&self, span: &mut Span, label: &str, stated_role: Option<&str>, names: &mut Names) {
        let stated = ROLE_KEYS.iter().filter_map(|key| self.get(key)).map(Json::text).chain(stated_role.map(Cow::from));
        let (operation, rest) = label.split_once(' ').unwrap_or((label, ""));
        let is_operation = matches!(operation, "invoke_agent" | "invoke_workflow" | "execute_tool" | "tools/call");
        let mut words = stated.chain(is_operation.then_some(operation.into()));
        let word = words.find(|word| role(word) != Role::Other).unwrap_or_default();
        let role = role(&word);
        span.role = role;
        let keys: &[&str] = match role {
            Role::Agent => &AGENT_KEYS,
            Role::Tool => &TOOL_KEYS,
            Role::Workflow => &WORKFLOW_KEYS,
            _ => &[],
        };
        if !keys.is_empty() {
            let given = self.text(keys);
            // OpenInference names ADK's spans as in `agent_run [planner]`.
            let bracketed = rest.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            let name = given.as_deref().or(bracketed).unwrap_or(if is_operation { rest } else { label });
            span.name = names.add(name);
            span.is_doubtful = role == Role::Agent
                && word != "invoke_agent"
                && given.is_none()
                && name.to_ascii_lowercase().contains("agent");
            if role == Role::Tool && NO_TOOLS.contains(&name) {
                span.role = Role::Other;
            }
        }
        span.model = names.add(&self.text(&MODEL_KEYS).unwrap_or_default());
        span.by_hopmeter = self.get("hopmeter.outcome").is_some();
        if span.by_hopmeter && self.get("hopmeter.request").is_some() && role == Role::Other {
            span.role = Role::Load;
        }
        // Phoenix and Langfuse drop the kind. Which end of the request it was matters little.
        if span.kind == Kind::Internal && self.text(&["http.request.method", "http.method"]).is_some() {
            span.kind = Kind::Client;
        }
        span.serves_a2a = label.starts_with("a2a.server.");
        span.is_probe = is_probe(label) || self.text(&PATH_KEYS).is_some_and(|path| is_probe(&path));
    }
}

/// The value within OTLP's `{ "intValue": "3" }` or Go's `{ "Type": "INT64", "Value": 3 }`.
fn untyped(value: Json<'_>) -> Option<Json<'_>> {
    let mut inner = Some(value).filter(|value| !value.is_object());
    value.each_entry(|key, found| {
        if !key.is("type") {
            inner = Some(found);
        }
    });
    inner
}

/// Exporters write zeros where they know nothing.
fn read_usage<'v>(values: impl Iterator<Item = &'v (Cow<'v, str>, Json<'v>)>) -> Option<Usage> {
    let counts = values.filter_map(|(key, value)| Some((key, value.number()?)));
    Usage::read(counts).filter(|usage| usage.input + usage.output > 0)
}

fn role(word: &str) -> Role {
    match word.to_ascii_lowercase().as_str() {
        "invoke_agent" | "agent" => Role::Agent,
        "invoke_workflow" | "invoke_graph" | "invoke_swarm" | "workflow" | "chain" => Role::Workflow,
        "execute_tool" | "tool" | "tools/call" => Role::Tool,
        "chat" | "text_completion" | "generate_content" | "embeddings" | "llm" | "generation" | "embedding" => {
            Role::Model
        }
        _ => Role::Other,
    }
}

/// By a span's name or its path.
fn is_probe(text: &str) -> bool {
    let path = text.split('?').next().unwrap_or_default().trim_end_matches('/');
    let last = path.rsplit(['/', ' ', '.']).next().unwrap_or_default();
    path.contains("/.well-known/")
        || matches!(last, "on_get_task" | "GetTask")
        || PROBES.iter().any(|probe| last.eq_ignore_ascii_case(probe))
}
