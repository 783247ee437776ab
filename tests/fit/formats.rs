//! One system gives one scenario, in each exporter's spelling.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use crate::{spans::*, support::assert_near};

/// Every fourth request fails, after all its work.
fn system() -> Vec<Span> {
    placed(TRACES, |request| {
        [
            agent(1, 0, "front", (0, 1000)).on("front").failed(request % 4 == 0),
            chat(2, 1, 100, (0, 200)).cached(40).on("front"),
            agent(3, 1, "expert", (200, 1000)).on("front"),
            http(4, 3, CLIENT, (205, 995)).on("front"),
            http(5, 4, SERVER, (210, 990)).on("back"),
            agent(6, 5, "back", (215, 985)).on("back"),
            chat(7, 6, 200, (220, 800)).on("back"),
            tool(8, 6, "look", (800, 980)).on("back"),
        ]
    })
}

#[track_caller]
fn assert_is_the_system(texts: &[String]) {
    let fitted = fit_files(texts);
    fitted.assert_is(&["front", "back"], 1000.0, 300);
    let spent = [fitted.result.cost.tokens_cached, fitted.result.cost.bill.tokens_out.unwrap()];
    assert_eq!((spent.map(|total| fitted.per_request(total)), fitted.tools()), ([40.0, 30.0], vec![("look", 1.0)]));
    assert_near(fitted.result.success_rate, 0.75, 4.0 * (0.75_f64 * 0.25 / 4000.0).sqrt());
    assert!(fitted.scenario.contains("rate = \"0.1/s\"") && fitted.scenario.contains("[models.\"gpt-4.1\"]"));
}

fn each(write: impl Fn(&Span) -> Value) -> Vec<Value> {
    system().iter().map(write).collect()
}

fn date(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).unwrap().to_string()
}

fn kind(span: &Span) -> &'static str {
    ["INTERNAL", "SERVER", "CLIENT"][usize::from(span.kind) - 1]
}

fn status(span: &Span) -> &'static str {
    if span.failed { "ERROR" } else { "UNSET" }
}

/// Protobuf's own JSON, as Tempo has it.
fn tempo(spans: &[Span]) -> String {
    let batch = |span: &Span| {
        let mut batch = span.resource_spans();
        let written = &mut batch["scopeSpans"][0]["spans"][0];
        written["traceId"] = STANDARD.encode(u128::from(span.trace).to_be_bytes()).into();
        written["spanId"] = STANDARD.encode(span.id.to_be_bytes()).into();
        written["parentSpanId"] = STANDARD.encode(span.parent.to_be_bytes()).into();
        written["kind"] = format!("SPAN_KIND_{}", kind(span)).into();
        written["status"] = json!({ "code": format!("STATUS_CODE_{}", status(span)) });
        written["links"] =
            json!([{ "traceId": written["traceId"], "spanId": STANDARD.encode((span.id + 1).to_be_bytes()) }]);
        batch
    };
    json!({ "batches": spans.iter().map(batch).collect::<Vec<_>>() }).to_string()
}

#[test]
fn otlp_from_a_collector_tempo_and_java() {
    assert_is_the_system(&[otlp(&system())]);
    assert_is_the_system(&[tempo(&system())]);
    assert_is_the_system(&[lines(each(Span::resource_spans))]);
}

#[test]
fn the_console_exporters_of_python_go_and_javascript() {
    let python = each(|span| {
        json!({
            "name": span.name, "kind": format!("SpanKind.{}", kind(span)),
            "context": { "trace_id": format!("0x{}", span.trace_id()), "span_id": format!("0x{}", span.span_id()), "trace_state": "[]" },
            "parent_id": span.parent_id().map(|id| format!("0x{id}")), "start_time": date(span.start), "end_time": date(span.end),
            "status": { "status_code": status(span) }, "attributes": span.attributes, "events": [], "links": [],
            "resource": { "attributes": { "service.name": span.service }, "schema_url": "" },
        })
    });
    assert_is_the_system(&[python.iter().map(|span| format!("{span:#}\n")).collect()]);
    let pair = |key: &str, value: &Value| json!({ "Key": key, "Value": { "Type": "STRING", "Value": value } });
    assert_is_the_system(&[lines(each(|span| {
        json!({
            "Name": span.name, "SpanContext": { "TraceID": span.trace_id(), "SpanID": span.span_id() },
            "Parent": { "TraceID": span.trace_id(), "SpanID": format!("{:016x}", span.parent) }, "SpanKind": span.kind,
            "StartTime": date(span.start), "EndTime": date(span.end), "Attributes": span.pairs(pair), "Links": null,
            "Status": { "Code": if span.failed { "Error" } else { "Unset" } },
            "Resource": [pair("service.name", &span.service.as_str().into())],
        })
    }))]);
    assert_is_the_system(&[lines(each(|span| {
        json!({
            "resource": { "attributes": { "service.name": span.service } }, "traceId": span.trace_id(), "id": span.span_id(),
            "parentSpanContext": span.parent_id().map(|id| json!({ "spanId": id })), "name": span.name, "kind": span.kind - 1,
            "timestamp": span.start * 1000, "duration": (span.end - span.start) * 1000, "attributes": span.attributes,
            "status": { "code": if span.failed { 2 } else { 0 } },
        })
    }))]);
}

