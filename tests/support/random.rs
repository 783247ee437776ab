//! Seeded random scenarios, and what must hold of any result.

use hopmeter::{RunResult, result::TaskRow};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::assert_near;

/// What a scenario may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Wild,
    /// Nothing may hang, be left at a question or deadlock, so every task must end.
    Tame,
    /// Tame, and no count depends on when anything happens, however long tasks queue.
    Untimed,
}

pub fn scenario(seed: u64, kind: Kind) -> String {
    Writer::scenario(seed, kind)
}

struct Writer {
    rng: Xoshiro256PlusPlus,
    agents: u32,
    tame: bool,
}

impl Writer {
    fn pick(&mut self, options: &[&str]) -> String {
        (*options.choose(&mut self.rng).unwrap()).to_owned()
    }

    fn time(&mut self) -> String {
        self.pick(&["0", "'10ms'", "'30ms'", "{ exp = '20ms' }", "{ uniform = ['1ms', '50ms'] }"])
    }

    fn call_keys(&mut self, interrupts: &[&str]) -> Vec<String> {
        let mut keys = vec![
            format!("via = '{}'", self.pick(&["blocking", "stream", "poll", "push"])),
            "poll_every = '15ms'".to_owned(),
        ];
        let impatient = [
            "timeout = '30ms'",
            "timeout = '200ms'",
            "hedge = '10ms'",
            "max_turns = 1",
            "deadline = '150ms'",
            "fallback = 'a0'",
            "breaker = { failures = 2 }",
        ];
        let options = ["retries = 1", "backoff = '5ms'", "cancel = true", "answer = '20ms'"]
            .iter()
            .chain(impatient.iter().filter(|_| !self.tame));
        for option in options.copied().collect::<Vec<_>>() {
            if self.rng.random_bool(0.4) && !keys.iter().any(|key| key[..5] == option[..5]) {
                keys.push(option.to_owned());
            }
        }
        keys.push(format!("on_interrupt = '{}'", self.pick(&interrupts[..interrupts.len() - usize::from(self.tame)])));
        keys
    }

    fn step(&mut self, agent: u32, depth: u32) -> String {
        let body = match self.rng.random_range(0..if depth < 2 { 10 } else { 8 }) {
            0 => "model = 'm', context = true, tokens_in = 50, tokens_out = { exp = 20 }".to_owned(),
            1 => format!("work = {}, tokens_in = 100, tokens_out = {{ exp = 30 }}", self.time()),
            2 => format!("tool = 't', work = {}, usd = 0.01", self.time()),
            3 | 4 if agent + 1 < self.agents || !self.tame => {
                let target = self.rng.random_range(if self.tame { agent + 1 } else { 0 }..self.agents);
                let wait = if self.tame {
                    "on_failure = 'continue'".to_owned()
                } else {
                    self.pick(&["wait = 'all'", "wait = 'any'", "wait = 2", "on_failure = 'continue'"])
                };
                format!(
                    "call = 'a{target}', fanout = 2, {wait}, {}",
                    self.call_keys(&["escalate", "escalate", "answer", "abandon"]).join(", ")
                )
            }
            5 => format!("interrupt = '{}', chance = 0.3", self.pick(&["input", "auth"])),
            6 => format!(
                "fail = '{}', chance = 0.2",
                self.pick(&["failed", "rejected", "error", "drop", "garbage", "hang"][..if self.tame { 2 } else { 6 }])
            ),
            8 => format!("repeat = 2, steps = {}", self.steps(agent, depth + 1)),
            9 => format!(
                "choose = [{{ steps = {} }}, {{ weight = 2, steps = {} }}]",
                self.steps(agent, depth + 1),
                self.steps(agent, depth + 1)
            ),
            _ => format!("emit = 3, every = {}", self.time()),
        };
        format!("{{ {body} }}")
    }

    fn steps(&mut self, agent: u32, depth: u32) -> String {
        let steps: Vec<_> = (0..self.rng.random_range(1..4 - depth.min(1))).map(|_| self.step(agent, depth)).collect();
        format!("[{}]", steps.join(", "))
    }

