//! `hopmeter merge`

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::{
    Exit,
    output::{Output, hide_following, note, result_path},
};
use crate::{
    base::{diagnostic::Diagnostic, text::printable},
    import::read_text,
    merge::{Named, merge_runs, merge_sweeps, results_in},
    report::{self, Saved},
};

const TITLE: &str = "Merged result";

#[derive(clap::Args)]
#[command(
    after_help = "If a shard or a part is missing, the result says that it is partial, and the exit code is 1.",
    mut_args = hide_following
)]
pub struct Args {
    /// Saved results, folders that --out wrote, or logs that hold results; - is standard input
    #[arg(required = true, value_name = "RESULT")]
    results: Vec<PathBuf>,
    /// Exit with 99 unless this holds of the whole run, beside the scenario's thresholds
    #[arg(long, value_name = "TEST")]
    threshold: Vec<String>,
    #[command(flatten)]
    output: Output,
}

/// A process that was killed leaves an empty folder or file, which is no error: its result is missing.
fn read(given: &Path) -> anyhow::Result<Vec<Named<Saved>>> {
    let (mut name, mut text, path) = (given.display().to_string(), String::new(), result_path(given));
    if given == Path::new("-") {
        name = "standard input".to_owned();
        let mut bytes = Vec::new();
        std::io::stdin().take(Saved::MOST_BYTES as u64).read_to_end(&mut bytes).context("can't read standard input")?;
        text = String::from_utf8_lossy(&bytes).into_owned();
    } else if !given.is_dir() || path.exists() {
        text = read_text(&path, Saved::MOST_BYTES)?;
    }
    let found = results_in(&name, &text)?;
    if found.is_empty() {
        note(format_args!("Note: {} holds no result.", printable(&name)));
    }
    Ok(found)
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (mut runs, mut sweeps) = (Vec::new(), Vec::new());
    for path in &args.results {
        for Named { name, result } in read(path)? {
            match result {
                Saved::Run(result) => runs.push(Named { name, result: *result }),
                Saved::Study(study) => sweeps.push(Named { name, result: *study }),
                Saved::Bench(_) => {
                    Err(Diagnostic::new(format!("{name} is a benchmark"), "merge takes runs and sweeps"))?
                }
            }
        }
    }
    let prepare = || args.output.prepare_from(args.results.iter().map(|path| result_path(path)).collect());
    let refuse = |what: String, hint: &str| Err(Diagnostic::new(what, hint).into());
    match (runs.first(), sweeps.first()) {
        (None, None) => refuse("there is no result to merge".to_owned(), "give what --out or --json wrote"),
        (Some(run), Some(sweep)) => {
            refuse(format!("{} is from a run, and {} from a study", run.name, sweep.name), "merge one kind at a time")
        }
        (Some(_), None) => {
            let result = merge_runs(&runs, &args.threshold)?;
            prepare()?;
            args.output.deliver(&result, TITLE)
        }
        (None, Some(_)) if !args.threshold.is_empty() => refuse(
            "a sweep's thresholds decide what it measures".to_owned(),
            "give --threshold to each `sweep --shard`",
        ),
        (None, Some(_)) => {
            let study = merge_sweeps(&sweeps)?;
            prepare()?;
            args.output.deliver_study(&study, &report::study::summary(&study, TITLE))?;
            Ok(match study {
                _ if study.partial => Exit::CouldNotRun,
                _ if study.none_passes() => Exit::ThresholdFailed,
                _ => Exit::Ran,
            })
        }
    }
}
