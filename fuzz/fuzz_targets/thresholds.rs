#![no_main]

use hopmeter::{RunResult, result::Threshold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let rows = hopmeter::result::RowNames {
        agents: vec!["planner"],
        models: vec!["gpt-4.1"],
        tools: vec!["search"],
        has_tapped_tools: false,
    };
    let parse = |text: &str| Threshold::parse(text, &rows);
    let Ok(threshold) = parse(text) else { return };
    assert_eq!(parse(&threshold.to_string()).unwrap().key(), threshold.key());
    RunResult::default().judge(&[threshold]);
});
