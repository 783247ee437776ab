//! Starting an agent: its environment, its death, and that nothing outlives the run. The agent is `hopmeter serve`.
#![cfg(unix)]

use std::{path::Path, process::Stdio};

use crate::support::{
    binary::{BINARY, command, folder_with, hopmeter},
    eventually, free_port, serve,
};

/// It starts a child that ignores SIGTERM, and writes down both ids and its environment.
fn script(port: u16) -> String {
    format!(
        "env > env; (trap '' TERM; exec sleep 300) & echo $! $$ > ids; exec '{BINARY}' serve agent.toml --port {port}"
    )
}

fn folder() -> tempfile::TempDir {
    folder_with(&[("agent.toml", "agents.a.steps = [{ work = '10ms' }]")])
}

fn is_any_running(folder: &Path) -> bool {
    let ids = std::fs::read_to_string(folder.join("ids")).unwrap();
    let mut system = sysinfo::System::new();
    system.refresh_processes(sysinfo::ProcessesToUpdate::All, true);
    let mut found = ids.split_whitespace().filter_map(|id| system.process(id.parse().unwrap()));
    found.any(|process| process.status() != sysinfo::ProcessStatus::Zombie)
}

#[test]
fn a_started_agent_gets_addresses_and_dummy_keys_and_ends_with_the_run() {
    let (folder, port) = (folder(), free_port());
    let (url, script) = (format!("127.0.0.1:{port}"), script(port));
    let mut load = command(folder.path(), &["load", &url, "--model", "mock", "--json", "--", "sh", "-c", &script]);
    let ran: crate::support::binary::Ran =
        load.envs([("OPENAI_API_KEY", "sk-real"), ("GROQ_API_KEY", "gsk-real")]).output().unwrap().into();
    assert_eq!(ran.json()["requests"]["completed"], 10);
    assert!(ran.err.contains("No model call reached hopmeter") && !ran.out.contains("sleep 300"), "{}", ran.err);
    let environment = std::fs::read_to_string(folder.path().join("env")).unwrap();
    assert!(
        !environment.contains("-real")
            && environment.contains("/llm/target/v1\n")
            && environment.contains("/v1/traces\n")
    );
    eventually("its processes ended", || !is_any_running(folder.path()));
}

#[test]
fn no_signal_leaves_a_started_process_running() {
    use rustix::process::{Pid, Signal, kill_process};
    for signal in [Signal::INT, Signal::HUP, Signal::KILL] {
        let (folder, port) = (folder(), free_port());
        let (url, script) = (format!("127.0.0.1:{port}"), script(port));
        let mut load =
            command(folder.path(), &["load", &url, "--rate", "5", "--duration", "1min", "--", "sh", "-c", &script]);
        let mut load = load.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the agent started", || std::net::TcpStream::connect(&url).is_ok());
        assert!(is_any_running(folder.path()));
        kill_process(Pid::from_child(&load), signal).unwrap();
        load.wait().unwrap();
        eventually("its processes ended", || !is_any_running(folder.path()));
    }
}

#[test]
fn an_agent_that_dies_has_the_end_of_its_output_shown() {
    let (folder, url) = (folder(), format!("127.0.0.1:{}", free_port()));
    let mut load =
        command(folder.path(), &["load", &url, "--", "sh", "-c", "echo No module named x, $MY_KEY >&2; exit 3"]);
    let ran: crate::support::binary::Ran = load.env("MY_KEY", "sk-1234abcd").output().unwrap().into();
    assert!(
        ran.code == 1 && ran.err.contains("No module named x, REDACTED") && ran.err.contains("status: 3"),
        "{}",
        ran.err
    );
}

#[test]
fn only_a_flag_runs_a_program_and_never_beside_one_that_listens_already() {
    let running = serve("[agents.a]");
    let scenario = format!(
        "load = {{ target = 'a', users = 1, requests = 1 }}\nagents.a = {{ url = '{}', command = ['touch', 'ran'] }}",
        running.url()
    );
    let folder = folder_with(&[("s.toml", &scenario)]);
    for name in ["check", "sim", "run"] {
        assert_eq!(hopmeter(folder.path(), &[name, "s.toml"]).code, 0);
    }
    let ran = hopmeter(folder.path(), &["run", "s.toml", "--start"]);
    assert!(ran.code == 1 && ran.err.contains("already listens") && !folder.path().join("ran").exists(), "{}", ran.err);
}
