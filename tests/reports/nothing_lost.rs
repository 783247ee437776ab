//! However a live run ends, what it measured is kept.
#![cfg(target_os = "linux")]

use std::{
    path::Path,
    process::{Child, Command, Stdio},
};

use hopmeter::{Fleet, RunResult, result::StopCause};
use tempfile::TempDir;

use crate::{
    CHAIN, csv_rows, expect, read,
    support::{
        binary::{BINARY, folder_with},
        eventually, free_port, load, serve,
        stub::Stub,
    },
};

const AGENT: &str = "agents.a.steps = [{ work = '20ms' }]";

/// Ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Running {
    /// `before` is for the shell that starts it. Nobody reads its standard output.
    fn start(folder: &TempDir, before: &str, line: &str) -> Self {
        let mut command = Command::new("sh");
        command.current_dir(folder).args(["-c", &format!("{before}\nexec \"$0\" {line}"), BINARY]);
        Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn signal(&self, signals: &str) {
        let script = format!("for signal in {signals}; do kill -s $signal {}; done", self.0.id());
        Command::new("sh").args(["-c", &script]).status().unwrap();
    }

    fn code(mut self) -> Option<i32> {
        eventually("it ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

fn loading(agent: &Fleet, flags: &str) -> String {
    format!("load {} --rate 50 --duration 2min --threads 1 {flags}", agent.url())
}

fn open(path: &Path) -> Option<RunResult> {
    Some(serde_json::from_str(&std::fs::read_to_string(path).ok()?).unwrap())
}

fn saved(folder: &TempDir, prefix: &str) -> Option<RunResult> {
    let mut files = folder.path().read_dir().unwrap().map(Result::unwrap);
    open(&files.find(|file| file.file_name().to_string_lossy().starts_with(prefix))?.path())
}

fn await_checkpoint(folder: &TempDir, completed: u64) {
    eventually("a checkpoint is saved", || {
        open(&folder.path().join("o/checkpoint.json")).is_some_and(|run| run.requests.outcomes.completed >= completed)
    });
}

#[test]
fn a_hangup_and_a_burst_of_signals_leave_the_result_and_the_records() {
    let agent = serve(AGENT);
    for signals in ["HUP", "INT INT TERM HUP TERM"] {
        let folder = folder_with(&[]);
        let run = Running::start(&folder, "", &loading(&agent, "--out o --records r.csv"));
        await_checkpoint(&folder, 1);
        run.signal(signals);
        assert_eq!(run.code(), Some(130));
        let result = open(&folder.path().join("o/result.json")).unwrap();
        assert_eq!(csv_rows(&read(&folder, "r.csv")).len() as u64, result.requests.offered);
        assert!(!folder.path().join("o/checkpoint.json").exists() && !folder.path().join("r.csv.partial").exists());
    }
}

#[test]
fn a_result_that_nobody_is_left_to_read_goes_to_a_file() {
    let (agent, folder) = (serve(AGENT), folder_with(&[]));
    let mut run = Running::start(&folder, "", &loading(&agent, "--json"));
    eventually("a request completes", || {
        saved(&folder, "hopmeter-checkpoint").is_some_and(|run| run.requests.outcomes.completed > 0)
    });
    drop(run.0.stdout.take());
    run.signal("HUP");
    assert_eq!(run.code(), Some(130));
    assert!(saved(&folder, "hopmeter-result").unwrap().requests.outcomes.completed > 0);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_run_under_nohup_goes_on_and_a_killed_one_leaves_a_checkpoint_and_its_records() {
    let (agent, folder) = (serve(AGENT), folder_with(&[("r.csv", "earlier")]));
    let run = Running::start(&folder, "trap '' HUP", &loading(&agent, "--out o --records r.csv"));
    await_checkpoint(&folder, 1);
    run.signal("HUP");
    await_checkpoint(&folder, 100);
    eventually("the rows are on disk", || read(&folder, "r.csv.partial").lines().count() > 100);
    drop(run);
    let rows = csv_rows(&read(&folder, "r.csv.partial"));
    assert!(rows.len() >= 100 && rows.len() as u64 <= agent.stop().tasks);
    assert_eq!(read(&folder, "r.csv"), "earlier");
    assert!(expect(&folder, 0, "report o").out.contains("checkpoint"));
    assert!(read(&folder, "o/report.html").contains("<h1>This is a checkpoint"));
    assert!(expect(&folder, 2, "compare o o --fail-on-regression").err.contains("checkpoint"));
    assert!(expect(&folder, 2, "load http://127.0.0.1:1 --out o").err.contains("--force"));
}

#[test]
fn a_server_leaves_a_checkpoint_and_then_its_result() {
    let (folder, port) = (folder_with(&[("s.toml", AGENT)]), free_port());
    let server = Running::start(&folder, "", &format!("serve s.toml --port {port} --out o"));
    eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    load(&format!("http://127.0.0.1:{port}"), "requests = 3");
    await_checkpoint(&folder, 3);
    let checkpoint = open(&folder.path().join("o/checkpoint.json")).unwrap();
    assert!(checkpoint.agents["a"].row.latency_ms.p50 >= Some(20.0) && checkpoint.depths[0].row.tasks == 3);
    server.signal("HUP");
    assert_eq!(server.code(), Some(0));
    assert_eq!(open(&folder.path().join("o/result.json")).unwrap().requests.outcomes.completed, 3);
}

#[test]
fn a_run_that_fails_to_start_keeps_the_earlier_result() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    expect(&folder, 0, "sim chain.toml --out o --records r.csv");
    let files = || ["o/result.json", "o/report.html", "r.csv"].map(|name| read(&folder, name));
    let (earlier, refusing) = (files(), Stub::agent(|exchange| exchange.respond(401, "", "")));
    for url in [format!("http://127.0.0.1:{}", free_port()), refusing.url.clone()] {
        expect(&folder, 1, &format!("load {url} --out o --force --records r.csv"));
        assert!(files() == earlier && !folder.path().join("o/checkpoint.json").exists(), "{url}");
    }
}

#[test]
fn large_replies_that_outgrow_the_address_space_leave_the_result() {
    let scenario = "load = { target = 'a', via = 'stream', stages = '1s at 2/s, 1s at 200/s', arrivals = 'constant' }\n\
        agents.a.steps = [{ emit = 1, bytes = '30MB' }, { work = '1min' }]";
    let folder = folder_with(&[("s.toml", scenario)]);
    let run = Running::start(&folder, "ulimit -v 700000", "run s.toml --threads 2 --out o");
    assert_eq!(run.code(), Some(1));
    let result = open(&folder.path().join("o/result.json")).unwrap();
    let stop = result.stopped.unwrap();
    assert!(stop.cause == StopCause::Limit && stop.message.contains("ulimit -v"), "{stop:?}");
    assert!(result.requests.offered > 0);
}

#[test]
fn a_killed_capacity_search_leaves_its_trials_so_far() {
    let (agent, folder) = (serve("agents.a.steps = [{ work = '100ms' }]"), folder_with(&[]));
    let line = format!("capacity {} --max-requests 100000 --step 1s --rate 5 --out out", agent.url());
    let search = Running::start(&folder, "", &line);
    eventually("a trial is saved", || folder.path().join("out/checkpoint.json").exists());
    search.signal("KILL");
    assert_eq!(search.code(), None);
    let study = crate::support::binary::hopmeter(folder.path(), &["report", "out", "--json"]).json();
    assert_eq!((&study["study"], &study["variants"][0]["values"]["load.rate"]), (&"capacity".into(), &5.0.into()));
}
