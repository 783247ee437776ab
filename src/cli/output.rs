//! Where results and notes go.

use std::{
    fmt::Display,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::Exit;
use crate::{
    RunResult,
    metrics::{StopCause, StudyResult},
    report::terminal,
    scenario::Flaw,
};

const RESULT_FILE: &str = "result.json";

/// A line for the person at the terminal. If nobody is there to read it, the run goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // A reader such as `head` has had all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("can't write to standard output"),
    }
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("results have only string keys") + "\n"
}

/// Writes a whole file or none of it.
pub fn write_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file =
            tempfile::Builder::new().prefix(".hopmeter").make_in(folder, |path| std::fs::File::create_new(path))?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print the result as JSON, alone, on standard output
    #[arg(long)]
    pub json: bool,
    /// Write result.json into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a result that is already in that folder
    #[arg(long, requires = "out")]
    force: bool,
}

impl Output {
    /// Refuses a folder that can't take the result, before a run is spent on it.
    pub fn prepare(&self) -> Result<(), Flaw> {
        let Some(folder) = &self.out else { return Ok(()) };
        if !self.force && folder.join(RESULT_FILE).exists() {
            return Err(Flaw::new(
                format!("{} already holds a result", folder.display()),
                "name another folder, or replace it with --force",
            ));
        }
        let usable = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        usable.map(drop).map_err(|error| {
            Flaw::new(
                format!("can't write into {}: {error}", folder.display()),
                "give --out a folder that you can write to",
            )
        })
    }

    /// Prints a sweep or a capacity search, as JSON or else as `text`, and saves it.
    pub fn deliver_study(&self, study: &StudyResult, text: &str) -> anyhow::Result<()> {
        let saved = self.out.as_ref().map(|folder| write_file(&folder.join(RESULT_FILE), json(study).as_bytes()));
        let printed = print(&if self.json { json(study) } else { text.to_owned() });
        saved.transpose().and(printed)
    }

    /// Prints the result and saves it. Each is tried even if the other fails, so that the run isn't lost.
    pub fn deliver(&self, result: &RunResult, title: &str) -> anyhow::Result<Exit> {
        let saved = self.out.as_ref().map(|folder| write_file(&folder.join(RESULT_FILE), json(result).as_bytes()));
        let printed = print(&if self.json { json(result) } else { terminal::summary(result, title) });
        if self.json {
            terminal::warnings(result).lines().for_each(|line| note(console::strip_ansi_codes(line)));
        }
        saved.transpose()?;
        printed?;
        Ok(match result.stopped.as_ref().map(|stop| stop.cause) {
            Some(StopCause::Interrupted) => Exit::Interrupted,
            Some(StopCause::Limit | StopCause::Budget | StopCause::Target) => Exit::CouldNotRun,
            Some(StopCause::Threshold) => Exit::ThresholdFailed,
            None if result.thresholds_pass() => Exit::Ran,
            None => Exit::ThresholdFailed,
        })
    }
}
