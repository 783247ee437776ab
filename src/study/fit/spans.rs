//! Reads spans from OTLP JSON, in any of its dialects, and from Jaeger's JSON.

use std::{borrow::Cow, collections::HashMap};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{limits, scenario::Flaw};

const INPUT_KEYS: [&str; 3] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_KEYS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];

#[derive(Default)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub service: String,
    /// Nanoseconds since the Unix epoch.
    pub start: u64,
    pub end: u64,
    pub failed: bool,
    pub role: Role,
    pub tokens: Option<(u64, u64)>,
}

#[derive(Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Other,
    Agent(String),
    Tool(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
struct Document<'a> {
    #[serde(alias = "batches", alias = "resource_spans")]
    resource_spans: Vec<Batch<'a>>,
    /// Tempo's and Jaeger's newer APIs wrap an OTLP document.
    #[serde(alias = "result")]
    trace: Option<Box<Document<'a>>>,
    /// Jaeger's API wraps traces, each with these.
    data: Option<Vec<Document<'a>>>,
    spans: Vec<Written<'a>>,
    processes: HashMap<String, Process>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
struct Batch<'a> {
    resource: Written<'a>,
    #[serde(alias = "instrumentationLibrarySpans", alias = "scope_spans")]
    scope_spans: Vec<Document<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Process {
    service_name: String,
}

/// A span in either format. Attribute values stay unparsed, since most of a file is prompts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
struct Written<'a> {
    #[serde(alias = "traceID", alias = "trace_id")]
    trace_id: String,
    #[serde(alias = "spanID", alias = "span_id")]
    span_id: String,
    #[serde(alias = "parentSpanID", alias = "parent_span_id")]
    parent_span_id: Option<String>,
    references: Option<Vec<Written<'a>>>,
    #[serde(alias = "operationName")]
    name: String,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Value,
    #[serde(alias = "end_time_unix_nano")]
    end_time_unix_nano: Value,
    /// In microseconds.
    start_time: u64,
    duration: u64,
    #[serde(rename = "processID")]
    process_id: String,
    #[serde(alias = "tags")]
    attributes: Option<Vec<Attribute<'a>>>,
    status: Value,
}

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

/// 64-bit integers come as numbers or as strings.
fn whole(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).or_else(|| value.as_f64().map(|number| number as u64))
}

impl Written<'_> {
    fn attribute(&self, key: &str) -> Option<Value> {
        let found = self.attributes.iter().flatten().find(|attribute| attribute.key == key)?;
        match serde_json::from_str(found.value?.get()).ok()? {
            // OTLP names the type: { "intValue": "3" }.
            Value::Object(typed) => typed.into_iter().next().map(|(_, value)| value),
            plain => Some(plain),
        }
    }

    fn text(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| self.attribute(key)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned))
    }

    fn into_span(self, service: &str) -> Span {
        let kind = self.text(&["gen_ai.operation.name", "openinference.span.kind"]).unwrap_or_default();
        let name = |keys: &[&str]| {
            self.text(keys)
                .or_else(|| {
                    Some(self.name.trim_start_matches(&*kind).trim().to_owned()).filter(|name| !name.is_empty())
                })
                .unwrap_or(service.to_owned())
        };
        let role = match kind.as_str() {
            "invoke_agent" | "AGENT" => Role::Agent(name(&["gen_ai.agent.name", "agent.name"])),
            "execute_tool" | "TOOL" => Role::Tool(name(&["gen_ai.tool.name", "tool.name"])),
            _ => Role::Other,
        };
        let [input, output] = [INPUT_KEYS, OUTPUT_KEYS].map(|keys| {
            keys.iter().find_map(|key| whole(&self.attribute(key)?)).map(|count| count.min(limits::TOKENS))
        });
        let code = &self.status["code"];
        let failed = *code == 2
            || *code == "STATUS_CODE_ERROR"
            || self.attribute("error") == Some(true.into())
            || self.text(&["otel.status_code"]).as_deref() == Some("ERROR");
        let start = whole(&self.start_time_unix_nano).unwrap_or(self.start_time.saturating_mul(1000));
        let end = whole(&self.end_time_unix_nano)
            .unwrap_or(start.saturating_add(self.duration.saturating_mul(1000)))
            .max(start);
        let parent = self
            .parent_span_id
            .or(self.references.into_iter().flatten().next().map(|parent| parent.span_id))
            .unwrap_or_default();
        let tokens = input.or(output).map(|_| (input.unwrap_or(0), output.unwrap_or(0)));
        Span {
            trace: self.trace_id,
            id: self.span_id,
            parent,
            service: service.to_owned(),
            start,
            end,
            failed,
            role,
            tokens,
        }
    }
}

impl Document<'_> {
    fn collect(self, service: &str, spans: &mut Vec<Span>) {
        for span in self.spans {
            let service = self.processes.get(&span.process_id).map_or(service, |process| &process.service_name);
            spans.push(span.into_span(service));
        }
        for batch in self.resource_spans {
            let service = batch.resource.text(&["service.name"]).unwrap_or(service.to_owned());
            batch.scope_spans.into_iter().for_each(|scope| scope.collect(&service, spans));
        }
        self.trace
            .map(|inner| *inner)
            .into_iter()
            .chain(self.data.into_iter().flatten())
            .for_each(|inner| inner.collect(service, spans));
    }
}

/// Takes one document, a list of them, or one on each line.
pub fn read(text: &str) -> Result<Vec<Span>, Flaw> {
    let hint = "give OTLP JSON, Jaeger's JSON, or a result.json";
    let documents: serde_json::Result<Vec<Document<'_>>> = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    };
    let mut spans = Vec::new();
    documents
        .map_err(|error| Flaw::new(error.to_string(), hint))?
        .into_iter()
        .for_each(|document| document.collect("agent", &mut spans));
    if let Some(span) = spans.iter().find(|span| span.end - span.start > crate::units::YEAR) {
        return Err(Flaw::new(format!("span `{}` lasts over a year", span.id), "give it a start time, or remove it"));
    }
    if spans.is_empty() { Err(Flaw::new("it holds no spans", hint)) } else { Ok(spans) }
}
