//! Starts the processes of a run, and holds their merged result against another.

use std::{
    fs::File,
    path::Path,
    process::{Child, Command},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    binary::{Ran, command, folder_with, hopmeter},
    eventually, free_port,
};

/// It writes NAME.json and NAME.log, and is killed if the test ends first.
pub struct Process(Child);

impl Process {
    pub fn wait(&mut self) -> i32 {
        eventually("a process ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap_or(-1)
    }

    pub fn signal(&mut self, signal: &str) -> i32 {
        let id = self.0.id().to_string();
        assert!(Command::new("sh").args(["-c", "kill -s $0 $1", signal, &id]).status().unwrap().success());
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A folder with a scenario in `s.toml`.
pub struct Site {
    folder: TempDir,
    /// The flags that name the parts.
    pub fleet: Vec<String>,
}

pub fn in_seconds(seconds: u64) -> String {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + Duration::from_secs(seconds);
    format!("--start-at={}", time.as_secs_f64())
}

impl Site {
    pub fn new(scenario: &str) -> Self {
        Self::with_files(&[("s.toml", scenario)])
    }

    pub fn with_files(files: &[(&str, &str)]) -> Self {
        Self { folder: folder_with(files), fleet: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn hopmeter(&self, line: &str) -> Ran {
        hopmeter(self.path(), &line.split(' ').collect::<Vec<_>>())
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn result(&self, name: &str) -> Value {
        let log = || self.read(&format!("{name}.log"));
        serde_json::from_str(&self.read(&format!("{name}.json"))).unwrap_or_else(|error| panic!("{error}: {}", log()))
    }

    pub fn start(&self, name: &str, line: &str) -> Process {
        let file = |extension| File::create(self.path().join(format!("{name}.{extension}"))).unwrap();
        let mut command = command(self.path(), &line.split_whitespace().collect::<Vec<_>>());
        Process(command.args(["--json", "--threads=2"]).stdout(file("json")).stderr(file("log")).spawn().unwrap())
    }

    /// `p0`, `p1`, …, each with its list of agents. An empty one is all of them.
    pub fn start_parts(&mut self, parts: &[&str]) -> Vec<Process> {
        let ports: Vec<_> = parts.iter().map(|_| free_port()).collect();
        self.fleet = ports.iter().map(|port| format!("--fleet=http://127.0.0.1:{port}")).collect();
        let start = |(index, (agents, port))| {
            self.start(
                &format!("p{index}"),
                &format!("serve s.toml --part {agents} --port={port} {}", self.fleet.join(" ")),
            )
        };
        parts.iter().zip(&ports).enumerate().map(start).collect()
    }

    /// `s0`, `s1`, …
    pub fn start_shards(&self, count: u32, flags: &str) -> Vec<Process> {
        let line = |index| format!("run s.toml --shard={index}/{count} {} {flags}", self.fleet.join(" "));
        (0..count).map(|index| self.start(&format!("s{index}"), &line(index))).collect()
    }

    /// Of every result in the folder.
    pub fn merge(&self) -> Ran {
        let names = self.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        self.hopmeter(&format!(
            "merge --json {}",
            names.filter(|name| name.ends_with(".json")).collect::<Vec<_>>().join(" ")
        ))
    }

    /// Runs them to their end, which the parts come to by themselves, and merges.
    pub fn run(&mut self, shards: u32, parts: &[&str]) -> Value {
        let mut processes = self.start_parts(parts);
        processes.extend(self.start_shards(shards, &in_seconds(2)));
        processes.iter_mut().rev().for_each(|process| _ = process.wait());
        (0..shards).for_each(|index| _ = self.result(&format!("s{index}")));
        self.merge().json()
    }

    pub fn simulated(&self) -> Value {
        self.hopmeter("sim s.toml --json").json()
    }
}

/// A result less whatever is a time, or depends on one.
pub fn counts(result: &Value) -> Value {
    fn without_times(value: &Value) -> Value {
        let is_count = |key: &str| {
            !key.ends_with("_ms") && !["utilization", "latency", "usd_deviation", "usd_per_month"].contains(&key)
        };
        match value {
            Value::Object(entries) => entries
                .iter()
                .filter(|(key, _)| is_count(key))
                .map(|(key, value)| (key.clone(), without_times(value)))
                .collect(),
            Value::Array(items) => items.iter().map(without_times).collect(),
            _ => value.clone(),
        }
    }
    let keys = [
        "requests",
        "success_rate",
        "tasks",
        "chunks",
        "interrupts",
        "attempts",
        "cost",
        "multipliers",
        "depths",
        "agents",
        "tools",
    ];
    keys.into_iter().map(|key| (key, without_times(&result[key]))).collect()
}

#[track_caller]
pub fn assert_refused(ran: &Ran, said: &str) {
    assert!(ran.code == 2 && ran.err.contains(said), "wanted `{said}`, got {}: {}", ran.code, ran.err);
}

pub fn notes(result: &Value) -> String {
    result["notes"].to_string()
}
