//! `hopmeter explain`

use super::Repeats;
use crate::{
    cli::{
        Exit,
        flags::{Scenario, Threads},
        output::{json, print},
    },
    report,
    study::explain,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    /// Print the run's result as JSON, with `explanation` and `what_if`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    threads: Threads,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let source = args.scenario.source()?;
    let (found, interrupted) = args.repeats.watch(args.threads.count(), |options| explain(&source, options))?;
    let found = found?;
    print(&if args.json {
        json(&found)
    } else {
        report::explain::summary(&found.result, &found.what_if, source.name())
    })?;
    Ok(if interrupted {
        Exit::Interrupted
    } else if found.result.stopped.is_some() {
        Exit::CouldNotRun
    } else {
        Exit::Ran
    })
}
