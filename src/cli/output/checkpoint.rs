//! Saves a live run's result so far, in case the run is killed.

use std::{
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{json, note, write_file};
use crate::{
    Fleet,
    base::text::printable,
    live::{Checkpoint, Monitor},
};

const PERIOD: Duration = Duration::from_secs(2);
/// The engine runs at least this many times as long as a snapshot holds it, so a large system's are further apart.
const RUN_PER_PAUSE: u32 = 1000;

pub struct Checkpoints {
    monitor: Monitor,
    next: Instant,
    to_writer: flume::Sender<Checkpoint>,
    /// It returns whether it wrote any.
    writer: JoinHandle<bool>,
    path: PathBuf,
}

impl Checkpoints {
    pub fn start(fleet: &Fleet, path: PathBuf) -> std::io::Result<Self> {
        // With no room in it, a snapshot is passed over while the disk is still busy with the last.
        let (to_writer, checkpoints) = flume::bounded(0);
        let file = path.clone();
        let writer =
            thread::Builder::new().name("hopmeter-save".to_owned()).spawn(move || write(&checkpoints, &file))?;
        Ok(Self { monitor: fleet.monitor(), next: Instant::now() + PERIOD / 2, to_writer, writer, path })
    }

    /// Takes one if it is due.
    pub fn look(&mut self) {
        if Instant::now() >= self.next {
            let checkpoint = self.monitor.checkpoint();
            self.next = Instant::now() + PERIOD.max(checkpoint.pause * RUN_PER_PAUSE);
            let _ = self.to_writer.try_send(checkpoint);
        }
    }

    /// Removes this run's checkpoint, once any that is being written is done.
    pub fn remove(self) {
        drop(self.to_writer);
        if self.writer.join().unwrap_or(true) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn write(checkpoints: &flume::Receiver<Checkpoint>, path: &Path) -> bool {
    // On Linux this lowers one thread, which then leaves the cores to those that measure.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 10);
    let (replaces_earlier, mut has_written, mut has_warned) = (path.exists(), false, false);
    for checkpoint in checkpoints {
        match save(checkpoint, path, replaces_earlier) {
            Ok(is_written) => has_written |= is_written,
            Err(_) if has_warned => {}
            Err(error) => {
                note(format_args!("Note: No checkpoint is saved: {}", printable(&format!("{error:#}"))));
                has_warned = true;
            }
        }
    }
    has_written
}

/// Returns whether there was anything to save.
fn save(checkpoint: Checkpoint, path: &Path, replaces_earlier: bool) -> anyhow::Result<bool> {
    let mut result = checkpoint.into_result().map_err(anyhow::Error::msg)?;
    // An earlier run's checkpoint is worth more than one of a run that hasn't got going.
    if result.tasks == 0 && result.requests.offered == 0 || replaces_earlier && result.requests.outcomes.completed == 0
    {
        return Ok(false);
    }
    result.mark_checkpoint();
    write_file(path, json(&result).as_bytes()).map(|()| true)
}
