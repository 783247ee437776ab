//! Traced requests in OTLP's JSON encoding, with the attribute names of OpenTelemetry's GenAI conventions.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Origin, collector::resource_attributes};
use crate::{
    base::{
        text::printable,
        units::{Nanos, millis},
    },
    record::{Activity, Outcome, RequestTrace, Span},
};

/// The service that the load's spans belong to. Each agent is a service too.
const LOAD: &str = "hopmeter";
const KIND_SERVER: u8 = 2;
const KIND_CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

/// Whole traces, with their spans by service.
#[derive(Default)]
pub struct Batch {
    services: IndexMap<String, Vec<Value>>,
    spans: usize,
}

fn attribute(key: &str, value: impl serde::Serialize) -> Value {
    let value = match json!(value) {
        Value::Bool(flag) => json!({ "boolValue": flag }),
        Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
        Value::Number(number) => json!({ "intValue": number.to_string() }),
        text => json!({ "stringValue": printable(text.as_str().unwrap_or_default()) }),
    };
    json!({ "key": key, "value": value })
}

/// Zero is no id, on the wire as here.
fn span_id(id: u64) -> String {
    format!("{:016x}", id.max(1))
}

fn time_in(span: &Span, wanted: Activity) -> f64 {
    let ends = span.activities.iter().skip(1).map(|(time, _)| *time).chain([span.end_ns]);
    let stretches = span.activities.iter().zip(ends).filter(|((_, activity), _)| *activity == wanted);
    millis(stretches.map(|((from, _), to)| to.saturating_sub(*from)).sum())
}

fn task_attributes(span: &Span, origin: &Origin) -> Vec<Value> {
    let mut attributes = vec![
        attribute("gen_ai.operation.name", "invoke_agent"),
        attribute("gen_ai.agent.name", &span.agent),
        attribute("hopmeter.depth", span.depth),
        attribute("hopmeter.attempt", span.reason),
        attribute("hopmeter.used", span.used),
    ];
    if !span.tokens_partial {
        attributes.push(attribute("gen_ai.usage.input_tokens", span.tokens_in));
        attributes.push(attribute("gen_ai.usage.output_tokens", span.tokens_out));
        if span.tokens_cached > 0 {
            attributes.push(attribute("gen_ai.usage.cache_read.input_tokens", span.tokens_cached));
        }
    }
    attributes.extend((!span.usd_partial).then(|| attribute("hopmeter.cost.usd", span.usd)));
    if !origin.is_real(span) {
        attributes.push(attribute("hopmeter.queue_ms", time_in(span, Activity::Queue)));
        attributes.push(attribute("hopmeter.work_ms", time_in(span, Activity::Work)));
    }
    attributes
}

impl Batch {
    pub fn spans(&self) -> usize {
        self.spans
    }

    pub fn add(&mut self, trace: &RequestTrace, origin: &Origin) {
        let trace_id = origin.trace_id(trace.request);
        let root = trace_id as u64;
        let mut add =
            |service: &str, mut span: Value, times: [Nanos; 2], outcome: Outcome, mut attributes: Vec<Value>| {
                attributes.push(attribute("hopmeter.outcome", outcome));
                // A task that was called off, or left waiting, did nothing wrong.
                let was_left = matches!(outcome, Outcome::Canceled | Outcome::Abandoned | Outcome::Unfinished);
                if outcome != Outcome::Completed && !(was_left && span.get("parentSpanId").is_some()) {
                    attributes.push(attribute("error.type", outcome));
                    span["status"] = json!({ "code": STATUS_ERROR, "message": outcome });
                }
                let [start, end] = times.map(|time| origin.start.saturating_add(time).to_string().into());
                (span["startTimeUnixNano"], span["endTimeUnixNano"]) = (start, end);
                (span["traceId"], span["attributes"]) = (format!("{trace_id:032x}").into(), attributes.into());
                self.services.entry(service.to_owned()).or_default().push(span);
                self.spans += 1;
            };
        let request = json!({ "spanId": span_id(root), "name": "request", "kind": KIND_CLIENT });
        add(
            LOAD,
            request,
            [trace.due_ns, trace.end_ns],
            trace.outcome,
            vec![attribute("hopmeter.request", trace.request)],
        );
        for span in &trace.spans {
            let parent = span.parent.and_then(|place| trace.spans.get(place)).map_or(root, |caller| caller.id);
            let task = json!({
                "spanId": span_id(span.id),
                "parentSpanId": span_id(parent),
                "name": format!("invoke_agent {}", printable(&span.agent)),
                // A real agent is seen from outside, and its own spans go below this one.
                "kind": if origin.is_real(span) { KIND_CLIENT } else { KIND_SERVER },
            });
            add(&span.agent, task, [span.start_ns, span.end_ns], span.outcome, task_attributes(span, origin));
        }
    }

    /// One `ExportTraceServiceRequest`, on one line.
    pub fn into_json(self, origin: &Origin) -> String {
        let from_environment = resource_attributes();
        let resource = |(service, spans): (String, Vec<Value>)| {
            let mut scope = json!({ "scope": { "name": "hopmeter", "version": env!("CARGO_PKG_VERSION") } });
            scope["spans"] = spans.into();
            let mut attributes = vec![attribute("service.name", service), attribute("hopmeter.mode", origin.mode)];
            attributes.extend(from_environment.iter().map(|(key, value)| attribute(key, value)));
            Value::from_iter([("resource", json!({ "attributes": attributes })), ("scopeSpans", vec![scope].into())])
        };
        Value::from_iter([("resourceSpans", self.services.into_iter().map(resource).collect::<Value>())]).to_string()
    }
}
