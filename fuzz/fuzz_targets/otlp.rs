#![no_main]

use hopmeter::import::spans::{CallFinder, Export, otlp};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for is_json in [false, true] {
        let (mut batch, mut finder) = (Export::default(), CallFinder::default());
        if otlp::read(body, is_json).is_ok_and(|line| batch.add(&line).is_ok()) {
            finder.find(&batch);
            assert!(finder.find(&batch).is_empty());
        }
    }
});
