//! One behaviour: each case runs in virtual time and on sockets. The simulated run must give the figures
//! that follow from the case by hand, and the live run must agree with it.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod compare;
mod random;

use hopmeter::result::lookup;
use regex::{Captures, Regex};

use crate::{
    compare::{count_differences, latency_differences, live},
    support::{assert_near, sim},
};

/// Counts get no second try, so a case is run this many times slower. No stall then changes the order of its events.
const SLOWDOWN: f64 = 5.0;
const LATENCY_TRIES: usize = 4;

const MODELS: &str = "
models.plain = { first_token = '50ms' }
models.cached = { first_token = '50ms', tokens_per_s = 1000, price = { input = 1e6, output = 1e6, cached = 1e5 } }
models.limited = { limits = { requests = 10, burst = '100ms' } }
models.served = { server = { batch = 2, step = '10ms', per_sequence = '5ms' } }";

pub struct Case<'a> {
    /// Keys of `[load]`, whose target is `a`. Unless they say otherwise it sends one request.
    pub load: &'a str,
    /// The body of `[agents]`. Every agent charges $1 a task and $1 a token.
    pub agents: &'a str,
    pub expected: &'a [(&'a str, f64)],
}

impl Case<'_> {
    fn scenario(&self) -> String {
        let pace = if self.load.contains("requests") { "" } else { "users = 1\nrequests = 1" };
        let priced = |line: &str| {
            format!("{}\n", line.replacen(" = {", " = { price = { task = 1, input = 1e6, output = 1e6 },", 1))
        };
        let fault = if self.agents.contains("slowed") {
            "faults = [{ agent = 'slowed', from = '100ms', to = '200ms', slowdown = 4 }]"
        } else if self.agents.contains("'down'") {
            "models.down = {}\ntools.down = {}\nfaults = [{ model = 'down', outage = 'error' }, { tool = 'down', outage = 'error' }]"
        } else {
            ""
        };
        format!(
            "max_hops = 5\n{MODELS}\n{fault}\n[load]\ntarget = 'a'\n{pace}\n{}\n[agents]\n{}",
            self.load,
            self.agents.lines().map(priced).collect::<String>()
        )
    }

    /// Counts and costs must be equal, at one thread and at several.
    #[track_caller]
    pub fn check(&self) {
        self.check_within(0.0);
    }

    /// `race` is how far counts and costs may differ, where timers race.
    #[track_caller]
    pub fn check_within(&self, race: f64) {
        let scenario = self.scenario();
        let simulated = sim(&scenario);
        let json = serde_json::to_value(&simulated).unwrap();
        for (key, wanted) in self.expected {
            println!("{key}");
            assert_near(lookup(&json, key).unwrap().as_f64(), *wanted, wanted * 1e-3);
        }
        let scenario = &slowed(&scenario);
        let simulated = &sim(scenario);
        let agree = move |threads| {
            for tries in 1.. {
                let measured = live(scenario, threads);
                assert_eq!(
                    count_differences(simulated, &measured, race, &[]),
                    [""; 0],
                    "{threads} threads\n{scenario}"
                );
                let differences = latency_differences(simulated, &measured);
                if differences.is_empty() {
                    return;
                }
                let generator = measured.generator.unwrap();
                let has_lagged =
                    [generator.arrival_lag_ms.max, generator.timer_lag_ms.max].iter().any(|lag| *lag > Some(2.0));
                assert!(
                    tries < LATENCY_TRIES && (has_lagged || !generator.reliable),
                    "{threads} threads: {differences:#?}\n{scenario}"
                );
            }
        };
        std::thread::scope(|scope| [1, 3].map(|threads| _ = scope.spawn(move || agree(threads))));
    }
}

/// With every time multiplied by [`SLOWDOWN`], and every rate divided by it.
fn slowed(scenario: &str) -> String {
    let scale = |text: &str, pattern: &str, factor: f64| {
        let scaled =
            |found: &Captures<'_>| format!("{}{}{}", &found[1], found[2].parse::<f64>().unwrap() * factor, &found[3]);
        Regex::new(pattern).unwrap().replace_all(text, scaled).into_owned()
    };
    let text = scale(scenario, r"([' ])(\d+)(m?s\b)", SLOWDOWN);
    scale(&text, r"(rate = |tokens_per_s = |limits = \{ requests = |at )(\d+)()", 1.0 / SLOWDOWN)
}
