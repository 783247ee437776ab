//! The binary: its exit codes, its streams and its files.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
};

use crate::support::{
    binary::{Ran, command, folder_with, hopmeter, with_file_limit},
    load,
    stub::{Stub, card, with},
};

const SCENARIO: &str = "load = { target = 'a', rate = 100, requests = 20 }\nagents.a = { layers = 2, steps = [{ work = '10ms' }, { call = 'next' }] }";

#[test]
fn init_writes_a_scenario_that_passes_and_overwrites_nothing() {
    let folder = folder_with(&[]);
    let codes = [&["init"][..], &["check", "hopmeter.toml"], &["sim", "hopmeter.toml"], &["init"]]
        .map(|args| hopmeter(folder.path(), args).code);
    assert_eq!(codes, [0, 0, 0, 2]);
}

#[test]
fn exit_codes_tell_bad_input_from_a_failed_threshold_and_a_run_that_could_not_be() {
    let folder = folder_with(&[("s.toml", SCENARIO)]);
    let nowhere = format!("http://127.0.0.1:{}", crate::support::free_port());
    let cases: [(&[&str], i32, &str); 7] = [
        (&["run", "s.toml", "--threshold", "multipliers.calls == 2"], 0, "pass"),
        (&["sim", "s.toml", "--threshold", "latency_ms.p99 < 15ms"], 99, "FAIL"),
        (&["sim", "s.toml", "--threshold", "latency.p99 < 1"], 2, "did you mean `latency_ms`?"),
        (&["sim", "s.toml", "--set", "agents.a.slots=0"], 2, "--set: agents.a.slots"),
        (&["sim", "missing.toml"], 2, "can't read missing.toml"),
        (&["load", &nowhere, "--duration", "5"], 2, "--duration: load.duration: the time 5 has no unit"),
        (&["load", &nowhere], 1, "connection refused"),
    ];
    for (args, code, said) in cases {
        let ran = hopmeter(folder.path(), args);
        assert!(
            ran.code == code && format!("{}{}", ran.out, ran.err).contains(said),
            "{args:?}: {} {}{}",
            ran.code,
            ran.out,
            ran.err
        );
    }
}

#[test]
fn a_saved_result_equals_the_printed_one_and_is_not_lost_unasked() {
    let folder = folder_with(&[("s.toml", SCENARIO)]);
    let sim = |more: &[&str]| hopmeter(folder.path(), &[&["sim", "s.toml", "--json", "--out", "out"], more].concat());
    let saved = || std::fs::read_to_string(folder.path().join("out/result.json")).unwrap();
    let first = sim(&[]).out;
    assert_eq!((sim(&["--seed", "5"]).code, saved()), (2, first));
    assert_eq!(
        (sim(&["--seed", "5", "--force"]).json()["seed"].as_u64(), saved().contains("\"seed\": 5")),
        (Some(5), true)
    );
    assert_eq!(hopmeter(folder.path(), &["sim", "s.toml", "--out", "s.toml/below"]).code, 2);
}

#[test]
fn the_summary_stays_short_with_thousands_of_agents() {
    let folder =
        folder_with(&[("s.toml", &format!("max_hops = 2000\n{}", SCENARIO.replace("layers = 2", "layers = 2000")))]);
    for command in ["sim", "check"] {
        let ran = hopmeter(folder.path(), &[command, "s.toml"]);
        assert!(ran.out.contains("2,000") && ran.out.lines().count() < 50, "{}", ran.out);
    }
}

#[test]
#[cfg(unix)]
fn a_deep_wide_chain_needs_few_files() {
    let scenario = "load = { target = 'a', users = 300, requests = 300 }\nagents.a = { layers = 30, steps = [{ work = '20ms' }, { call = 'next', via = 'stream' }] }";
    let result = with_file_limit(
        folder_with(&[("s.toml", scenario)]).path(),
        128,
        &["run", "s.toml", "--json", "--threads", "4"],
    )
    .json();
    assert_eq!((result["requests"]["completed"].as_u64(), result["tasks"].as_u64()), (Some(300), Some(9000)));
}

/// Starts a command, and waits for its first line on standard error.
fn started(folder: &std::path::Path, args: &[&str]) -> (Child, String) {
    let mut child = command(folder, args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap().by_ref()).read_line(&mut line).unwrap();
    (child, line)
}

fn signalled(child: Child, signal: &str) -> Ran {
    assert!(
        Command::new("sh").args(["-c", "kill -s $0 $1", signal, &child.id().to_string()]).status().unwrap().success()
    );
    child.wait_with_output().unwrap().into()
}

#[test]
#[cfg(unix)]
fn an_interrupted_run_keeps_its_partial_result() {
    let folder = folder_with(&[
        ("s.toml", &SCENARIO.replace("requests = 20", "duration = '100d'")),
        ("l.toml", &SCENARIO.replace("requests = 20", "duration = '2min'")),
    ]);
    for (args, signal) in [(["sim", "s.toml", "--json"], "INT"), (["run", "l.toml", "--json"], "TERM")] {
        let (child, progress) = started(folder.path(), &args);
        let ran = signalled(child, signal);
        let result: hopmeter::RunResult = serde_json::from_str(&ran.out).unwrap();
        assert!(
            ran.code == 130
                && progress.contains("in flight")
                && result.stopped.is_some()
                && result.requests.outcomes.completed > 0
        );
        assert_eq!(result.requests.outcomes.total(), result.requests.offered);
    }
}

#[test]
#[cfg(unix)]
fn serve_prints_its_address_and_then_its_result() {
    let folder = folder_with(&[("s.toml", SCENARIO)]);
    let (child, line) = started(folder.path(), &["serve", "s.toml", "--json"]);
    load(line.split(' ').nth(2).unwrap(), "requests = 3");
    let ran = signalled(child, "INT");
    assert_eq!(
        (ran.code, ran.json()["requests"]["completed"].as_u64(), ran.json()["multipliers"]["calls"].as_f64()),
        (0, Some(3), Some(2.0))
    );
}

#[test]
fn check_reads_a_card_and_sends_nothing() {
    let stub = Stub::with_card(|url| with(card(url), "version", "".into()), |_| {});
    let ran = hopmeter(folder_with(&[]).path(), &["check", &stub.url]);
    assert!(
        ran.out.contains("A2A 1.0 JSON-RPC over HTTP/1.1")
            && ran.out.contains("`version` is missing")
            && stub.posts().is_empty(),
        "{}",
        ran.out
    );
}
