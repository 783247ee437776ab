#![no_main]

use hopmeter::a2a::{Dialect, EventReader};

/// The events up to the first fault, as text because a NaN in one equals nothing.
fn events(dialect: Dialect, bytes: &[u8], piece: usize) -> Vec<String> {
    let (mut reader, mut seen) = (EventReader::new(dialect), Vec::new());
    for mut input in bytes.chunks(piece) {
        while let Some(event) = reader.next(&mut input).transpose() {
            seen.push(format!("{event:?}"));
            if event.is_err() {
                return seen;
            }
        }
    }
    seen
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for dialect in [Dialect::JsonRpc, Dialect::Grpc] {
        assert_eq!(events(dialect, bytes, usize::MAX), events(dialect, bytes, 1 + bytes.len() % 7));
    }
});
