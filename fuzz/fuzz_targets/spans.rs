#![no_main]

use hopmeter::{Source, study::fit};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = hopmeter_fuzz::file_with(bytes);
    if let Ok((scenario, _)) = fit(&[file.path().to_owned()], &Vec::new()) {
        // A result's scenario is handed on as it stands, faults included.
        if serde_json::from_slice::<hopmeter::RunResult>(bytes).is_err() {
            let compiled = Source::parse("fitted", &scenario).and_then(|source| source.compile());
            compiled.unwrap_or_else(|problems| panic!("{problems}\n{scenario}"));
        }
    }
});
