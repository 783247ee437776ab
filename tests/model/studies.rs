//! Sweeps, capacity, explanations and fits.

use std::sync::atomic::AtomicBool;

use hopmeter::{
    Source,
    result::StudyResult,
    study::{Axis, RunOptions, capacity, explain, fit, sweep},
};
use serde_json::{Value, json};

use crate::support::{
    assert_near,
    binary::{folder_with, hopmeter},
    sim,
};

fn options(repeats: u32, threads: usize) -> RunOptions<'static> {
    static RUNNING: AtomicBool = AtomicBool::new(false);
    RunOptions { repeats, threads, interrupted: &RUNNING, progress: &|_, _| {} }
}

fn source(text: &str) -> Source {
    Source::parse("s.toml", text).unwrap()
}

fn swept(text: &str, axes: &[&str], metric: &str, options: RunOptions<'_>) -> StudyResult {
    sweep(
        &source(text),
        &axes.iter().map(|axis| Axis::parse(axis).unwrap()).collect::<Vec<_>>(),
        &[metric.to_owned()],
        options,
    )
    .unwrap()
}

const QUEUE: &str = "load = { target = 'a', rate = 80, duration = '100s', warmup = '10s' }
                     agents.a = { slots = 10, price.task = 1, steps = [{ work = { exp = '100ms' } }] }";

#[test]
fn an_axis_takes_lists_ranges_and_tables() {
    let values = |text: &str| Axis::parse(text).map(|axis| axis.values.join(" | "));
    assert_eq!(values("k=1..3, 8").unwrap(), "1 | 2 | 3 | 8");
    assert_eq!(values("k=0.1s..0.3s:0.1s").unwrap(), "0.1s | 0.2s | 0.3s");
    assert_eq!(values("k={ uniform = [1, 2] },'a,b'").unwrap(), "{ uniform = [1, 2] } | 'a,b'");
    assert!(["k", "k=5..1", "k=1ms..2s", "k=1..2:0", "k=1,,2"].into_iter().all(|text| values(text).is_err()));
}

#[test]
fn intervals_cover_erlangs_mean_about_95_times_in_100() {
    let seeds = (0..200).map(|variant| (variant * 4).to_string()).collect::<Vec<_>>().join(",");
    let study = swept(QUEUE, &[&format!("seed={seeds}")], "latency_ms.mean", options(4, 2));
    let covers = |variant: &&hopmeter::result::Variant| {
        variant.metrics["latency_ms.mean"].is_some_and(|found| found.low < Some(120.46) && Some(120.46) < found.high)
    };
    assert_near(study.variants.iter().filter(covers).count() as f64, 190.0, 4.0 * (200.0_f64 * 0.95 * 0.05).sqrt());
}

#[test]
fn a_sweep_marks_the_smallest_variant_that_passes_and_gives_no_latency_for_an_overload() {
    // By Erlang C the mean is 165.3 ms with nine slots and 120.5 with ten.
    let text = format!("thresholds = ['latency_ms.mean < 135']\n{QUEUE}");
    let study = swept(&text, &["agents.a.slots=6,9..11"], "tasks", options(5, 2));
    let marks: Vec<_> = study
        .variants
        .iter()
        .map(|one| (one.unstable, one.metrics["latency_ms.p99"].is_some(), one.passed, one.cheapest))
        .collect();
    assert_eq!(
        marks,
        [
            (true, false, false, false),
            (false, true, false, false),
            (false, true, true, true),
            (false, true, true, false)
        ]
    );
    // Common random numbers: every variant saw the same arrivals.
    assert!(study.variants.iter().all(|one| one.metrics["tasks"] == study.variants[0].metrics["tasks"]));
    assert_eq!(study, swept(&text, &["agents.a.slots=6,9..11"], "tasks", options(5, 1)));
}

#[test]
fn capacity_is_within_three_percent_of_the_closed_form() {
    // The rate at which each is the answer: by Erlang C, by the M/M/1/10 loss, and by the slots alone.
    let lossy = QUEUE.replace("slots = 10", "slots = 1, queue = 9");
    for (thresholds, scenario, wanted) in
        [("'latency_ms.p99 < 494.6'", QUEUE, 80.0), ("'success_rate >= 0.94919'", &lossy, 9.0), ("", QUEUE, 100.0)]
    {
        let study = capacity(&source(&format!("thresholds = [{thresholds}]\n{scenario}")), options(3, 2)).unwrap();
        assert_near(study.capacity_per_s, wanted, wanted * 0.03);
        assert_eq!(study.bottleneck.as_deref(), Some("a"));
    }
}

