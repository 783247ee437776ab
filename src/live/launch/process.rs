//! One started program, with all the processes that it starts in turn.

use std::{
    collections::VecDeque,
    io::{self, Read},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::{http::Secrets, scenario};

/// Each of a program's processes inherits this, even one that leaves its group.
const MARK_VARIABLE: &str = "HOPMETER_PROCESS";
/// Stands for hopmeter's address in a command's words.
const ADDRESS_PLACEHOLDER: &str = "{hopmeter}";
const KEPT_BYTES: usize = 4000;
const KEPT_LINES: usize = 25;

pub struct Program {
    child: Child,
    group: Group,
    /// As it stands in an environment.
    mark: String,
    output: Arc<Mutex<VecDeque<u8>>>,
    /// By process, in milliseconds: its processor time when measuring began, and since.
    cpu: FxHashMap<Pid, (u64, u64)>,
    peak_bytes: u64,
}

/// Leads the program's process group, and ends that once its input closes. So even SIGKILL leaves nothing running.
struct Group(Option<Child>);

#[cfg(unix)]
impl Group {
    fn around(command: &mut Command) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        const WATCHDOG: &str = "trap '' HUP INT TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0";
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let leader = watchdog.process_group(0).spawn()?;
        command.process_group(leader.id() as i32);
        Ok(Self(Some(leader)))
    }

    /// The leader hasn't been waited for, so its id is still this group's.
    fn signal(&self, is_final: bool) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(leader) = &self.0 {
            let _ = kill_process_group(Pid::from_child(leader), if is_final { Signal::KILL } else { Signal::TERM });
        }
    }
}

#[cfg(not(unix))]
impl Group {
    fn around(_: &mut Command) -> io::Result<Self> {
        Ok(Self(None))
    }

    fn signal(&self, _: bool) {}
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(true);
        let _ = self.0.as_mut().map(Child::wait);
    }
}

pub fn refresh(system: &mut System) {
    let what =
        ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory().with_environ(UpdateKind::OnlyIfNotSet);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, what);
}

impl Program {
    pub fn start(words: &scenario::Command, base: &str, variables: Vec<(&'static str, String)>) -> io::Result<Self> {
        let mut all = words.words.iter().map(|word| word.replace(ADDRESS_PLACEHOLDER, base));
        let (first, folder) = (all.next().unwrap_or_default(), std::path::absolute(words.folder.join("."))?);
        // Platforms differ on which folder a relative program is looked for in.
        let mut command = if first.contains('/') { Command::new(folder.join(first)) } else { Command::new(first) };
        let ((mut reader, writer), mark) = (io::pipe()?, format!("{:016x}", rand::random::<u64>()));
        command.args(all).current_dir(folder).envs(variables).env(MARK_VARIABLE, &mark);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let group = Group::around(&mut command)?;
        let (child, output) = (command.spawn()?, Arc::new(Mutex::new(VecDeque::new())));
        let kept = output.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut bytes) {
                let mut kept = kept.lock();
                kept.extend(&bytes[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self {
            child,
            group,
            mark: format!("{MARK_VARIABLE}={mark}"),
            output,
            cpu: FxHashMap::default(),
            peak_bytes: 0,
        })
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn last_output(&self) -> String {
        // Its last bytes may still be in the pipe.
        std::thread::sleep(Duration::from_millis(50));
        let mut secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            if ["KEY", "TOKEN", "SECRET", "PASS"]
                .iter()
                .any(|word| name.to_string_lossy().to_uppercase().contains(word))
            {
                secrets.add(&value.to_string_lossy());
            }
        }
        let text = secrets.scrub(&String::from_utf8_lossy(self.output.lock().make_contiguous()));
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }

    fn processes<'s>(&self, system: &'s System) -> Vec<&'s Process> {
        let is_ours = |process: &&Process| process.environ().iter().any(|variable| *variable == *self.mark);
        system.processes().values().filter(is_ours).collect()
    }

    pub fn sample(&mut self, system: &System) {
        let processes = self.processes(system);
        self.peak_bytes = self.peak_bytes.max(processes.iter().map(|process| process.memory()).sum());
        for process in processes {
            let (before, since) = self.cpu.entry(process.pid()).or_default();
            *since = process.accumulated_cpu_time().saturating_sub(*before).max(*since);
        }
    }

    pub fn reset_usage(&mut self) {
        self.peak_bytes = 0;
        for (before, since) in self.cpu.values_mut() {
            *before += std::mem::take(since);
        }
    }

    /// Processor time in seconds, and the most memory in bytes.
    pub fn usage(&self) -> (f64, u64) {
        (self.cpu.values().map(|(_, since)| since).sum::<u64>() as f64 / 1e3, self.peak_bytes)
    }

    pub fn ask_to_end(&self) {
        self.group.signal(false);
    }

    pub fn kill(&mut self, system: &System) {
        self.group.signal(true);
        for process in self.processes(system) {
            process.kill();
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
