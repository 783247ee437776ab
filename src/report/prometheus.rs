//! The figures so far, as Prometheus scrapes them. What is unknown has no sample.

use indexmap::IndexMap;
use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType, Quantile, Summary},
};

use crate::{
    base::text::printable,
    record::{Outcome, Outcomes, Percentiles},
    result::{AgentRow, ModelRow, RunResult},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<'a> = &'a [(&'a str, &'a str)];
/// A name without its prefix, and what it means.
type Name = (&'static str, &'static str);

#[derive(Default)]
struct Families(IndexMap<&'static str, MetricFamily>);

impl Families {
    fn add(&mut self, (name, help): Name, kind: MetricType, labels: Labels<'_>, fill: impl FnOnce(&mut Metric)) {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("hopmeter_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(printable(value));
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        family.mut_metric().push(metric);
    }

    fn counter(&mut self, name: Name, labels: Labels<'_>, value: Option<f64>) {
        let Some(value) = value else { return };
        let mut counter = Counter::default();
        counter.set_value(value);
        self.add(name, MetricType::COUNTER, labels, |metric| metric.set_counter(counter));
    }

    fn gauge(&mut self, name: Name, labels: Labels<'_>, value: Option<f64>) {
        let Some(value) = value else { return };
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, MetricType::GAUGE, labels, |metric| metric.set_gauge(gauge));
    }

    fn summary(&mut self, name: Name, labels: Labels<'_>, latency: &Percentiles, count: u64) {
        let quantile = |(share, ms): (f64, Option<f64>)| {
            let mut quantile = Quantile::default();
            quantile.set_quantile(share);
            quantile.set_value(ms? / 1e3);
            Some(quantile)
        };
        let mut summary = Summary::default();
        summary.set_sample_count(count);
        summary.set_sample_sum(latency.mean.unwrap_or(0.0) / 1e3 * count as f64);
        summary.set_quantile(
            [(0.5, latency.p50), (0.9, latency.p90), (0.99, latency.p99)].into_iter().filter_map(quantile).collect(),
        );
        self.add(name, MetricType::SUMMARY, labels, |metric| metric.set_summary(summary));
    }

    /// What is unfinished can still end, so it is a gauge: a counter must never fall.
    fn outcomes(&mut self, ended: Name, open: Name, labels: Labels<'_>, outcomes: &Outcomes) {
        for (outcome, count) in outcomes.iter().filter(|(outcome, _)| *outcome != Outcome::Unfinished) {
            self.counter(ended, &[labels, &[("outcome", outcome.name())]].concat(), Some(count as f64));
        }
        self.gauge(open, labels, Some(outcomes.unfinished as f64));
    }

    fn model(&mut self, name: &str, ModelRow { counts, bill, latency_ms, .. }: &ModelRow) {
        let model = ("model", name);
        let ends = [
            ("answered", counts.calls),
            ("rate_limited", counts.rate_limited),
            ("errored", counts.errored),
            ("cut", counts.cut),
        ];
        for (outcome, count) in ends {
            self.counter(
                ("model_calls_total", "Model calls that have ended, by outcome."),
                &[model, ("outcome", outcome)],
                Some(count as f64),
            );
        }
        let latency = ("model_call_duration_seconds", "Latency of answered model calls since the start.");
        self.summary(latency, &[model], latency_ms, counts.calls);
        self.counter(("model_cost_usd_total", "US dollars known to be spent on a model."), &[model], bill.usd);
        for (kind, tokens) in [("input", bill.tokens_in), ("output", bill.tokens_out)] {
            let tokens = tokens.map(|tokens| tokens as f64);
            self.counter(
                ("model_tokens_total", "Tokens known to be used on a model."),
                &[model, ("type", kind)],
                tokens,
            );
        }
    }

    fn agent(&mut self, name: &str, AgentRow { row, queue_ms, utilization, .. }: &AgentRow) {
        let agent = ("agent", name);
        let ended = ("tasks_total", "Tasks that have ended, by outcome.");
        self.outcomes(ended, ("tasks_in_flight", "Tasks that have not ended."), &[agent], &row.outcomes);
        let latency = ("task_duration_seconds", "Latency of completed tasks since the start.");
        self.summary(latency, &[agent], &row.latency_ms, row.outcomes.completed);
        let queue = ("queue_wait_p99_seconds", "The 99th percentile of the wait for a slot since the start.");
        self.gauge(queue, &[agent], queue_ms.p99.map(|ms| ms / 1e3));
        self.gauge(("slot_utilization_ratio", "The share of slots in use since the start."), &[agent], *utilization);
        self.counter(("cost_usd_total", "US dollars known to be spent."), &[agent], row.bill.usd);
        for (kind, tokens) in [("input", row.bill.tokens_in), ("output", row.bill.tokens_out)] {
            let tokens = tokens.map(|tokens| tokens as f64);
            self.counter(("tokens_total", "Tokens known to be used."), &[agent, ("type", kind)], tokens);
        }
    }
}

pub fn metrics(so_far: &RunResult, has_load: bool) -> String {
    let (mut families, requests, attempts) = (Families::default(), &so_far.requests, &so_far.attempts);
    if has_load {
        families.counter(
            ("requests_offered_total", "Requests that have come due."),
            &[],
            Some(requests.offered as f64),
        );
        let ended = ("requests_total", "Requests that have ended, by outcome.");
        families.outcomes(ended, ("requests_in_flight", "Requests that have not ended."), &[], &requests.outcomes);
        let latency = ("request_duration_seconds", "Latency of completed requests since the start.");
        families.summary(latency, &[], &so_far.latency_ms, requests.outcomes.completed);
    }
    let events = [
        ("retry", attempts.retries),
        ("hedge", attempts.hedges),
        ("fallback", attempts.fallbacks),
        ("timeout", attempts.timeouts),
        ("cancel", attempts.cancels),
        ("orphan", attempts.orphans),
    ];
    for (event, count) in events {
        let name = ("call_events_total", "What callers did about slow and failed tasks.");
        families.counter(name, &[("event", event)], Some(count as f64));
    }
    for (name, agent) in &so_far.agents {
        families.agent(name, agent);
    }
    for (name, model) in &so_far.models {
        families.model(name, model);
    }
    let families: Vec<_> = families.0.into_values().collect();
    TextEncoder::new().encode_to_string(&families).expect("every family has a name and a sample")
}