fn jaeger(spans: &[Span]) -> String {
    let span = |span: &Span| {
        let reference =
            |kind, trace, id: u64| json!({ "refType": kind, "traceID": trace, "spanID": format!("{id:x}") });
        let mut references = vec![reference("FOLLOWS_FROM", "abc".to_owned(), span.id + 1)];
        if span.parent != 0 {
            references.push(reference("FOLLOWS_FROM", span.trace_id(), span.id - 1));
            references.push(reference("CHILD_OF", span.trace_id(), span.parent));
        }
        let tagged = span.clone().with("error", span.failed).with("span.kind", kind(span).to_lowercase());
        json!({
            "traceID": format!("{:x}", span.trace), "spanID": span.span_id(), "operationName": span.name, "references": references,
            "startTime": span.start * 1000, "duration": (span.end - span.start) * 1000, "processID": format!("p-{}", span.service),
            "tags": tagged.pairs(|key, value| json!({ "key": key, "type": "string", "value": value })), "warnings": null,
        })
    };
    let trace = |spans: &[Span]| {
        let processes =
            json!({ "p-front": { "serviceName": "front", "tags": [] }, "p-back": { "serviceName": "back" } });
        json!({ "traceID": spans[0].trace_id(), "spans": spans.iter().map(span).collect::<Vec<_>>(), "processes": processes })
    };
    json!({ "data": spans.chunk_by(|a, b| a.trace == b.trace).map(trace).collect::<Vec<_>>(), "errors": null })
        .to_string()
}

#[test]
fn jaeger_with_links_before_parents() {
    assert_is_the_system(&[jaeger(&system())]);
}

#[test]
fn zipkin_with_ids_that_client_and_server_share() {
    let spans = each(|span| {
        let mut tags: Map<_, _> = span
            .attributes
            .iter()
            .map(|(key, value)| (key.clone(), value.to_string().replace('"', "").into()))
            .collect();
        tags.extend(span.failed.then(|| ("error".to_owned(), "".into())));
        let (id, parent) = match span.id % 16 {
            5 => (span.id - 1, span.parent - 1),
            6 => (span.id, span.parent - 1),
            _ => (span.id, span.parent),
        };
        json!({
            "traceId": span.trace_id(), "id": format!("{id:016x}"), "parentId": (parent != 0).then(|| format!("{parent:016x}")),
            "name": span.name.to_lowercase(), "timestamp": span.start * 1000, "duration": (span.end - span.start) * 1000,
            "kind": (span.kind > 1).then(|| kind(span)), "shared": id != span.id, "tags": tags,
            "localEndpoint": { "serviceName": span.service }, "remoteEndpoint": { "serviceName": "other" },
        })
    });
    assert_is_the_system(&[json!(spans.chunks(8).collect::<Vec<_>>()).to_string()]);
}

/// Its role in OpenInference's words, and its attributes in that convention.
fn open_inference(span: &Span) -> (&'static str, Map<String, Value>) {
    let renamed = [
        ("gen_ai.agent.name", "agent.name"),
        ("gen_ai.tool.name", "tool.name"),
        ("gen_ai.request.model", "llm.model_name"),
        ("gen_ai.usage.input_tokens", "llm.token_count.prompt"),
        ("gen_ai.usage.output_tokens", "llm.token_count.completion"),
        ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
        ("http.request.method", "http.request.method"),
    ];
    let role = match span.attributes.get("gen_ai.operation.name").and_then(Value::as_str) {
        Some("invoke_agent") => "AGENT",
        Some("execute_tool") => "TOOL",
        Some(_) => "LLM",
        None => "UNKNOWN",
    };
    (
        role,
        renamed.iter().filter_map(|(from, to)| Some(((*to).to_owned(), span.attributes.get(*from)?.clone()))).collect(),
    )
}

