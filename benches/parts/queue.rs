//! The event queue beside a plain heap: the first timer fires, and sets another.

use std::{cmp::Reverse, collections::BinaryHeap};

use criterion::{BenchmarkId, Criterion};
use hopmeter::{
    base::random::Key,
    engine::{Timer, TimerQueue},
};

fn after(now: u64, number: u32) -> Timer {
    Timer::blank(now + Key(1).at(number.into()).below(100_000_000) as u64, number)
}

pub fn hold(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("event queue");
    for size in [32, 10_000, 1_000_000] {
        let timers = || (0..size).map(|number| after(0, number));
        let (mut queue, mut number) = (TimerQueue::default(), size);
        timers().for_each(|timer| queue.push(timer));
        group.bench_function(BenchmarkId::new("hopmeter", size), |bencher| {
            bencher.iter(|| {
                if queue.needs_sweep() {
                    queue.sweep(|_| true);
                }
                number = number.wrapping_add(1);
                queue.pop_due(u64::MAX).inspect(|timer| queue.push(after(timer.at(), number)))
            });
        });
        let mut heap: BinaryHeap<_> = timers().map(Reverse).collect();
        group.bench_function(BenchmarkId::new("BinaryHeap", size), |bencher| {
            bencher.iter(|| {
                number = number.wrapping_add(1);
                heap.pop().inspect(|Reverse(timer)| heap.push(Reverse(after(timer.at(), number))))
            });
        });
    }
}
