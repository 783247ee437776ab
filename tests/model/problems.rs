//! What a user is told of a bad scenario.

use hopmeter::{Source, scenario::Analysis};

use crate::support::{assert_near, plan};

fn problems(text: &str) -> Vec<String> {
    Source::parse("s.toml", text)
        .and_then(|source| source.compile())
        .unwrap_err()
        .0
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn every_problem_is_listed_with_its_line_key_and_remedy() {
    let text = "\
thresholds = ['latency_ms.p98 < 5', 'agents.plannr.tasks > 0']
[load]
target = 'plannr'
rate = 'fast'
duration = 30
[agents.planner]
slot = 4
replicas = 0
balance = 'rondom'
steps = [
  { wrok = '1s' },
  { call = 'planner', fanout = 2, wait = 3 },
  { work = { lognormal = { p50 = '2s', p99 = '1s' } }, chance = 1.5 },
  { work = '1s', call = 'planner' },
]
";
    let wanted = [
        ("s.toml:1: thresholds.0:", "did you mean `p9"),
        ("s.toml:1: thresholds.1:", "did you mean `planner`?"),
        ("s.toml:3: load.target:", "did you mean `planner`?"),
        ("s.toml:4: load.rate:", "\"40/s\""),
        ("s.toml:5: load.duration:", "no unit"),
        ("s.toml:7: agents.planner.slot:", "did you mean `slots`?"),
        ("s.toml:8: agents.planner.replicas:", "out of range"),
        ("s.toml:9: agents.planner.balance:", "did you mean `random`?"),
        ("s.toml:11: agents.planner.steps.0.wrok:", "did you mean `work`?"),
        ("s.toml:12: agents.planner.steps.1.wait:", "only 2 calls"),
        ("s.toml:13: agents.planner.steps.2.work.lognormal:", "out of order"),
        ("s.toml:13: agents.planner.steps.2.chance:", "from 0 to 1"),
        ("s.toml:14: agents.planner.steps.3:", "two steps"),
    ];
    let found = problems(text);
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    for (problem, (place, remedy)) in found.iter().zip(wanted) {
        assert!(problem.starts_with(place) && problem.contains(remedy), "{problem}");
    }
}

#[test]
fn bad_syntax_names_its_line() {
    assert!(problems("[agents.a]\nsteps = [{ work = 200ms }]")[0].starts_with("s.toml:2: "));
    assert!(problems("[agents.a]\nslots =\u{a0}4")[0].contains("no-break space"));
}

#[test]
fn no_odd_number_is_taken_or_panics() {
    let keys = [
        "replicas = X",
        "layers = X",
        "slots = X",
        "network = X",
        "price = { input = X }",
        "steps = [{ emit = X }]",
        "steps = [{ work = { exp = X } }]",
        "steps = [{ call = 'a', fanout = X }]",
    ];
    for (key, value) in keys.iter().flat_map(|key| {
        ["-1", "nan", "inf", "1e300", "99999999999999999999999", "[]", "true"].map(|value| (key, value))
    }) {
        assert!(
            problems(&format!("[agents.a]\n{}", key.replace('X', value)))[0].starts_with("s.toml:2: "),
            "{key} {value}"
        );
    }
}

#[test]
fn a_secret_in_the_file_is_refused_and_not_repeated() {
    for line in ["url = 'http://ada:hunter2@localhost'", "url = 'http://localhost'\nauth = { bearer = 'hunter2' }"] {
        assert!(!problems(&format!("[agents.a]\n{line}")).concat().contains("hunter2"));
    }
}

#[test]
fn set_reaches_any_key_and_is_blamed_for_its_own_problems() {
    let mut source =
        Source::parse("s.toml", "load = { target = 'a', users = 1, requests = 1 }\nagents.a.steps = [{ work = '1s' }]")
            .unwrap();
    for assignment in
        ["agents.a.steps.0.work=250ms", "agents.a.steps[0].tokens_in=1000000", "agents.a.price={ input = 2 }"]
    {
        source.assign(assignment).unwrap();
    }
    let result = hopmeter::simulate(&source.compile().unwrap());
    assert_eq!((result.latency_ms.max, result.cost.bill.usd), (Some(250.0), Some(2.0)));
    assert!(source.assign("agents.a.steps.5.work=1s").unwrap_err().to_string().contains("no item `5`"));
    source.assign("load.user=3").unwrap();
    assert!(
        source.compile().unwrap_err().to_string().starts_with("--set: load.user: unknown key (did you mean `users`?)")
    );
}

#[test]
fn letter_case_and_spacing_do_not_matter() {
    let tidy = "[load]\ntarget = 'a'\nrate = 40\nduration = '2s'\n[agents.a]\nbalance = 'least-loaded'\nsteps = [{ work = '1.5s' }, { fail = 'failed', chance = 0.05 }]";
    let typed = "[Load]\r\nTarget = 'A'\r\nrate = '2400,0 / MIN'\r\nduration = '2000 MS'\r\n[AGENTS.a]\r\nbalance = 'Least Loaded'\r\nSteps = [{ Work = '1,5 S' }, { fail = 'FAILED', chance = '5%' }]";
    let [tidy, typed] =
        [tidy, typed].map(|text| hopmeter::RunResult { scenario: ().into(), ..hopmeter::simulate(&plan(text)) });
    assert_eq!(tidy, typed);
}

#[test]
fn analysis_finds_the_worst_case_the_bottleneck_and_the_traps() {
    let analysis = Analysis::new(&plan(
        "load = { target = 'a', rate = 10, duration = '1s', retries = 1 }
         agents.a.steps = [{ call = 'b', fanout = 3, retries = 2, hedge = '1s', timeout = '100ms' }]
         agents.b = { slots = 6, replicas = 2, steps = [{ work = '500ms' }] }",
    ));
    assert_eq!((analysis.tasks, analysis.worst_tasks), (4.0, 2.0 * (1.0 + 3.0 * 3.0 * 2.0)));
    assert_near(analysis.bottleneck().map(|(_, rate)| rate), 12.0 / 0.5 / 3.0, 1e-9);
    for trap in ["shorter than the work", "stacked", "overloaded"] {
        assert!(analysis.warnings.iter().any(|warning| warning.contains(trap)), "{:?}", analysis.warnings);
    }
    let cycle = Analysis::new(&plan("max_hops = 3\nagents.a = { slots = 4, steps = [{ call = 'a', fanout = 2 }] }"));
    assert_eq!(cycle.worst_tasks, 15.0);
    assert!(cycle.warnings[0].contains("deadlock"));
}
