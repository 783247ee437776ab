//! Models fitted from real runs, and searches on real sockets.

use crate::support::{
    binary::{folder_with, hopmeter},
    serve,
};

#[test]
fn a_model_fitted_at_light_load_has_the_agents_failures_tokens_and_time() {
    let fleet = serve(
        "agents.a.steps = [{ work = { uniform = ['100ms', '300ms'] }, tokens_in = 70, tokens_out = 7 }, { fail = 'failed', chance = 0.2 }]",
    );
    let folder = folder_with(&[]);
    let live =
        hopmeter(folder.path(), &["load", &fleet.url(), "--rate", "200", "--requests", "400", "--out", ".", "--json"])
            .json();
    std::fs::write(
        folder.path().join("fitted.toml"),
        hopmeter(folder.path(), &["fit", "result.json", "--slots", "1000"]).out,
    )
    .unwrap();
    let model = hopmeter(folder.path(), &["sim", "fitted.toml", "--set", "load.requests=40000", "--json"]).json();
    assert_eq!((&model["cost"]["tokens_in"], &model["cost"]["tokens_out"]), (&2_800_000.into(), &280_000.into()));
    for key in ["/success_rate", "/latency_ms/mean", "/latency_ms/p50", "/latency_ms/p90"] {
        let [live, model] = [&live, &model].map(|result| result.pointer(key).unwrap().as_f64().unwrap());
        assert!((model / live - 1.0).abs() < 0.03, "{key}: {model} against {live}");
    }
}

#[test]
fn a_live_search_finds_a_rate_limit_and_keeps_to_its_bounds() {
    let fleet =
        serve("agents.a = { rate_limit = { rate = 100, burst = 20 }, steps = [{ work = '50ms', tokens_in = 10 }] }");
    let search = |more: &[&str]| {
        let args = ["capacity", &fleet.url(), "--rate", "40", "--set", "load.arrivals=constant", "--json"];
        hopmeter(folder_with(&[]).path(), &[&args[..], more].concat()).json()
    };
    // The burst lets a trial of a second or two through at a fifth more.
    let study = search(&[]);
    assert!(study["capacity_per_s"].as_f64().is_some_and(|rate| (75.0..125.0).contains(&rate)), "{study}");
    for (bound, most) in [(["--max-requests", "40"], 40), (["--budget", "300 tokens"], 30)] {
        let study = search(&bound);
        assert!(
            study["capacity_per_s"].is_null() && study["capacity_interval"]["requests"].as_u64() <= Some(most),
            "{study}"
        );
    }
}