#[test]
fn capacity_names_what_is_really_short() {
    let front =
        "load = { target = 'a', users = 1, requests = 1 }\nagents.a = { slots = 100, steps = [{ call = 'b' }] }\n";
    let cases = [
        ("agents.b = { slots = 2, steps = [{ work = '100ms' }] }", "b"),
        (
            "models.m.limits.tokens = '2000/s'\nagents.b.steps = [{ model = 'm', tokens_in = 100 }]",
            "the limits of the model m",
        ),
    ];
    for (back, bottleneck) in cases {
        let study = capacity(&source(&format!("{front}{back}")), options(1, 1)).unwrap();
        assert_near(study.capacity_per_s, 20.0, 0.6);
        assert_eq!(study.bottleneck.as_deref(), Some(bottleneck));
    }
    let hopeless =
        capacity(&source(&format!("{front}agents.b.steps = [{{ fail = 'failed' }}]")), options(1, 1)).unwrap();
    assert!(hopeless.capacity_per_s.is_none() && hopeless.notes[0].contains("No rate passes"));
}

#[test]
fn explain_splits_the_critical_path_and_the_waste_as_worked_by_hand() {
    let found = explain(
        &source(
            "load = { target = 'a', users = 1, requests = 5, answer = '1s' }
             agents.a = { steps = [{ work = '100ms' }, { call = ['b', 'c'], wait = 'any' }, { call = 'd', fanout = 2 }, { call = 'e', timeout = '350ms', fallback = 'd' }] }
             agents.b = { network = '10ms', steps = [{ work = '200ms' }, { interrupt = 'input' }] }
             agents.c = { price.task = 1, steps = [{ work = '5s' }] }
             agents.d = { slots = 1, steps = [{ work = '300ms' }] }
             agents.e = { price.task = 2, steps = [{ work = '1s' }] }",
        ),
        options(2, 2),
    )
    .unwrap();
    let explanation = found.result.explanation.unwrap();
    let parts = |agent: &str| explanation.slowest.agents[agent].parts().map(|(_, ms)| ms.round());
    // The question's and the answer's ways over the network count as waiting for the answer.
    assert_eq!(
        ["a", "b", "d", "e"].map(parts),
        [[0., 100., 0., 0., 0.], [0., 200., 20., 0., 1020.], [300., 600., 0., 0., 0.], [0., 350., 0., 0., 0.]]
    );
    assert_near(explanation.typical.mean_ms, 2590.0, 1e-6);
    assert_eq!(explanation.waste.parts().map(|(_, usd)| usd), [10.0, 0.0, 5.0, 0.0]);
    assert_eq!(found.what_if[0].agent, "d");
    assert_near(found.what_if[0].p99_change.map(|change| change.mean), -450.0 / 2590.0, 1e-9);
}

/// An OTLP span of an agent, with its times in milliseconds.
fn span(trace: u64, id: u64, parent: u64, agent: &str, (start, end): (u64, u64), failed: bool) -> Value {
    let attribute = |key: &str, value: Value| json!({ "key": key, "value": value });
    let nanos = |ms: u64| ((1_800_000_000_000 + trace * 100 + ms) * 1_000_000).to_string();
    json!({
        "traceId": format!("t{trace}"), "spanId": format!("s{id}"), "parentSpanId": if parent == 0 { String::new() } else { format!("s{parent}") },
        "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(end), "status": { "code": if failed { 2 } else { 1 } },
        "attributes": [
            attribute("gen_ai.operation.name", json!({ "stringValue": "invoke_agent" })),
            attribute("gen_ai.agent.name", json!({ "stringValue": agent })),
            attribute("gen_ai.usage.input_tokens", json!({ "intValue": "100" })),
        ],
    })
}

#[test]
fn fit_recovers_the_graph_fan_out_own_time_failures_and_tokens() {
    // A boss works 50 ms and asks three workers at once. Every fourth boss then fails.
    let trace = |trace: u64| {
        [span(trace, 1, 0, "the.boss", (0, 250), trace.is_multiple_of(4))]
            .into_iter()
            .chain((2..5).map(move |id| span(trace, id, 1, "worker", (50, 250), false)))
    };
    let spans: Vec<_> = (0..40).flat_map(trace).collect();
    let folder = folder_with(&[(
        "spans.json",
        &json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] }).to_string(),
    )]);
    let (scenario, gaps) = fit(&[folder.path().join("spans.json")], &Vec::new()).unwrap();
    assert!(scenario.contains("rate = \"10/s\"") && gaps.iter().any(|gap| gap.contains("Slots")), "{scenario}");
    let result = sim(&scenario.replace("requests = 40", "requests = 4000"));
    assert_eq!(
        (result.multipliers.calls, result.latency_ms.max, result.multipliers.latency, result.cost.bill.tokens_in),
        (Some(4.0), Some(250.0), Some(5.0), Some(1_600_000))
    );
    assert_near(result.success_rate, 0.75, 4.0 * (0.75_f64 * 0.25 / 4000.0).sqrt());
}

