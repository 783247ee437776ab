//! The codecs on the workloads of `hopmeter bench`, beside the official Rust SDK's types with serde_json.
//!
//! The SDK's own client and server go by way of `serde_json::Value`. It is given typed envelopes here, which are faster.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use hopmeter::{
    a2a::{Dialect, EventReader},
    bench::{Codec, Payload, Shape, Workload},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Serialize, Deserialize)]
struct Call<T> {
    jsonrpc: String,
    id: a2a::JsonRpcId,
    method: String,
    params: T,
}

#[derive(Serialize, Deserialize)]
struct Answer<T> {
    jsonrpc: String,
    id: a2a::JsonRpcId,
    result: T,
}

/// The SDK's own `SendMessageResponse` and `StreamResponse` go by way of `Value`, too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Event {
    Task(a2a::Task),
    ArtifactUpdate(a2a::TaskArtifactUpdateEvent),
}

/// One message's two ways through one codec.
struct Ways<'a> {
    encode: Box<dyn Fn() + 'a>,
    decode: Box<dyn Fn() + 'a>,
}

fn ours(workload: &Workload, dialect: Dialect) -> Ways<'_> {
    let [encoder, decoder] = [(); 2].map(|()| Codec::new(&workload.specimen, dialect));
    let body = encoder.encode();
    Ways {
        encode: Box::new(move || drop(black_box(encoder.encode()))),
        decode: Box::new(move || drop(black_box(decoder.decode(&body).expect("it reads what it wrote")))),
    }
}

fn theirs(workload: &Workload) -> Ways<'static> {
    fn of<T: Serialize + DeserializeOwned + 'static>(json: String) -> Ways<'static> {
        let read = |json: &[u8]| serde_json::from_slice::<T>(json).expect("the SDK reads what hopmeter wrote");
        let message = read(json.as_bytes());
        let encode = move || {
            let mut body = Vec::with_capacity(1024);
            serde_json::to_writer(&mut body, &message).expect("it has only string keys");
            drop(black_box(body));
        };
        Ways { encode: Box::new(encode), decode: Box::new(move || drop(black_box(read(json.as_bytes())))) }
    }
    let body = String::from_utf8(Codec::new(&workload.specimen, Dialect::JsonRpc).encode()).expect("JSON is text");
    let json = body.trim_start_matches("data: ").to_owned();
    match workload.shape {
        Shape::Send => of::<Call<a2a::SendMessageRequest>>(json),
        Shape::Task | Shape::Event => of::<Answer<Event>>(json),
        Shape::Card => of::<Answer<a2a::AgentCard>>(json),
    }
}

/// All the JSON of one blocking call, at both ends. `scripts/bench.py` reads this group.
pub fn round_trip(criterion: &mut Criterion) {
    let workloads = [Shape::Send, Shape::Task].map(|shape| Workload::new(shape, Payload::Text, 100));
    let mut group = criterion.benchmark_group("a request and a task each way");
    let sides = [
        ("hopmeter", workloads.each_ref().map(|workload| ours(workload, Dialect::JsonRpc))),
        ("a2a-lf", workloads.each_ref().map(theirs)),
    ];
    for (name, messages) in &sides {
        let all = || messages.iter().flat_map(|ways| [&ways.encode, &ways.decode]).for_each(|way| way());
        group.bench_function(*name, |bencher| bencher.iter(all));
    }
}

pub fn each_way(criterion: &mut Criterion) {
    let small = [Shape::Send, Shape::Task, Shape::Event, Shape::Card].map(|shape| (shape, Payload::Text, 100));
    let large = [Payload::Text, Payload::Data, Payload::Raw].map(|payload| (Shape::Task, payload, 1_000_000));
    for (shape, payload, size) in small.into_iter().chain(large) {
        let workload = Workload::new(shape, payload, size);
        let mut group = criterion.benchmark_group(format!("{shape:?} {payload:?} {size}").to_lowercase());
        group.throughput(Throughput::BytesDecimal(workload.size as u64));
        let bindings = Dialect::ALL.map(|dialect| (dialect.name(), ours(&workload, dialect)));
        for (name, ways) in bindings.into_iter().chain([("a2a-lf", theirs(&workload))]) {
            group.bench_function(BenchmarkId::new("encode", name), |bencher| bencher.iter(&ways.encode));
            group.bench_function(BenchmarkId::new("decode", name), |bencher| bencher.iter(&ways.decode));
        }
    }
}

/// The stream parsers, on a body that comes whole and in pieces that split its events.
pub fn streams(criterion: &mut Criterion) {
    const EVENTS: usize = 1000;
    let workload = Workload::new(Shape::Event, Payload::Text, 100);
    let mut group = criterion.benchmark_group("stream parser");
    group.throughput(Throughput::Elements(EVENTS as u64));
    for (name, dialect) in [("sse", Dialect::JsonRpc), ("grpc", Dialect::Grpc)] {
        let body = Codec::new(&workload.specimen, dialect).encode().repeat(EVENTS);
        for piece in [100, 16_384] {
            let read = || {
                let (mut reader, mut events) = (EventReader::new(dialect), 0);
                for mut input in body.chunks(piece) {
                    while black_box(reader.next(&mut input).expect("every event is valid")).is_some() {
                        events += 1;
                    }
                }
                assert_eq!(events, EVENTS);
            };
            group.bench_function(BenchmarkId::new(name, format!("{piece} B at a time")), |bencher| bencher.iter(read));
        }
    }
}
