//! Times one message in each binding.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use super::{Codec, Workload, name_of};
use crate::{
    a2a::{Dialect, Fault},
    base::{system::thread_cpu_time, units::nanos},
    result::{CodecRow, Spread},
};

/// The mean nanoseconds of `work`, repeated for at least `time`. Freeing what it made is part of it.
fn mean_ns<T>(time: Duration, work: impl Fn() -> T) -> f64 {
    let (started, used_before, mut done) = (Instant::now(), thread_cpu_time(), 0_u64);
    loop {
        // In growing batches, so that reading the clock is no part of a small message's time.
        let batch = done / 4 + 1;
        for _ in 0..batch {
            drop(black_box(work()));
        }
        done += batch;
        let elapsed = started.elapsed();
        if elapsed >= time {
            // Processor time leaves out whatever else the machine did. Some systems don't tell it.
            let used = Some(thread_cpu_time() - used_before).filter(|&used| used > 0);
            return used.unwrap_or(nanos(elapsed)) as f64 / done as f64;
        }
    }
}

/// A row for each binding that can carry the message, and why any other can't. Each figure is measured `repeats`
/// times, for `time` each.
pub fn time_codecs(
    workload: &Workload,
    dialects: &[Dialect],
    repeats: u32,
    time: Duration,
) -> (Vec<CodecRow>, Vec<(Dialect, Fault)>) {
    let (mut cases, mut unfit) = (Vec::new(), Vec::new());
    for &dialect in dialects {
        let codec = Codec::new(&workload.specimen, dialect);
        let body = codec.encode();
        match codec.decode(&body) {
            Ok(_) => cases.push((dialect, codec, body, Vec::new())),
            Err(fault) => unfit.push((dialect, fault)),
        }
    }
    // Memory is slow the first time that it is touched, which would fall on whichever binding came first.
    if let Some((_, codec, ..)) = cases.first() {
        drop(codec.decode(&codec.encode()));
    }
    for _ in 0..repeats {
        for (_, codec, body, samples) in &mut cases {
            samples
                .push((mean_ns(time, || black_box(&*codec).encode()), mean_ns(time, || codec.decode(black_box(body)))));
        }
    }
    let row = |(dialect, _, body, samples): (Dialect, _, Vec<u8>, Vec<(f64, f64)>)| {
        let spread = |figure: &dyn Fn(f64, f64) -> f64| Spread::of(samples.iter().map(|both| figure(both.0, both.1)));
        Some(CodecRow {
            message: name_of(&workload.shape),
            payload: workload.payload.as_ref().map(name_of),
            size: workload.size as u64,
            binding: dialect.name().to_owned(),
            wire_bytes: body.len() as u64,
            encode_ns: spread(&|encode, _| encode)?,
            decode_ns: spread(&|_, decode| decode)?,
            megabytes_per_s: spread(&|encode, decode| workload.size as f64 * 1e3 / (encode + decode))?,
        })
    };
    (cases.into_iter().filter_map(row).collect(), unfit)
}
