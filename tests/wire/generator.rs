//! What the generator says of itself when it can't keep up.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{
    binary::{Ran, command, folder_with},
    run, serve,
};

/// Runs hopmeter, and stops it for half of the time, as a CPU quota would.
#[cfg(unix)]
fn starved(files: &[(&str, &str)], args: &[&str]) -> Value {
    let folder = folder_with(files);
    let child = command(folder.path(), args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let script = "while kill -s STOP $0; do sleep 0.02; kill -s CONT $0; sleep 0.02; done";
    let mut quota =
        Command::new("sh").args(["-c", script, &child.id().to_string()]).stderr(Stdio::null()).spawn().unwrap();
    let ran: Ran = child.wait_with_output().unwrap().into();
    quota.wait().unwrap();
    ran.json()
}

#[test]
#[cfg(unix)]
fn stalls_that_add_up_along_a_chain_are_unreliable() {
    let chain = "load = { target = 'a', rate = 20, requests = 10 }
        agents.a = { layers = 30, steps = [{ work = '25ms' }, { call = 'next' }] }";
    assert_eq!(starved(&[("s.toml", chain)], &["run", "s.toml", "--json"])["generator"]["limits"][0], "cpu");
}

#[test]
#[cfg(unix)]
fn a_starved_closed_loop_is_unreliable_though_it_sets_no_timer() {
    let fleet = serve("agents.a.steps = [{ work = '2ms' }]");
    let result = starved(&[], &["load", &fleet.url(), "--users", "2", "--duration", "1s", "--json"]);
    assert!(result["generator"]["stalled_share"].as_f64() > Some(0.2), "{}", result["generator"]);
    assert_eq!(result["generator"]["limits"][0], "cpu");
}

#[test]
fn a_load_that_falls_behind_drops_what_is_overdue_and_says_what_it_sent() {
    // No machine sends these in a hundredth of a second and the tenth that it has to catch up.
    let result = run("load = { target = 'a', rate = 5e7, arrivals = 'constant', duration = '10ms' }\n[agents.a]");
    let (requests, generator) = (result.requests, result.generator.unwrap());
    assert_eq!((requests.offered, requests.outcomes.total()), (500_000, 500_000));
    assert_eq!((generator.overdue, generator.reliable), (Some(requests.outcomes.dropped), false));
    let sent = (requests.offered - requests.outcomes.dropped) as f64;
    assert!(generator.sent_per_s < Some(sent / 0.02) && generator.asked_per_s == Some(5e7), "{generator:?}");
}