#[test]
fn phoenix_by_both_routes_and_as_a_data_frame() {
    let plain = each(|span| {
        let (role, attributes) = open_inference(span);
        json!({
            "id": "U3Bhbjox", "name": "run", "context": { "trace_id": span.trace_id(), "span_id": span.span_id() },
            "span_kind": role, "parent_id": span.parent_id(), "start_time": date(span.start), "end_time": date(span.end),
            "status_code": status(span), "attributes": attributes,
        })
    });
    assert_is_the_system(&[json!({ "data": plain, "next_cursor": null }).to_string()]);
    let as_otlp = each(|span| {
        let (role, attributes) = open_inference(span);
        let pair = |key: &str, value: &Value| {
            let typed = json!({ "array_value": null, "int_value": value.as_u64(), "string_value": value.as_str() });
            json!({ "key": key, "value": typed })
        };
        let attributes = Span { attributes, ..span.clone() }.with("openinference.span.kind", role).pairs(pair);
        json!({
            "trace_id": span.trace_id(), "span_id": span.span_id(), "parent_span_id": span.parent_id(), "name": "run",
            "kind": "SPAN_KIND_INTERNAL", "start_time_unix_nano": span.start * 1_000_000, "end_time_unix_nano": span.end * 1_000_000,
            "attributes": attributes, "links": null, "status": { "code": if span.failed { 2 } else { 0 }, "message": null },
        })
    });
    assert_is_the_system(&[json!({ "data": as_otlp, "next_cursor": null }).to_string()]);
    assert_is_the_system(&[lines(each(|span| {
        let (role, attributes) = open_inference(span);
        let mut row = json!({
            "name": "run", "span_kind": role, "parent_id": span.parent_id(), "start_time": span.start, "end_time": span.end,
            "status_code": status(span), "context.span_id": span.span_id(), "context.trace_id": span.trace_id(),
        });
        row.as_object_mut()
            .unwrap()
            .extend(attributes.into_iter().map(|(key, value)| (format!("attributes.{key}"), value)));
        row
    }))]);
}

#[test]
fn langfuse_from_its_api_and_from_its_exports() {
    let observation = |span: &Span| {
        let (role, attributes) = open_inference(span);
        let count = |key: &str| attributes.get(&format!("llm.token_count.{key}")).and_then(Value::as_u64).unwrap_or(0);
        let (input, cached, output) = (count("prompt"), count("prompt_details.cache_read"), count("completion"));
        json!({
            "id": format!("obs-{}", span.id), "traceId": format!("trace-{}", span.trace),
            "parentObservationId": (span.parent != 0).then(|| format!("obs-{}", span.parent)),
            "type": role.replace("LLM", "GENERATION").replace("UNKNOWN", "SPAN"), "name": span.name.rsplit(' ').next(),
            "startTime": date(span.start), "endTime": date(span.end), "level": if span.failed { "ERROR" } else { "DEFAULT" },
            "model": attributes.get("llm.model_name"), "input": { "spans": "are not looked for here" },
            "usage": { "input": input, "output": output, "total": input + output, "unit": "TOKENS" },
            "usageDetails": { "input": input - cached, "input_cached_tokens": cached, "output": output, "total": input + output },
            "metadata": { "resourceAttributes": { "service.name": span.service } },
        })
    };
    let trace = |observations: &[Value]| json!({ "id": observations[0]["traceId"], "timestamp": observations[0]["startTime"], "tags": ["a"], "observations": observations });
    assert_is_the_system(&[lines(each(observation).chunks(8).map(trace))]);
    let respelled = [
        ("traceId", "trace_id"),
        ("parentObservationId", "parent_observation_id"),
        ("startTime", "start_time"),
        ("endTime", "end_time"),
        ("usageDetails", "usage_details"),
        ("\"model\"", "\"provided_model_name\""),
        ("Z\"", "\""),
        ("-21T", "-21 "),
    ];
    let export = respelled.iter().fold(lines(each(observation)), |text, (from, to)| text.replace(from, to));
    assert_is_the_system(&[export]);
}

#[test]
fn a_langfuse_trace_with_no_root_observation_is_one_request() {
    let calls = placed(TRACES, |_| [span(1, 0, "plan", (0, 400)), span(2, 0, "answer", (500, 1000))]);
    let generation = |span: &Span| {
        json!({
            "id": span.span_id(), "traceId": span.trace_id(), "type": "GENERATION", "name": span.name,
            "startTime": date(span.start), "endTime": date(span.end), "usage": { "input": 100, "output": 10 },
        })
    };
    let page = json!({ "data": calls.iter().map(generation).collect::<Vec<_>>(), "meta": { "page": 1 } });
    fit_files(&[page.to_string()]).assert_is(&["agent"], 1000.0, 200);
}

#[test]
fn each_services_file_joins_the_others_and_repeats_count_once() {
    let (front, back): (Vec<_>, Vec<_>) = system().into_iter().partition(|span| span.service == "front");
    assert_is_the_system(&[tempo(&back), jaeger(&front), String::new(), otlp(&system()), otlp(&back)]);
}
