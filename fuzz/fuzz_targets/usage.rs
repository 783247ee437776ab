#![no_main]

use hopmeter::{
    a2a::{Event, decode_webhook},
    protocol::client::Meter,
    scenario::UsageKey,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let events: Vec<_> = text.lines().filter_map(|line| decode_webhook(line.as_bytes()).ok()).collect();
    let own = UsageKey { input: "a.b.in".to_owned(), output: Some("a.out".to_owned()), ..UsageKey::default() };
    for key in [None, Some(&own)] {
        let mut meter = Meter::default();
        for event in &events {
            meter.see(event, key);
            meter.take_new();
            if matches!(event, Event::Task(_)) {
                meter.see(event, key);
                assert!(meter.take_new().is_none_or(|tokens| tokens.input + tokens.output == 0));
            }
        }
    }
});
