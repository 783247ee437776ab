//! What the command prints, and what it makes of a saved result.

use serde_json::json;

use crate::{
    spans::*,
    support::{
        assert_near,
        binary::{folder_with, hopmeter},
        sim,
    },
};

fn row<'a>(table: &'a str, figure: &str) -> Vec<&'a str> {
    table
        .lines()
        .find_map(|line| line.strip_prefix(figure))
        .unwrap_or_else(|| panic!("{table}"))
        .split_whitespace()
        .collect()
}

#[test]
fn the_check_goes_to_standard_error_and_ignores_slots() {
    let spans =
        placed(TRACES, |_| [agent(1, 0, "a", (0, 9000)), agent(2, 1, "b", (0, 500)), chat(3, 2, 100, (0, 500))]);
    let folder = folder_with(&[("spans.json", &otlp(&spans))]);
    let ran = hopmeter(folder.path(), &["fit", "spans.json", "--slots", "1"]);
    assert_eq!(sim(&ran.out).tasks, 2 * TRACES);
    assert_eq!(row(&ran.err, "Tasks"), ["2.00", "2.00"]);
    assert_eq!(row(&ran.err, "Tokens in"), ["100", "100"]);
    assert_eq!(row(&ran.err, "Latency, mean"), ["9.00", "s", "9.00", "s"]);
    assert!(!ran.err.contains("differs") && !ran.out.contains("Simulated"));
}

#[test]
fn a_scenario_that_does_not_match_its_traces_says_so() {
    // The caller doesn't wait for its callee, which no step can say.
    let spans = placed(TRACES, |_| [agent(1, 0, "a", (0, 1000)), agent(2, 1, "b", (900, 5900))]);
    let folder = folder_with(&[("spans.json", &otlp(&spans))]);
    let ran = hopmeter(folder.path(), &["fit", "spans.json"]);
    assert_eq!(row(&ran.err, "Latency, mean"), ["1.00", "s", "5.90", "s", "differs"]);
    assert!(ran.out.contains("differs from the traces: latency mean 5.90 s against 1.00 s"), "{}", ran.out);
}

/// The result of ten tasks of a real agent, each of which reported 2,500 tokens in, 1,000 of them cached, and 240 out.
fn saved_result(is_partial: bool) -> String {
    let text = "load = { target = 'a', users = 1, requests = 10 }
        agents.a.steps = [{ work = '1s', tokens_in = 2500, tokens_out = 240 }]";
    let mut result = sim(text);
    (result.cost.tokens_cached, result.cost.reported_share) = (10_000, Some(1.0));
    (result.agents["a"].real, result.agents["a"].row.bill.tokens_partial) = (true, is_partial);
    json!(result).to_string()
}

#[test]
fn a_saved_result_keeps_its_cached_tokens() {
    let fitted = fit_files(&[saved_result(false)]);
    assert_near(fitted.result.cost.usd_per_completed, (1500.0 * 3.0 + 1000.0 * 0.3 + 240.0 * 15.0) / 1e6, 1e-12);
    assert!(!fitted.notes.contains("at least"));
}

#[test]
fn tokens_that_are_only_a_lower_bound_are_not_shown_as_whole() {
    assert!(fit_files(&[saved_result(true)]).scenario.contains("tokens and cost are at least"));
}
