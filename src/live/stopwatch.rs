//! Times each chunk from its making to its receipt by the caller, on any channel and with nothing added to the wire.
//! Both ends are in this process, so they share a clock.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::{base::units::Nanos, http, record::Latencies};

#[derive(Debug, Default)]
pub struct Stopwatch(Mutex<Times>);

#[derive(Debug, Default)]
struct Times {
    /// By task: when each of its chunks was made, and how many of them have been heard of.
    tasks: FxHashMap<u64, (Vec<Nanos>, usize)>,
    delays: Latencies,
    written: u64,
}

impl Stopwatch {
    pub(super) fn on_chunk(&self, task: u64, now: Nanos) {
        self.0.lock().tasks.entry(task).or_default().0.push(now);
    }

    /// A caller has `chunks` of a task's chunks so far.
    pub(super) fn on_receipt(&self, task: u64, chunks: usize, has_ended: bool, now: Nanos) {
        let Times { tasks, delays, written } = &mut *self.0.lock();
        *written += http::take_written();
        if let Some((made, heard)) = tasks.get_mut(&task) {
            for made in made.iter().take(chunks).skip(*heard) {
                delays.record(now.saturating_sub(*made));
            }
            *heard = chunks.max(*heard);
        }
        if has_ended {
            tasks.remove(&task);
        }
    }

    /// The delays, and the bytes that both ends wrote.
    pub fn read(&self) -> (Latencies, u64) {
        let times = self.0.lock();
        (times.delays.clone(), times.written)
    }
}
