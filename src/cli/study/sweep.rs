//! `hopmeter sweep`

use super::Repeats;
use crate::{
    Shard,
    cli::{
        Exit,
        flags::{Scenario, Threads},
        output::Output,
        split::HEADING,
    },
    report,
    study::{Axis, sweep_shard},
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
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    threads: Threads,
    /// Simulate only share I of N of the variants, with I from 0. `hopmeter merge` joins the results
    #[arg(long, value_name = "I/N", help_heading = HEADING)]
    shard: Option<Shard>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let source = args.scenario.source()?;
    args.output.prepare(&source)?;
    let (study, interrupted) = args
        .repeats
        .watch(args.threads.count(), |options| sweep_shard(&source, &args.vary, &args.metric, options, args.shard))?;
    let study = study?;
    args.output.deliver_study(&study, &report::study::summary(&study, source.name()))?;
    Ok(if interrupted {
        Exit::Interrupted
    } else if !study.partial && study.none_passes() {
        Exit::ThresholdFailed
    } else {
        Exit::Ran
    })
}
