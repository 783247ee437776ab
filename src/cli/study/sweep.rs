//! `hopmeter sweep`

use super::Repeats;
use crate::{
    cli::{
        Exit,
        flags::{Scenario, Threads},
        output::Output,
    },
    report,
    study::{Axis, sweep},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    /// A key and its values, as in agents.worker.replicas=1,2,4 or load.rate=10..100:10
    #[arg(long, value_name = "KEY=VALUES", required = true, value_parser = Axis::parse)]
    vary: Vec<Axis>,
    /// Also measure this result key, as in agents.worker.utilization
    #[arg(long, value_name = "KEY")]
    metric: Vec<String>,
    /// Print CSV in place of the table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let source = args.scenario.source()?;
    args.output.prepare(&source)?;
    let (study, interrupted) =
        args.repeats.watch(args.threads.count(), |effort| sweep(&source, &args.vary, &args.metric, effort))?;
    let study = study?;
    args.output.deliver_study(
        &study,
        &if args.csv { report::study::csv(&study) } else { report::study::summary(&study, source.name()) },
    )?;
    let none_passes = !study.thresholds.is_empty() && study.variants.iter().all(|variant| !variant.passed);
    Ok(if interrupted {
        Exit::Interrupted
    } else if none_passes {
        Exit::ThresholdFailed
    } else {
        Exit::Ran
    })
}
