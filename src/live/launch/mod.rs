//! Starts real agents' programs, watches them, and ends them however the run ends.

mod environment;
mod process;

use std::{
    net::{SocketAddr, TcpStream},
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use sysinfo::System;

use self::process::Program;
use super::paths::MODELS_PATH;
use crate::{
    a2a::escape,
    http::shown,
    result::{ProcessRow, RunResult},
    scenario::{AgentId, Plan},
};

/// A framework's first start compiles thousands of modules.
pub const START_TIMEOUT: Duration = Duration::from_secs(300);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);

/// Runs the `command` of each agent that has one, for one run or for several in a row. Dropping it ends them.
#[derive(Default)]
pub struct Launcher {
    /// The one that the agents were told of.
    port: OnceLock<u16>,
    programs: Mutex<Programs>,
}

#[derive(Default)]
struct Programs {
    all: Vec<(AgentId, Program)>,
    system: System,
    sampled_at: Option<Instant>,
    measured_since: Option<Instant>,
}

impl std::fmt::Debug for Launcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Launcher")
    }
}

/// The variables that point an agent's SDKs at the model endpoint, for a person to set.
pub fn model_variables(base: &str, agent: &str) -> [(&'static str, String); 3] {
    let models = format!("{base}{MODELS_PATH}/{}", escape(agent));
    [
        ("OPENAI_BASE_URL", format!("{models}/v1")),
        ("ANTHROPIC_BASE_URL", models.clone()),
        ("GOOGLE_GEMINI_BASE_URL", models),
    ]
}

pub fn is_listening(url: &url::Url) -> bool {
    let addresses = url.socket_addrs(|| None).unwrap_or_default();
    addresses.iter().any(|address| TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok())
}

impl Launcher {
    pub fn port(&self) -> Option<u16> {
        self.port.get().copied()
    }

    /// Does nothing if they have been started. `base` is hopmeter's address.
    pub(super) fn start(&self, plan: &Plan, address: SocketAddr, base: &str) -> anyhow::Result<()> {
        if self.port.set(address.port()).is_err() {
            return Ok(());
        }
        let with_commands =
            || plan.agent_ids().zip(&plan.agents).filter_map(|(id, agent)| Some((id, agent, agent.command.as_ref()?)));
        for (_, agent, _) in with_commands() {
            // The load would go to that one, whose model may be a real one.
            if let Some(remote) = agent.remote.as_ref().filter(|remote| is_listening(&remote.url)) {
                bail!(
                    "`{}` can't be started: something already listens at {}. End it, or use another port",
                    agent.name,
                    shown(&remote.url)
                );
            }
        }
        for (id, agent, command) in with_commands() {
            let program = Program::start(command, base, environment::of(plan, agent, base))
                .with_context(|| format!("`{}` can't be started: check its command's first word", agent.name))?;
            self.programs.lock().all.push((id, program));
        }
        Ok(())
    }

    /// If a program has ended: its agent, and how it ended.
    pub(super) fn death(&self) -> Option<(AgentId, String)> {
        self.programs.lock().all.iter_mut().find_map(|(agent, program)| Some((*agent, program.exit()?.to_string())))
    }

    /// The end of an agent's output, with the keys in its environment hidden. It may hold prompts, so no file gets it.
    pub fn last_output(&self, agent: AgentId) -> String {
        let programs = self.programs.lock();
        programs.all.iter().filter(|(of, _)| *of == agent).map(|(_, program)| program.last_output()).collect()
    }

    /// The same for the first agent that has ended, if one has.
    pub fn last_words(&self) -> Option<String> {
        self.death().map(|(agent, _)| self.last_output(agent))
    }

    /// Starts the counts of processor time and memory afresh.
    pub(super) fn start_measuring(&self) {
        let mut programs = self.programs.lock();
        programs.sample();
        programs.measured_since = Some(Instant::now());
        for (_, program) in &mut programs.all {
            program.reset_usage();
        }
    }

    pub(super) fn sample_if_due(&self) {
        let mut programs = self.programs.lock();
        if programs.sampled_at.is_none_or(|at| at.elapsed() >= SAMPLE_EVERY) {
            programs.sample();
        }
    }

    pub(super) fn add_usage(&self, plan: &Plan, result: &mut RunResult) {
        let mut programs = self.programs.lock();
        programs.sample();
        let elapsed_s =
            programs.measured_since.map_or(0.0, |since| since.elapsed().as_secs_f64()).min(result.elapsed_s);
        for (agent, program) in &programs.all {
            let (cpu_s, peak_bytes) = program.usage();
            let cores = crate::base::units::ratio(cpu_s, elapsed_s).unwrap_or(0.0);
            if let Some(row) = result.agents.get_mut(&plan.agent(*agent).name) {
                row.process = Some(ProcessRow { cpu_s, cores, peak_memory_mb: peak_bytes as f64 / 1e6 });
            }
        }
    }
}

impl Programs {
    fn sample(&mut self) {
        self.sampled_at = Some(Instant::now());
        process::refresh(&mut self.system);
        for (_, program) in &mut self.all {
            program.sample(&self.system);
        }
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        /// For a program to end by itself.
        const GRACE: Duration = Duration::from_secs(3);
        for (_, program) in &self.all {
            program.ask_to_end();
        }
        let asked = Instant::now();
        while asked.elapsed() < GRACE && self.all.iter_mut().any(|(_, program)| program.exit().is_none()) {
            std::thread::sleep(Duration::from_millis(10));
        }
        if !self.all.is_empty() {
            process::refresh(&mut self.system);
        }
        for (_, program) in &mut self.all {
            program.kill(&self.system);
        }
    }
}
