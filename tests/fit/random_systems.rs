//! Random call trees, each traced in a random mix of the ways that frameworks have.

use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::spans::*;

/// One request's spans, and its truth.
struct System {
    rng: Xoshiro256PlusPlus,
    spans: Vec<Span>,
    agents: Vec<String>,
    tokens_in: u64,
    now: i64,
}

impl System {
    fn maybe(&mut self) -> bool {
        self.rng.random_bool(0.5)
    }

    /// Starts a span, which [`Self::close`] ends. Returns its id.
    fn open(&mut self, span: Span, parent: u64, (service, skew): (&str, i64)) -> u64 {
        let id = self.spans.len() as u64 + 1;
        self.spans.push(Span { id, parent, start: self.now + skew, end: skew, ..span.on(service) });
        id
    }

    fn close(&mut self, id: u64) {
        self.spans[id as usize - 1].end += self.now;
    }

    fn task(&mut self, caller: Option<(u64, (&str, i64))>, depth: u32) {
        const UNSET: (i64, i64) = (0, 0);
        let name = format!("agent-{}", self.agents.len());
        self.agents.push(name.clone());
        let own_host = (name.as_str(), self.rng.random_range(-5000..5000));
        let (mut parent, mut host) = caller.unwrap_or((0, own_host));
        let mut wrappers = Vec::new();
        if caller.is_some() && self.maybe() {
            wrappers.push((tool(0, 0, "delegate", UNSET), host));
        }
        if caller.is_some() && self.rng.random_bool(0.7) {
            let alias = if self.maybe() { name.clone() } else { format!("remote-{}", self.agents.len()) };
            wrappers.extend(self.maybe().then(|| (agent(0, 0, &alias, UNSET), host)));
            wrappers.push((http(0, 0, CLIENT, UNSET), host));
            host = own_host;
        }
        wrappers.extend((host == own_host && self.maybe()).then(|| (http(0, 0, SERVER, UNSET), host)));
        wrappers.extend(self.maybe().then(|| (workflow(0, 0, &name, UNSET), host)));
        wrappers.push((agent(0, 0, &name, UNSET), host));
        let mut opened = Vec::new();
        for (span, host) in wrappers {
            parent = self.open(span, parent, host);
            opened.push(parent);
        }

        let (before, input) = (self.tokens_in, 10 * self.rng.random_range(1..500));
        let outer = self.open(chat(0, 0, input, UNSET), parent, host);
        opened.push(outer);
        if self.maybe() {
            opened.push(self.open(chat(0, 0, input, UNSET), outer, host));
        }
        self.now += self.rng.random_range(50..300);
        self.tokens_in += input;
        for id in opened.split_off(opened.iter().position(|&id| id == outer).unwrap()) {
            self.close(id);
        }
        for _ in 0..self.rng.random_range(0..=3 - depth.min(3)) {
            self.task(Some((parent, host)), depth + 1);
        }
        if let Some(total) = [None, Some(input), Some(self.tokens_in - before)][self.rng.random_range(0..3)] {
            let span = &mut self.spans[parent as usize - 1];
            *span = span.clone().used(total);
        }
        for id in opened {
            self.close(id);
        }
    }
}

#[test]
fn every_system_comes_back_with_its_agents_time_and_tokens() {
    for seed in 0..40 {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut system = System { rng, spans: Vec::new(), agents: Vec::new(), tokens_in: 0, now: 0 };
        system.task(None, 0);
        let mut spans = placed(TRACES, |_| system.spans.clone());
        spans.extend_from_within(..spans.len() / 3);
        spans.shuffle(&mut system.rng);
        println!("seed {seed}");
        let agents: Vec<_> = system.agents.iter().map(String::as_str).collect();
        fit_files(&[otlp(&spans)]).assert_is(&agents, system.now as f64, system.tokens_in);
    }
}
