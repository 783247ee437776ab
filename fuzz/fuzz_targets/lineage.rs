#![no_main]

use hopmeter::{
    engine::{InboundContext, Lineage},
    protocol::Propagator,
};
use hyper::{HeaderMap, header::HeaderValue};

// One header on each line. `@` stands for the run's nonce, which no fuzzer could guess.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let propagator = Propagator::new();
    let text = text.replace('@', &propagator.id(&[]));
    propagator.task_number(&text);
    let mut headers = HeaderMap::new();
    for (name, value) in ["traceparent", "tracestate", "baggage"].into_iter().zip(text.lines()) {
        let Ok(value) = HeaderValue::try_from(value) else { return };
        headers.insert(name, value);
    }
    let lineage = match propagator.read_inbound_context(&headers, None) {
        InboundContext::Caller(lineage) | InboundContext::Foreign(lineage) => lineage,
        _ => Lineage { depth: 1, ..Lineage::default() },
    };
    propagator.write_trace_context(&mut headers, &lineage);
    assert!(
        matches!(propagator.read_inbound_context(&headers, None), InboundContext::Caller(found) if found == lineage)
    );
});
