//! Where results and notes go.

mod checkpoint;
mod document;
mod live;
mod paths;
mod streams;

use std::path::{Path, PathBuf};

use self::document::{Document, Format};
pub use self::{paths::*, streams::*};
use super::{
    Exit,
    trace_flags::{Exporting, Exports, TraceFlags},
};
pub use crate::export::write_file;
use crate::{
    Plan, RunResult, Source,
    base::{diagnostic::Diagnostic, text::printable},
    record::Tracing,
    report::{Saved, bench, terminal},
    result::{BenchResult, Mode, StudyResult},
};

const RESULT_FILE: &str = "result.json";
const CHECKPOINT_FILE: &str = "checkpoint.json";
const SPANS_FILE: &str = "spans.jsonl";
const PAGE_FILE: &str = "report.html";

/// Goes through all of them, and names every failure.
fn all_of(attempts: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let failures = attempts.into_iter().filter_map(Result::err);
    failures.reduce(|first, next| anyhow::anyhow!("{first:#}; {next:#}")).map_or(Ok(()), Err)
}

/// For a command that works on saved results, and so has no requests to follow.
pub fn hide_following(flag: clap::Arg) -> clap::Arg {
    if TraceFlags::FLAGS.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print the result as JSON, alone, on standard output
    #[arg(long)]
    pub json: bool,
    /// Write result.json and report.html into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a result that is already in that folder
    #[arg(long, requires = "out")]
    force: bool,
    /// Write a summary for a pull request; - is standard output
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write the thresholds as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the figures as CSV
    #[arg(long, value_name = "FILE")]
    csv_file: Option<PathBuf>,
    #[command(flatten)]
    trace_flags: TraceFlags,
}

impl Output {
    fn in_folder(&self, name: &str) -> Option<PathBuf> {
        self.out.as_ref().map(|folder| folder.join(name))
    }

    /// All that was asked for, the result first.
    fn files(&self) -> Vec<(Format, PathBuf)> {
        let all = [
            (Format::Json, self.in_folder(RESULT_FILE)),
            (Format::Json, self.json.then(|| "-".into())),
            (Format::Html, self.in_folder(PAGE_FILE)),
            (Format::Markdown, self.markdown.clone()),
            (Format::Junit, self.junit.clone()),
            (Format::Csv, self.csv_file.clone()),
        ];
        all.into_iter().filter_map(|(format, path)| Some((format, path?))).collect()
    }

    /// Whether standard output is for a program, so that what is for people goes to standard error.
    pub fn is_piped(&self) -> bool {
        self.files().iter().any(|(_, path)| is_standard_output(path))
    }

    /// Refuses what can't be written, before a run is spent on it. `inputs` are never written over.
    fn check(&self, files: &[(Format, PathBuf)], mut inputs: Vec<PathBuf>) -> Result<(), Diagnostic> {
        check_one_printed(files.iter().filter(|(_, path)| is_standard_output(path)).count())?;
        if let Some(folder) = &self.out {
            let result = folder.join(RESULT_FILE);
            let reads_checkpoint = inputs.iter().any(|input| is_same_file(input, &folder.join(CHECKPOINT_FILE)));
            let holds_other = result.exists() || self.holds_result() && !reads_checkpoint;
            if !self.force && holds_other && files.iter().any(|(_, path)| *path == result) {
                return Err(Diagnostic::new(
                    format!("{} already holds a result", folder.display()),
                    "name another folder, or replace it with --force",
                ));
            }
            check_folder(folder)?;
        }
        for path in files.iter().map(|(_, path)| path.as_path()).chain(self.trace_flags.files()) {
            check_file(path, &inputs)?;
            inputs.push(path.to_owned());
        }
        Ok(())
    }

    fn refuse_following(&self) -> Result<(), Diagnostic> {
        let diagnostic = || {
            Diagnostic::new(
                "--records, --traces, --otlp and --sample follow the load of one run",
                "give them to sim, run or load",
            )
        };
        if self.trace_flags.is_asked() { Err(diagnostic()) } else { Ok(()) }
    }

    /// For a command that has no single load to follow.
    pub fn prepare(&self, source: &Source) -> Result<(), Diagnostic> {
        self.prepare_from(vec![source.name().into()])
    }

    /// The same, for one that reads these files.
    pub fn prepare_from(&self, inputs: Vec<PathBuf>) -> Result<(), Diagnostic> {
        self.refuse_following()?;
        self.check(&self.files(), inputs)
    }

    pub fn prepare_run(&self, source: &Source, plan: &Plan, mode: Mode) -> Result<(Tracing, Exports), Diagnostic> {
        self.check(&self.files(), vec![source.name().into()])?;
        self.trace_flags.prepare(plan, mode, self.out.is_some())
    }