    fn scenario(seed: u64, kind: Kind) -> String {
        let tame = kind != Kind::Wild;
        let mut writer = Self { rng: Xoshiro256PlusPlus::seed_from_u64(seed), agents: 1 + seed as u32 % 4, tame };
        let pace = writer.pick(&[
            "rate = 50",
            "users = 3",
            "rate = 80\nburst = 4",
            "users = 2\nturns = 3\nthink = '5ms'",
            "rate = 50\nmax_in_flight = 3",
        ]);
        let load =
            writer.call_keys(&["answer", "answer", "abandon"]).join("\n").replace("max_turns = 1", "max_turns = 2");
        let patience = if tame { "max_turns = 60000" } else { "" };
        let mut text =
            format!("seed = {seed}\nmax_hops = 4\n[load]\ntarget = 'a0'\nrequests = 30\n{pace}\n{load}\n{patience}\n");
        for agent in 0..writer.agents {
            let limits = writer.pick(&["", "slots = 1", "slots = 2\nqueue = 2", "slots = 2\nhold_slot = false"]);
            let limits =
                limits + "\n" + &writer.pick(&["", "", "dedupe = true", "cold_start = '20ms'", "rate_limit = 20"]);
            let balance = writer.pick(&["round-robin", "random", "least-loaded", "two-choices", "sticky"]);
            let steps = writer
                .steps(agent, 0)
                .replace("fanout = 2,", &format!("fanout = 2, {}", if tame { "max_turns = 60000," } else { "" }));
            let price = "price = { task = 0.001, input = 3, output = 15 }";
            text += &format!(
                "[agents.a{agent}]\nreplicas = 3\n{limits}\nbalance = '{balance}'\nnetwork = {}\n{price}\nsteps = {steps}\n",
                writer.time()
            );
        }
        let effect =
            writer.pick(&["slowdown = 3", "outage = 'freeze'", "error_rate = 0.5"][..if tame { 2 } else { 3 }]);
        if kind == Kind::Untimed {
            text = text.replace("queue = 2", "").replace("rate_limit = 20", "").replace("max_in_flight = 3", "");
        }
        text + &format!(
            "[models.m]\ntokens_per_s = 2000\nlimits.requests = 100\n[[faults]]\nagent = 'a0'\nfrom = '50ms'\nto = '200ms'\n{effect}"
        )
    }
}

/// The result must have every request traced.
pub fn check_sums(result: &RunResult) {
    assert_eq!(result.requests.outcomes.total(), result.requests.offered);
    let by_agent: Vec<&TaskRow> = result.agents.values().map(|agent| &agent.row).collect();
    let total = result.cost.bill.usd.unwrap();
    for rows in [by_agent, result.depths.iter().map(|depth| &depth.row).collect()] {
        assert!(rows.iter().all(|row| row.outcomes.total() == row.tasks));
        assert_eq!(rows.iter().map(|row| row.tasks).sum::<u64>(), result.tasks);
        assert_eq!(rows.iter().map(|row| row.bill.tokens_out).sum::<Option<u64>>(), result.cost.bill.tokens_out);
        assert_near(rows.iter().map(|row| row.bill.usd.unwrap()).sum::<f64>(), total, 1e-9);
    }
    assert_near(result.timeline.intervals.iter().map(|interval| interval.usd).sum::<f64>(), total, 1e-9);
    assert_eq!(result.channels.values().map(|channel| channel.tasks).sum::<u64>(), result.tasks);
    assert!(
        result.agents.values().all(|agent| agent.utilization.is_none_or(|used| (0.0..=1.0 + 1e-9).contains(&used)))
    );
    // The trees are a second, separate account of the same waste and the same time.
    let explanation = result.explanation.as_ref().unwrap();
    assert_near(result.cost.wasted_usd, explanation.waste.parts().iter().map(|(_, usd)| usd).sum(), 1e-9);
    // Of up to a hundred requests, the slowest 1% are the slowest one.
    if let Some(slowest) = result.latency_ms.max.filter(|_| result.requests.offered <= 100) {
        assert_near(explanation.slowest.mean_ms, slowest, 0.02 * slowest + 1e-6);
    }
    if result.requests.outcomes.completed == 0 {
        assert_near(result.cost.wasted_usd, total, 1e-9);
    } else if result.agents.values().all(|agent| agent.row.outcomes.completed == agent.row.tasks)
        && result.attempts == Default::default()
    {
        assert_eq!(result.cost.wasted_usd, Some(0.0));
    }
}
