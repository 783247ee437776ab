#![no_main]

use hopmeter::{RunResult, result::Threshold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |text: &str| Threshold::parse(text, &["planner"], &["search"]);
    let Ok(threshold) = parse(text) else { return };
    assert_eq!(parse(&threshold.to_string()).unwrap().key(), threshold.key());
    RunResult::default().judge(&[threshold]);
});
