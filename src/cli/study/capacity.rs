//! `hopmeter capacity`

use std::path::Path;

use super::Repeats;
use crate::{
    Source,
    cli::{
        Exit,
        flags::{Changes, Serving},
        load::{Calls, fill_in_safe_defaults},
        output::{Output, note},
        target::is_address,
    },
    live::raise_file_limit,
    report,
    scenario::parse_time,
    study::{LiveSearch, capacity, live_capacity},
    text::number,
    units::Nanos,
};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario to simulate, or a real agent's address to call
    #[arg(value_name = "FILE|URL")]
    subject: String,
    /// Search on real sockets, calling the scenario's real agents
    #[arg(long)]
    live: bool,
    /// Live: how long each rate is tried
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    step: Nanos,
    /// Live: send at most this many requests in all
    #[arg(long, value_name = "N", default_value_t = 2000)]
    max_requests: u64,
    /// Live: spend at most this much in all, as in 5usd or "200000 tokens"
    #[arg(long, value_name = "LIMIT")]
    budget: Option<String>,
    /// Live: start the search at this rate
    #[arg(long)]
    rate: Option<String>,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    calls: Calls,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let is_real = is_address(&args.subject);
    let mut source = if is_real {
        args.calls.source(&args.subject)?
    } else {
        args.calls.apply_to(Source::open(Path::new(&args.subject))?)?
    };
    if let Some(rate) = &args.rate {
        ["users", "stages", "trace"].iter().for_each(|key| source.remove(&["load"], key));
        source.set("--rate", "load.rate", rate)?;
        source.set("--step", "load.duration", "1min")?;
    }
    args.budget.iter().try_for_each(|budget| source.set("--budget", "load.budget", budget))?;
    args.changes.apply(&mut source)?;
    if is_real {
        fill_in_safe_defaults(&mut source)?;
    }
    args.output.prepare(&source)?;
    let options = args.serving.options();
    let (study, interrupted) = args.repeats.watch(options.threads, |effort| {
        if !is_real && !args.live {
            return Ok(capacity(&source, effort)?);
        }
        raise_file_limit();
        let bounds = LiveSearch {
            options: &options,
            step: args.step.max(crate::units::SECOND / 10),
            most_requests: args.max_requests,
        };
        live_capacity(&source, &bounds, effort, |rate| note(format_args!("Trying {}/s", number(rate))))
    })?;
    let study = study?;
    args.output.deliver_study(&study, &report::study::summary(&study, source.name()))?;
    Ok(match (study.variants.iter().any(|variant| variant.passed), study.variants.is_empty()) {
        _ if interrupted => Exit::Interrupted,
        (true, _) => Exit::Ran,
        (false, true) => Exit::CouldNotRun,
        (false, false) => Exit::ThresholdFailed,
    })
}
