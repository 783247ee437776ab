//! `hopmeter bench`. Its sizes and counts are checked against the protocols; its speeds are not checked at all.

use hopmeter::{
    a2a::Dialect,
    bench::{Codec, Payload, Shape, Workload},
};
use serde_json::{Value, json};

use crate::{csv_rows, expect, read, support::binary::folder_with};

const QUICK: &str = "--time 10ms --repeats 2";

fn figure(rows: &Value, wanted: &Value, key: &str) -> f64 {
    let fits = |row: &&Value| wanted.as_object().unwrap().iter().all(|(key, value)| row[key] == *value);
    let row = rows.as_array().unwrap().iter().find(fits).unwrap_or_else(|| panic!("no {wanted} in {rows}"));
    row[key].as_f64().or(row[key]["median"].as_f64()).unwrap()
}

#[test]
fn every_workload_survives_every_binding_whole() {
    for shape in [Shape::Send, Shape::Task, Shape::Event, Shape::Card] {
        for payload in [Payload::Text, Payload::Data, Payload::Raw] {
            let workload = Workload::new(shape, payload, 5000);
            for dialect in
                Dialect::ALL.into_iter().filter(|&dialect| (dialect, shape) != (Dialect::JsonRpc03, Shape::Send))
            {
                let codec = Codec::new(&workload.specimen, dialect);
                assert_eq!(codec.decode(&codec.encode()).unwrap(), workload.specimen, "{dialect}");
            }
        }
    }
}

#[test]
fn the_official_sdk_reads_payloads_of_the_stated_size() {
    for size in [32, 100, 4321] {
        for payload in [Payload::Text, Payload::Data, Payload::Raw] {
            let body = Codec::new(&Workload::new(Shape::Send, payload, size).specimen, Dialect::Rest).encode();
            let send: a2a::SendMessageRequest = serde_json::from_slice(&body).unwrap();
            let found = match &send.message.parts[0].content {
                a2a::PartContent::Text(text) => text.len(),
                a2a::PartContent::Raw(bytes) => bytes.len(),
                a2a::PartContent::Data(data) => data.to_string().len(),
                other => panic!("{other:?}"),
            };
            assert_eq!(found, size, "{payload:?}");
        }
    }
}

#[test]
fn raw_bytes_grow_by_a_third_in_json_and_not_at_all_in_grpc() {
    let line = format!("bench --message task --payload RAW --size 30kB,60kB {QUICK} --json");
    let result = expect(&folder_with(&[]), 0, &line).json();
    assert_eq!(result["streaming"], json!([]));
    for (binding, growth) in [("jsonrpc", 40_000.0), ("rest", 40_000.0), ("jsonrpc-0.3", 40_000.0), ("grpc", 30_000.0)]
    {
        let wire =
            |size: u32| figure(&result["serialization"], &json!({ "binding": binding, "size": size }), "wire_bytes");
        assert_eq!(wire(60_000) - wire(30_000), growth, "{binding}");
    }
}

#[test]
fn a_message_of_ones_own_is_the_same_however_it_was_saved() {
    let bare = r#"{"messageId":"m","role":"ROLE_USER","parts":[{"text":"héllo"}]}"#;
    let old = r#"{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"héllo"}]}"#;
    let send = format!(r#"{{"message":{bare}}}"#);
    let enveloped =
        format!("\u{feff}\r\n{{\"jsonrpc\":\"2.0\",\"id\":7,\r\n\"method\":\"SendMessage\",\"params\":{send}}}");
    for text in [bare, old, &send, &enveloped] {
        let result =
            expect(&folder_with(&[("m.json", text)]), 0, &format!("bench --file m.json {QUICK} --json")).json();
        let wire =
            |binding| figure(&result["serialization"], &json!({ "binding": binding, "message": "send" }), "wire_bytes");
        assert_eq!(wire("rest"), send.len() as f64);
        // The frame's prefix, the message's tag and length, and its id, role and part.
        assert_eq!(wire("grpc"), f64::from(5 + 2 + 3 + 2 + (2 + 2 + 6)));
    }
}

#[test]
fn every_channel_delivers_its_chunks_and_a_poll_waits_for_its_turn() {
    let line = format!("bench --chunk 100,10kB --streams 3 --poll-every 40ms {QUICK} --json");
    let result = expect(&folder_with(&[]), 0, &line).json();
    let found = |channel, chunk: u32, key| {
        figure(&result["streaming"], &json!({ "channel": channel, "chunk_bytes": chunk }), key)
    };
    // Every event names its task, its context and its artifact.
    let ids = 2.0 * 16.0 + "artifact-1".len() as f64;
    for channel in ["sse-http1", "sse-http2", "grpc", "push"] {
        assert!(found(channel, 100, "overhead_per_byte") > ids / 100.0, "{channel}");
        assert!((0.0..0.3).contains(&found(channel, 10_000, "overhead_per_byte")), "{channel}");
    }
    // Three tasks of 100 chunks can't end more often than they are polled, and a tenth of chunks wait for a tenth of that.
    assert!(found("poll", 100, "events_per_s") <= 300.0 / 0.04);
    assert!(found("poll", 100, "delay_p90_ms") > 4.0);
}

#[test]
fn a_saved_benchmark_opens_again_with_the_same_figures() {
    let folder = folder_with(&[]);
    let line =
        format!("bench --message card --channel grpc,push --chunk 1kB --streams 2 {QUICK} --out a --csv-file a.csv");
    let printed = expect(&folder, 0, &line).out;
    assert!(printed.contains("jsonrpc-0.3") && printed.contains("Delay p50"), "{printed}");
    assert_eq!(read(&folder, "a/report.html").matches("<svg").count(), 1 + 3);
    expect(&folder, 0, "report a --csv-file b.csv");
    assert_eq!(read(&folder, "a.csv"), read(&folder, "b.csv"));
    assert_eq!(csv_rows(&read(&folder, "a.csv")).len(), 4 * 4 + 2 * 5);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = folder_with(&[("cut.json", "{\n\"parts\": ["), ("other.json", "{\"a\": 1}")]);
    for (flags, cause) in [
        ("--file cut.json", "line 2"),
        ("--file other.json", "no task, message or update"),
        ("--size 1GB", "32 MiB"),
        ("--binding grcp", "did you mean `grpc`"),
        ("--chunk 10MB --streams 1000", "fewer --streams"),
        ("streaming --size 1kB", "left out"),
        ("--junit a.xml", "no thresholds"),
    ] {
        let said = expect(&folder, 2, &format!("bench {flags}")).err;
        assert!(said.contains(cause), "{flags}: {said}");
    }
}
