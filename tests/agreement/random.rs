//! Random and contended scenarios on sockets, each run once.

use crate::{
    compare::{count_differences, live},
    support::{
        random::{Kind, check_sums, scenario},
        sim,
    },
};

/// What still follows the clock where no outcome does.
const TIMED: [&str; 3] = ["channels.poll.requests", "attempts.cold_starts", "attempts.rate_limited"];

/// Runs spend most of their time waiting, so several go at once.
fn for_seeds(seeds: u64, check: impl Fn(u64) + Sync) {
    const AT_ONCE: u64 = 6;
    std::thread::scope(|scope| {
        for first in 0..AT_ONCE {
            let check = &check;
            scope.spawn(move || (first..seeds).step_by(AT_ONCE as usize).for_each(check));
        }
    });
}

#[test]
fn counts_and_money_agree_where_no_outcome_follows_the_clock() {
    for_seeds(48, |seed| {
        let text = scenario(seed, Kind::Untimed);
        let measured = live(&text, 1 + seed as usize % 3);
        check_sums(&measured);
        assert_eq!(count_differences(&sim(&text), &measured, 0.0, &TIMED), [""; 0], "{text}");
    });
}

#[test]
fn totals_balance_and_nothing_leaks_whatever_races() {
    for_seeds(48, |seed| {
        let text = scenario(seed, Kind::Wild);
        assert!(std::panic::catch_unwind(|| check_sums(&live(&text, 1 + seed as usize % 3))).is_ok(), "{text}");
    });
}

#[test]
fn threads_that_fight_over_few_slots_lose_no_task() {
    let text = "load = { target = 'a', users = 300, requests = 3000, via = 'stream', retries = 2, backoff = 0 }
        [agents.a]
        layers = 3
        slots = 2
        hold_slot = false
        price = { task = 0.001, input = 3 }
        steps = [{ work = 0, tokens_in = { exp = 100 } }, { call = 'next', retries = 1, backoff = 0 }, { interrupt = 'input', chance = 0.1 }, { fail = 'failed', chance = 0.1 }]";
    let measured = live(text, 4);
    check_sums(&measured);
    assert_eq!(count_differences(&sim(text), &measured, 0.0, &[]), [""; 0]);
}
