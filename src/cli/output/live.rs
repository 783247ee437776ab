//! Sees a live run through to its saved result. It can't be run again for free, so no way of ending may lose it.

use std::path::{Path, PathBuf};

use super::{
    CHECKPOINT_FILE, Output, RESULT_FILE, SPANS_FILE, all_of, checkpoint::Checkpoints, json, note, was_cut_off,
    write_file,
};
use crate::{
    Fleet, RunResult,
    base::text::printable,
    cli::{Exit, progress::Watcher, signals::has_hung_up, trace_flags::Exporting},
    result::{StopCause, StudyResult},
};

/// A place for a file that wasn't asked for. The name has the time, since in containers all runs have one process id.
fn stray_path(what: &str) -> PathBuf {
    let name = format!("hopmeter-{what}-{}-{}.json", jiff::Timestamp::now().as_second(), std::process::id());
    if tempfile::tempfile_in(".").is_ok() { name.into() } else { std::env::temp_dir().join(name) }
}

impl Output {
    /// A run that costs money has a checkpoint even with no folder to write to.
    pub fn checkpoint_path(&self, is_paid: bool) -> Option<PathBuf> {
        self.in_folder(CHECKPOINT_FILE).or_else(|| is_paid.then(|| stray_path("checkpoint")))
    }

    /// Where the spans that agents send are kept.
    pub fn spans_path(&self) -> Option<PathBuf> {
        self.in_folder(SPANS_FILE)
    }

    /// Saves a live search's trials so far.
    pub fn save_checkpoint(study: &StudyResult, path: &Path) {
        if let Err(error) = write_file(path, json(study).as_bytes()) {
            note(format_args!("Note: No checkpoint is saved: {}", printable(&format!("{error:#}"))));
        }
    }

    /// Waits for a fleet to end, with checkpoints on the way, and then prints and saves its result.
    pub fn see_through(
        &self,
        fleet: Fleet,
        mut watcher: Watcher,
        title: &str,
        exporting: Option<Exporting>,
    ) -> anyhow::Result<Exit> {
        let is_paid = fleet.plan().is_paid();
        let mut checkpoints = self.checkpoint_path(is_paid).map(|path| Checkpoints::start(&fleet, path)).transpose()?;
        let result = fleet.wait(|progress| {
            if let Some(checkpoints) = &mut checkpoints {
                checkpoints.look();
            }
            watcher.look(progress)
        });
        drop(watcher);
        if let Some(stop) = result.stopped.as_ref().filter(|stop| stop.cause == StopCause::Target)
            && result.requests.outcomes.completed == 0
            && self.holds_result()
        {
            if let Some(checkpoints) = checkpoints {
                checkpoints.remove();
            }
            anyhow::bail!("{} Nothing completed, so the earlier result was kept.", stop.message);
        }
        let kept = self.keep(&result);
        if let Some(checkpoints) = checkpoints.take_if(|_| self.out.is_some() && kept.is_ok()) {
            checkpoints.remove();
        }
        let shown = self.show(&result, title);
        let is_lost = if self.out.is_some() { kept.is_err() } else { shown.is_err() || was_cut_off() || has_hung_up() };
        let is_saved = !is_lost || result.tasks == 0 && result.requests.offered == 0 || rescue(&result);
        if let Some(checkpoints) = checkpoints.filter(|_| is_saved) {
            checkpoints.remove();
        }
        let exported = exporting.map_or(Ok(()), |exporting| exporting.finish(result.requests.offered));
        all_of([kept, shown, exported]).map(|()| Exit::of(&result))
    }

    pub(super) fn holds_result(&self) -> bool {
        [RESULT_FILE, CHECKPOINT_FILE].into_iter().filter_map(|name| self.in_folder(name)).any(|path| path.exists())
    }
}

/// Saves a result that may have reached nobody. The temporary folder may be on a disk that isn't full.
fn rescue(result: &RunResult) -> bool {
    let (first, text) = (stray_path("result"), json(result));
    for path in [first.clone(), std::env::temp_dir().join(first)] {
        if write_file(&path, text.as_bytes()).is_ok() {
            note(format_args!("The result is in {}", printable(&path.to_string_lossy())));
            return true;
        }
    }
    false
}
