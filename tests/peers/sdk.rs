//! Starts the agents in `agents/`.

use std::{
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::{
    eventually, free_port,
    stub::{get, try_http},
};

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn python(environment: &str, script: &str) -> Command {
    let mut command = Command::new(in_project(&format!("target/peers/{environment}/bin/python")));
    command.arg(in_project(&format!("tests/peers/agents/{script}")));
    command
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    Python,
    Python03,
    JavaScript,
}

pub struct Agent {
    pub url: String,
    process: Child,
}

impl Sdk {
    /// The bindings that its agent has and that hopmeter speaks.
    pub fn bindings(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["jsonrpc", "rest", "grpc"],
            Self::Python03 => &["jsonrpc", "rest"],
            Self::JavaScript => &["jsonrpc", "rest"],
        }
    }

    pub fn start(self) -> Agent {
        let mut command = match self {
            Self::Python => python("python", "py_agent.py"),
            Self::Python03 => python("python03", "py_agent_03.py"),
            Self::JavaScript => Command::new("node"),
        };
        match self {
            Self::Python => command.args(["--grpc-port", &free_port().to_string()]),
            Self::Python03 => &mut command,
            Self::JavaScript => command.arg(in_project("target/peers/js/js_agent.mjs")),
        };
        let port = free_port().to_string();
        let process = command.args(["--port", &port]).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let agent = Agent {
            url: format!("http://127.0.0.1:{port}"),
            process: process.expect("run scripts/install_peers.sh first"),
        };
        eventually(&format!("the {self:?} agent started"), || {
            try_http(&format!("{}/_stats", agent.url), "GET", &[], b"").is_some()
        });
        agent
    }
}

/// What an agent says really happened.
pub struct Stats(Value);

impl Stats {
    pub fn count(&self, name: &str) -> u64 {
        self.0[name].as_u64().or(self.0["tasks"][name].as_u64()).unwrap_or(0)
    }

    pub fn tasks(&self) -> u64 {
        self.0["tasks"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>()
            + self.count("message_replies")
    }
}

impl Agent {
    pub fn stats(&self) -> Stats {
        Stats(get(&format!("{}/_stats", self.url)).json())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A program that takes `--port`.
pub struct Server {
    pub url: String,
    port: u16,
    process: Child,
}

impl Server {
    /// Starts a script in the environment of that name.
    pub fn start(name: &str, script: &str, flags: &[&str]) -> Self {
        let mut command = python(name, script);
        command.args(flags);
        Self::run(command, free_port())
    }

    pub fn run(mut command: Command, port: u16) -> Self {
        command.args(["--port", &port.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
        Self {
            url: format!("http://127.0.0.1:{port}"),
            port,
            process: command.spawn().expect("run scripts/install_peers.sh first"),
        }
    }

    /// A framework's first start compiles thousands of modules.
    pub fn ready(mut self) -> Self {
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(
                started.elapsed().as_secs() < 300 && self.process.try_wait().unwrap().is_none(),
                "it never started"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        self
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
