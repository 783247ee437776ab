//! A sweep in shards is the same sweep.

use crate::processes::{Site, assert_refused};

const SCENARIO: &str = "thresholds = ['latency_ms.p99 < 900']
load = { target = 'a', rate = 20, duration = '20s' }
agents.a = { slots = 1, price.task = 0.01, steps = [{ work = { exp = '100ms' } }] }";
const SWEEP: &str = "sweep s.toml --vary=agents.a.slots=1..5 --vary=load.rate=10,20 --repeats=2";

#[test]
fn shards_merge_to_the_bytes_of_the_whole_sweep() {
    for count in [1, 3, 12] {
        let site = Site::new(SCENARIO);
        (0..count).for_each(|index| {
            assert_eq!(site.start(&format!("s{index}"), &format!("{SWEEP} --shard={index}/{count}")).wait(), 0)
        });
        let (merged, whole) = (site.merge(), site.hopmeter(&format!("{SWEEP} --json")));
        assert_eq!((merged.code, &merged.out), (0, &whole.out));
        assert!(whole.out.contains("\"cheapest\": true") && whole.out.contains("\"passed\": false"));
        assert_eq!(site.hopmeter(&format!("report s{}.json", count - 1)).code, 0);
    }
}

#[test]
fn a_sweep_that_lacks_a_shard_is_partial_and_names_no_cheapest() {
    let site = Site::new(SCENARIO);
    [0, 2]
        .into_iter()
        .for_each(|index| _ = site.start(&format!("s{index}"), &format!("{SWEEP} --shard={index}/3")).wait());
    let ran = site.merge();
    assert!(ran.code == 1 && ran.err.contains("Shard 1/3 is missing") && ran.err.contains("7 of 10"), "{}", ran.err);
    assert!(ran.json()["partial"] == true && !ran.out.contains("\"cheapest\": true"));
    assert!(site.hopmeter("merge s0.json s2.json --junit=-").out.contains("the result is whole"));
    site.start("s1", &format!("{SWEEP} --shard=1/3 --metric=tasks")).wait();
    assert_refused(&site.merge(), "different scenarios");
}