    fn refuse_junit(&self) -> Result<(), Diagnostic> {
        let diagnostic =
            || Diagnostic::new("a benchmark has no thresholds for --junit", "use --markdown or --csv-file");
        if self.junit.is_some() { Err(diagnostic()) } else { Ok(()) }
    }

    pub fn prepare_bench(&self, input: Option<&Path>) -> Result<(), Diagnostic> {
        self.refuse_junit()?;
        self.prepare_from(input.map(Path::to_owned).into_iter().collect())
    }

    /// Saves `result.json`. It comes before all printing, which a full pipe could hold up for good.
    fn keep(&self, result: &impl serde::Serialize) -> anyhow::Result<()> {
        let Some(folder) = &self.out else { return Ok(()) };
        write_file(&folder.join(RESULT_FILE), json(result).as_bytes())?;
        let _ = std::fs::remove_file(folder.join(CHECKPOINT_FILE));
        Ok(())
    }

    /// All that was asked for but `result.json`.
    fn write_rest(&self, document: Document, title: &str) -> anyhow::Result<()> {
        let mut files = self.files();
        files.retain(|(_, path)| Some(path) != self.in_folder(RESULT_FILE).as_ref());
        document.write(&files, title)
    }

    pub fn deliver_bench(&self, result: &BenchResult) -> anyhow::Result<()> {
        let kept = self.keep(result);
        let printed = if self.is_piped() { Ok(()) } else { print_result(&bench::summary(result)) };
        all_of([kept, self.write_rest(Document::Bench(result), "bindings and channels")]).and(printed)
    }

    /// Prints a sweep or a capacity search, as JSON or else as `text`, and saves it.
    pub fn deliver_study(&self, study: &StudyResult, text: &str) -> anyhow::Result<()> {
        let kept = self.keep(study);
        let printed = if self.is_piped() { Ok(()) } else { print_result(text) };
        if self.is_piped() && study.partial {
            for line in &study.notes {
                note(format_args!("Note: {}", printable(line)));
            }
        }
        all_of([kept, self.write_rest(Document::Study(study), &study.keys.join(" × "))]).and(printed)
    }

    /// The result doesn't wait for its exports, and isn't lost if they fail.
    pub fn deliver_run(&self, result: &RunResult, title: &str, exporting: Exporting) -> anyhow::Result<Exit> {
        let delivered = self.deliver(result, title).map(drop);
        all_of([delivered, exporting.finish(result.requests.offered)]).map(|()| Exit::of(result))
    }

    /// Saves the result and prints it.
    pub fn deliver(&self, result: &RunResult, title: &str) -> anyhow::Result<Exit> {
        all_of([self.keep(result), self.show(result, title)]).map(|()| Exit::of(result))
    }

    fn show(&self, result: &RunResult, title: &str) -> anyhow::Result<()> {
        let printed = if self.is_piped() { Ok(()) } else { print_result(&terminal::summary(result, title)) };
        let warnings = if self.is_piped() { terminal::warnings(result) } else { String::new() };
        // A pod's log has both streams in one, and a later line could land in the middle of the result.
        let (before, after) = if result.piece.is_some() { (&*warnings, "") } else { ("", &*warnings) };
        let warn = |text: &str| {
            for line in text.lines() {
                note(console::strip_ansi_codes(line));
            }
        };
        warn(before);
        let written = self.write_rest(Document::Run(result), title);
        warn(after);
        written.and(printed)
    }

    /// Writes what was asked for of the result that was read from `path`, or else its page, beside it.
    pub fn deliver_again(&self, saved: &Saved, path: &Path) -> anyhow::Result<()> {
        self.refuse_following()?;
        let (mut files, title) = (self.files(), path.to_string_lossy());
        files.retain(|(format, file)| !(matches!(format, Format::Json) && is_same_file(file, path)));
        if files.is_empty() {
            let is_from_out = path.file_name().is_some_and(|name| name == RESULT_FILE || name == CHECKPOINT_FILE);
            files.push((
                Format::Html,
                if is_from_out { path.with_file_name(PAGE_FILE) } else { path.with_extension("html") },
            ));
        }
        self.check(&files, vec![path.to_owned()])?;
        let document = match saved {
            Saved::Run(result) => Document::Run(result),
            Saved::Study(study) => Document::Study(study),
            Saved::Bench(result) => self.refuse_junit().map(|()| Document::Bench(result))?,
        };
        if let (Document::Run(result), false) = (document, self.is_piped()) {
            print(&terminal::summary(result, &title))?;
        }
        document.write(&files, &title)
    }
}
