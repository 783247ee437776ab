//! Context, caches, limits and rules, worked by hand. `check` must foresee what `sim` does.

use hopmeter::scenario::Analysis;

use crate::support::{assert_near, plan, sim};

#[test]
fn each_model_has_its_own_cache() {
    let result = sim("load = { target = 'a', users = 1, requests = 1 }
        models = { small.price = { input = 1, cached = 0.1 }, large.price = { input = 10, cached = 1 } }
        agents.a.steps = [{ repeat = 2, steps = [{ model = 'small', context = true, tokens_in = 1e6 }, { model = 'large', context = true }] }]");
    // Each reads one million afresh in each round, and the first round's million from its cache.
    assert_near(result.cost.bill.usd, 2.0 * (1.0 + 10.0) + 0.1 + 1.0, 1e-9);
}

#[test]
fn a_conversation_keeps_its_targets_context_and_cache() {
    let result = sim("load = { target = 'a', users = 2, turns = 3, requests = 12 }
        models.m.price = { input = 1, cached = 0.1 }
        agents.a.steps = [{ model = 'm', context = true, tokens_in = 100, tokens_out = 10, work = '1s' }]");
    assert_eq!((result.cost.bill.tokens_in, result.cost.tokens_cached), (Some(4 * (100 + 210 + 320)), 4 * (100 + 210)));
}

#[test]
fn the_analysis_counts_the_tokens_that_a_simulation_spends() {
    let think = "{ model = 'm', context = true, tokens_in = 1000, tokens_out = 100 }";
    let agents = [
        format!("a.steps = [{{ repeat = {{ uniform = [1, 9] }}, steps = [{think}] }}]"),
        format!("a = {{ layers = 3, steps = [{think}, {{ call = 'next', fanout = 2, forward = '50%' }}, {think}] }}"),
        format!(
            "a.steps = [{{ choose = [{{ weight = 1, steps = [{think}, {think}] }}, {{ weight = 3, steps = [] }}] }}, {think}]"
        ),
        format!(
            "a = {{ steps = [{think}], rules = [{{ text = 'hard', steps = [{{ call = 'b', fanout = 5, text = 'dig' }}] }}] }}\nb.rules = [{{ text = 'dig', steps = [{think}] }}]"
        ),
    ];
    for (agents, turns) in agents.iter().flat_map(|agents| [(agents, 1), (agents, 3)]) {
        let scenario = format!(
            "load = {{ target = 'a', rate = 10, requests = 12000, turns = {turns}, text = ['easy', 'easy', 'hard', 'easy'] }}\nmodels.m.limits.tokens = 1e8\n[agents]\n{agents}"
        );
        let (analysis, result) = (Analysis::new(&plan(&scenario)), sim(&scenario));
        let tokens = (result.cost.bill.tokens_in.unwrap() + result.cost.bill.tokens_out.unwrap()) as f64 / 12000.0;
        assert_near(1e8 / analysis.tightest_limit.unwrap().1, tokens, 0.04 * tokens);
        assert_near(analysis.tasks, result.multipliers.calls.unwrap(), 1e-9);
    }
}

#[test]
fn a_limit_for_a_minute_refuses_nothing_below_it() {
    let rejected = |rate: &str| {
        let model = "models.m.limits = { requests = '600/min', tokens = '600000/min', on_limit = 'reject' }";
        let result = sim(&format!(
            "load = {{ target = 'a', rate = '{rate}', duration = '1h' }}\n{model}\nagents.a.steps = [{{ model = 'm', tokens_in = 1000 }}]"
        ));
        result.requests.outcomes.rejected as f64 / result.requests.offered as f64
    };
    assert_eq!(rejected("540/min"), 0.0);
    // An hour's worth and one full bucket get through.
    assert_near(rejected("1200/min"), 1.0 - 61.0 / 120.0, 0.01);
}

#[test]
fn what_a_stand_in_does_not_price_is_unknown() {
    let cases = [
        ("steps = [{ work = '1s', tokens_in = 5 }]", true),
        ("steps = [{ model = 'free', tokens_in = 5 }, { model = 'paid', tokens_in = 5 }]", true),
        ("price.input = 3\nsteps = [{ work = '1s' }]", true),
        ("steps = [{ model = 'paid', tokens_in = 5 }]", false),
        ("price.task = 1", false),
    ];
    for (keys, is_partial) in cases {
        let models = "models = { free = {}, paid.price.input = 3 }";
        let result = sim(&format!(
            "load = {{ target = 'a', users = 1, requests = 2 }}\n{models}\n[agents.a]\nurl = 'http://127.0.0.1:1'\n{keys}"
        ));
        assert_eq!(result.cost.bill.usd_partial, is_partial, "{keys}");
    }
}

#[test]
fn a_quorum_above_the_calls_drawn_fails() {
    let run = |more: &str| {
        sim(&format!(
            "load = {{ target = 'a', users = 1, requests = 10000 }}\nagents.b = {{}}\nagents.a.steps = [{{ call = 'b', fanout = {{ uniform = [1, 4] }}, wait = 3{more} }}]"
        ))
    };
    assert_near(run("").success_rate, 0.5, 0.02);
    assert_eq!(run(", on_failure = 'continue'").success_rate, Some(1.0));
}
