//! The engine's cost for each hop, with no peer beside it. `scripts/bench.py` has the comparisons.

use criterion::{Criterion, Throughput};
use hopmeter::{Source, simulate};

const REQUESTS: u64 = 10_000;
const LAYERS: u64 = 5;

pub fn chains(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hops");
    group.throughput(Throughput::Elements(REQUESTS * LAYERS));
    for (name, policy) in [("plain", ""), ("with policies", ", timeout = '5s', retries = 1, cancel = true")] {
        let scenario = format!(
            "load = {{ target = 'a', rate = 100, requests = {REQUESTS} }}
             agents.a = {{ layers = {LAYERS}, slots = 64, steps = [{{ work = {{ exp = '50ms' }} }}, {{ call = 'next'{policy} }}] }}"
        );
        let plan = Source::parse(name, &scenario).and_then(|source| source.compile()).expect("the scenario is valid");
        group.bench_function(name, |bencher| bencher.iter(|| simulate(&plan)));
    }
}
