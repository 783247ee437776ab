//! The commands that take many runs, and `fit`.

mod capacity;
mod explain;
mod fit;
mod sweep;

use std::sync::atomic::Ordering;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Exit, progress::interruption};
use crate::study::RunOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Simulate every combination of some keys' values, with error bars
    Sweep(Box<sweep::Args>),
    /// Find the highest rate that meets the thresholds
    Capacity(Box<capacity::Args>),
    /// Show where the time and the money go, and what a faster agent would change
    Explain(explain::Args),
    /// Turn traces or a saved result into a scenario
    Fit(fit::Args),
}

pub fn run(command: &Command) -> anyhow::Result<Exit> {
    match command {
        Command::Sweep(args) => sweep::run(args),
        Command::Capacity(args) => capacity::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Fit(args) => fit::run(args),
    }
}

#[derive(clap::Args)]
struct Repeats {
    /// Simulate each variant on this many seeds, for its 95% interval
    #[arg(long, value_name = "N", default_value_t = 5, alias = "seeds", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeats: u32,
}

impl Repeats {
    /// Does a study under a progress bar, and says whether Ctrl-C cut it short.
    fn watch<T>(&self, threads: usize, study: impl FnOnce(RunOptions<'_>) -> T) -> anyhow::Result<(T, bool)> {
        let interrupted = interruption()?;
        let style = ProgressStyle::with_template("{bar:40.cyan/dim} {pos} of {len} runs")?.progress_chars("━╸─");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let progress = |done: usize, all: usize| {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        };
        let found =
            study(RunOptions { repeats: self.repeats, threads, interrupted: &interrupted, progress: &progress });
        Ok((found, interrupted.load(Ordering::Relaxed)))
    }
}
