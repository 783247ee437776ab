#![no_main]

use hopmeter::llm::{Meter, PriceList};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, body)) = input.split_first() else { return };
    let read = |size: usize, hides_usage: bool| {
        let mut meter = Meter::new(hides_usage);
        let mut passed: Vec<u8> = body.chunks(size).flat_map(|piece| meter.pass(piece.to_vec().into())).collect();
        passed.extend(meter.flush());
        assert!(hides_usage || passed == body);
        meter.into_reading().usage
    };
    assert_eq!(read(usize::from(*size) + 1, true), read(usize::MAX, false));
    let mut meter = Meter::default();
    meter.read_whole(body);
    let reading = meter.into_reading();
    if reading.usage.is_some() {
        PriceList::default().bill(&reading, None, None, 0);
    }
});
