//! One behaviour: each case runs in virtual time and on sockets. The simulated run must give the figures
//! that follow from the case by hand, and the live run must agree with it.

#[path = "../support/mod.rs"]
mod support;

mod cases;

use hopmeter::{Options, RunResult, metrics::lookup};

use crate::support::{assert_near, run_with, sim};

const MODELS: &str = "
models.plain = { first_token = '50ms' }
models.cached = { first_token = '50ms', tokens_per_s = 1000, price = { input = 1e6, output = 1e6, cached = 1e5 } }
models.limited = { limits = { requests = 10, burst = '100ms' } }";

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
        for threads in [1, 3] {
            // A busy machine can stall any one run, but a real disagreement shows in all of them.
            let mut differences = (0..8).map(|_| {
                differences(&simulated, &run_with(&scenario, &Options { threads, ..Options::default() }), race)
            });
            let mut last = Vec::new();
            let agreed = differences.any(|found| {
                last = found;
                last.is_empty()
            });
            assert!(agreed, "at {threads} threads: {last:#?}\n{scenario}");
        }
    }
}

fn differences(simulated: &RunResult, live: &RunResult, race: f64) -> Vec<String> {
    let counts = |result: &RunResult| {
        let rows = result
            .agents
            .iter()
            .map(|(name, agent)| (name.clone(), &agent.row))
            .chain(result.depths.iter().map(|depth| (format!("{:?}", depth.depth), &depth.row)));
        let of_row = |(name, row): (String, &hopmeter::metrics::TaskRow)| {
            let outcomes = row.outcomes.iter().map(|(outcome, count)| (format!("{name} {outcome:?}"), count as f64));
            outcomes.chain([(format!("{name} usd"), row.bill.usd.unwrap())]).collect::<Vec<_>>()
        };
        let attempts = result.attempts;
        let totals = [
            ("chunks", result.chunks),
            ("interrupts", result.interrupts),
            ("retries", attempts.retries),
            ("hedges", attempts.hedges),
            ("cancels", attempts.cancels),
            ("orphans", attempts.orphans),
        ];
        let mut all: Vec<_> =
            rows.flat_map(of_row).chain(totals.map(|(name, count)| (name.to_owned(), count as f64))).collect();
        all.extend(
            result.requests.outcomes.iter().map(|(outcome, count)| (format!("requests {outcome:?}"), count as f64)),
        );
        all.extend(result.channels.iter().map(|(name, channel)| (format!("{name} requests"), channel.requests as f64)));
        all.push(("wasted".to_owned(), result.cost.wasted_usd.unwrap()));
        all
    };
    let pairs = counts(simulated).into_iter().zip(counts(live));
    let mut found: Vec<_> =
        pairs.filter(|(a, b)| a.0 != b.0 || (a.1 - b.1).abs() > race * a.1).map(|pair| format!("{pair:?}")).collect();
    // Each poll, answer or retry is another round trip, and so counts as a hop.
    let trips = simulated.channels.values().map(|channel| channel.requests).sum::<u64>() as f64
        / simulated.requests.offered as f64;
    let latencies = |result: &RunResult| {
        [result.latency_ms, result.latency_all_ms, result.latency_active_ms, result.first_chunk_ms]
            .map(|one| [one.p50, one.p99])
            .concat()
    };
    for (wanted, measured) in latencies(simulated).into_iter().zip(latencies(live)) {
        let agrees = wanted.zip(measured).map_or(wanted == measured, |(wanted, measured)| {
            (measured - wanted).abs() <= wanted * 0.03 + 0.3 * trips.ceil()
        });
        found.extend((!agrees).then(|| format!("latency {wanted:?} against {measured:?}")));
    }
    found
}
