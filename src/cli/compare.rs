//! `hopmeter compare`

use std::path::{Path, PathBuf};

use super::{
    Exit,
    flags::share,
    output::{self, check_file, check_folder, is_standard_output, note, result_path, save},
};
use crate::{
    RunResult,
    base::diagnostic::Diagnostic,
    report::{
        Saved,
        compare::{Comparison, Conclusion},
        html, markdown,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: a saved result, or the folder that --out wrote
    a: PathBuf,
    /// The result to hold against it
    b: PathBuf,
    /// Exit with 99 if a figure of B is worse by more than both the noise and the tolerance, or a threshold newly fails
    #[arg(long)]
    fail_on_regression: bool,
    /// Exit with 99 on a regression, and also if the runs can't rule one out
    #[arg(long)]
    fail_on_inconclusive: bool,
    /// How much worse a figure may get, as a share of A's
    #[arg(long, value_name = "SHARE", default_value = "5%", value_parser = share)]
    tolerance: f64,
    /// Print the comparison as JSON, alone, on standard output
    #[arg(long)]
    json: bool,
    /// Write compare.json and compare.html into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write a summary for a pull request; - is standard output
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

fn open(path: &Path) -> Result<Box<RunResult>, Diagnostic> {
    match Saved::open(path)? {
        Saved::Run(result) => Ok(result),
        Saved::Study(_) | Saved::Bench(_) => Err(Diagnostic::new(
            format!("{} holds a sweep, a capacity search or a benchmark", path.display()),
            "compare takes two single runs; see this one with `hopmeter report`",
        )),
    }
}

fn refuse_partial(path: &Path, run: &RunResult) -> Result<(), Diagnostic> {
    let (what, remedy) = if run.is_checkpoint() {
        ("a checkpoint", "run it to its end")
    } else if run.partial {
        ("a partial result", "merge all of the run's shards and parts")
    } else {
        return Ok(());
    };
    let what = format!("{} is {what}, which can't pass a gate", path.display());
    Err(Diagnostic::new(what, format!("{remedy}, or leave out the --fail-on flags")))
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let paths = [&args.a, &args.b].map(|path| result_path(path));
    let (a, b) = (open(&paths[0])?, open(&paths[1])?);
    let is_gate = args.fail_on_regression || args.fail_on_inconclusive;
    if is_gate {
        refuse_partial(&paths[0], &a)?;
        refuse_partial(&paths[1], &b)?;
    }
    let prints_markdown = args.markdown.as_deref().is_some_and(is_standard_output);
    output::check_one_printed(usize::from(args.json) + usize::from(prints_markdown))?;
    args.out.as_deref().map(check_folder).transpose()?;
    args.markdown.as_deref().map(|file| check_file(file, &paths)).transpose()?;
    let comparison = Comparison::new([&args.a.to_string_lossy(), &args.b.to_string_lossy()], [&a, &b], args.tolerance);
    if let Some(folder) = &args.out {
        save(&folder.join("compare.json"), &output::json(&comparison))?;
        save(&folder.join("compare.html"), &html::comparison(&comparison, &a, &b))?;
    }
    args.markdown.as_deref().map(|file| save(file, &markdown::comparison(&comparison))).transpose()?;
    if !prints_markdown {
        output::print(&if args.json { output::json(&comparison) } else { comparison.for_terminal() })?;
    }
    Ok(match comparison.verdict {
        Conclusion::Regression if is_gate => Exit::ThresholdFailed,
        Conclusion::Inconclusive if args.fail_on_inconclusive => Exit::ThresholdFailed,
        Conclusion::Inconclusive if is_gate => {
            note("Note: These runs can't rule a regression out. --fail-on-inconclusive makes that exit with 99.");
            Exit::Ran
        }
        _ => Exit::Ran,
    })
}
