#![no_main]

use hopmeter::{
    engine::{Clue, Lineage},
    live::Stamp,
};
use hyper::{HeaderMap, header::HeaderValue};

// One header on each line. `@` stands for the run's nonce, which no fuzzer could guess.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let stamp = Stamp::new();
    let text = text.replace('@', &stamp.id(&[]));
    stamp.task_number(&text);
    let mut headers = HeaderMap::new();
    for (name, value) in ["traceparent", "tracestate", "baggage"].into_iter().zip(text.lines()) {
        let Ok(value) = HeaderValue::try_from(value) else { return };
        headers.insert(name, value);
    }
    let lineage = match stamp.read_clue(&headers, None) {
        Clue::Caller(lineage) | Clue::Foreign(lineage) => lineage,
        _ => Lineage { depth: 1, ..Lineage::default() },
    };
    stamp.write_trace_context(&mut headers, &lineage);
    assert!(matches!(stamp.read_clue(&headers, None), Clue::Caller(found) if found == lineage));
});