#[test]
fn fit_keeps_uneven_fan_outs_overlapping_tools_and_exclusive_branches() {
    // A boss runs two tools at once, and then asks either one dear agent, or three cheap ones and a dear one at once.
    let trace = |trace: u64| {
        let tool = |id| {
            let mut span = span(trace, id, 1, "", (0, 40), false);
            span["attributes"] =
                json!([{ "key": "gen_ai.operation.name", "value": { "stringValue": "execute_tool" } }]);
            span
        };
        let cheap =
            (5..8).filter(move |_| trace.is_multiple_of(2)).map(move |id| span(trace, id, 1, "cheap", (40, 90), false));
        [span(trace, 1, 0, "boss", (0, 90), false), tool(2), tool(3), span(trace, 4, 1, "dear", (40, 90), false)]
            .into_iter()
            .chain(cheap)
    };
    let spans: Vec<_> = (0..40).flat_map(trace).collect();
    let folder = folder_with(&[(
        "spans.json",
        &json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] }).to_string(),
    )]);
    let (scenario, _) = fit(&[folder.path().join("spans.json")], &Vec::new()).unwrap();
    let result = sim(&scenario.replace("requests = 40", "requests = 4000"));
    assert_eq!((result.agents["dear"].row.tasks, result.latency_ms.max), (4000, Some(90.0)), "{scenario}");
    assert_near(result.agents["cheap"].row.tasks as f64, 6000.0, 4.0 * 3.0 * 1000_f64.sqrt());
}

#[test]
fn capacity_is_not_misled_by_file_order_a_passing_fault_or_a_throughput_floor() {
    let text = "thresholds = ['throughput_per_s >= 17']
        load = { target = 'a', users = 1, requests = 1 }
        agents.b = { slots = 2, steps = [{ work = '100ms' }] }
        agents.a = { slots = 50, steps = [{ call = 'b' }] }
        faults = [{ agent = 'b', from = '1min', to = '60min', outage = 'error' }]";
    let study = capacity(&source(text), options(1, 1)).unwrap();
    assert_near(study.capacity_per_s, 20.0, 0.6);
    assert!(study.bottleneck.as_deref() == Some("b") && study.notes[0].contains("left out"), "{study:?}");
}

#[test]
fn a_slight_overload_is_unstable_and_no_budget_hides_one() {
    let text = "load = { target = 'a', rate = 1, duration = '5min', budget = 20 }
        agents.a = { slots = 1, price.task = 1, steps = [{ work = '100ms' }] }";
    let study = swept(text, &["load.rate=8,10.4,40"], "tasks", options(5, 2));
    assert_eq!(study.variants.iter().map(|one| one.unstable).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn the_study_commands_print_tables_csv_and_clear_errors() {
    let folder = folder_with(&[("s.toml", QUEUE), ("junk.json", "{\"data\": 3}")]);
    hopmeter(
        folder.path(),
        &["sweep", "s.toml", "--vary", "load.text=hi,=cmd", "--csv-file", "s.csv", "--repeats", "2"],
    );
    let csv = std::fs::read_to_string(folder.path().join("s.csv")).unwrap();
    assert!(csv.starts_with("load.text,success_rate,success_rate_low") && csv.contains("\n'=cmd,1,1,1,"), "{csv}");
    let cases: [(&[&str], i32, &str); 4] = [
        (&["sweep", "s.toml", "--vary", "agents.a.slot=1,2"], 2, "did you mean `slots`?"),
        (&["sweep", "s.toml", "--vary", "agents.a.slots=1", "--threshold", "latency_ms.p99 < 1s"], 99, "unstable"),
        (&["explain", "s.toml"], 0, "The slowest 1%"),
        (&["fit", "junk.json"], 2, "junk.json"),
    ];
    for (args, code, said) in cases {
        let ran = hopmeter(folder.path(), args);
        assert!(
            ran.code == code && format!("{}{}", ran.out, ran.err).contains(said),
            "{args:?}: {}{}",
            ran.out,
            ran.err
        );
    }
}

#[test]
fn a_providers_limit_is_the_capacity_however_long_its_period() {
    let text = "load = { target = 'a', rate = 1, requests = 1 }\nagents.a.steps = [{ model = 'm', work = '1s' }]
                models.m.limits.requests = '360000/h'";
    assert_near(capacity(&source(text), options(1, 2)).unwrap().capacity_per_s, 100.0, 3.0);
}
