//! `hopmeter capacity`

use std::path::Path;

use super::Repeats;
use crate::{
    Options, Source,
    base::{
        diagnostic::Diagnostic,
        system::raise_file_limit,
        text::{counted, duration, duration_ms, number},
        units::Nanos,
    },
    cli::{
        Exit,
        below::{self, Below},
        flags::{Changes, Serving},
        load::{Calls, fill_in_safe_defaults},
        output::{Output, note},
        target::is_address,
    },
    import::quantity::parse_time,
    report,
    study::{Bounds, Step, capacity, live_capacity},
};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario to simulate, or a real agent's address to call
    #[arg(value_name = "FILE|URL")]
    subject: String,
    /// Search on real sockets, calling the scenario's real agents
    #[arg(long)]
    live: bool,
    /// Live: how long each rate is tried [default: chosen from the agent's latency]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    step: Option<Nanos>,
    /// Live: send at most this many requests in all
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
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
    below: Below,
    /// Live: run each agent's `command`, pointed at hopmeter, and end it afterwards
    #[arg(long, requires = "live")]
    start: bool,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    output: Output,
}

fn announce(step: &Step) {
    if step.rest > 0 {
        note(format_args!("Waiting {} for the agent to work off the requests that timed out", duration(step.rest)));
    }
    let requests = counted(step.requests, "request");
    match step.rate {
        Some(rate) => {
            let length = duration_ms(step.requests as f64 / rate * 1e3);
            note(format_args!("Trying {}/s: {requests} in {length}", number(rate)));
        }
        None => note(format_args!("Sending {requests}, one at a time")),
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let is_real = is_address(&args.subject);
    let mut source = if is_real {
        args.calls.source(&args.subject)?
    } else {
        args.calls.apply_to(Source::open(Path::new(&args.subject))?)?
    };
    if let Some(rate) = &args.rate {
        for key in &["users", "stages", "trace"] {
            source.remove(&["load"], key);
        }
        source.set("--rate", "load.rate", rate)?;
        source.set("--step", "load.duration", "1min")?;
    }
    args.budget.iter().try_for_each(|budget| source.set("--budget", "load.budget", budget))?;
    if is_real {
        args.below.apply(&mut source, args.serving.port)?;
    } else if args.below.starts() {
        return Err(Diagnostic::new(
            "a command after `--` starts the agent at an address",
            "give a scenario's agents a `command`, and use --live --start",
        )
        .into());
    } else {
        args.below.model.apply(&mut source)?;
    }
    args.changes.apply(&mut source)?;
    if is_real {
        fill_in_safe_defaults(&mut source)?;
    }
    args.output.prepare(&source)?;
    let launcher = if args.start || args.below.starts() { below::launcher(&source.compile()?, true)? } else { None };
    let serving = Options { launcher, ..args.serving.options() };
    let checkpoint = args.output.checkpoint_path(is_real || args.live);
    let (study, interrupted) = args.repeats.watch(serving.threads, |options| {
        if !is_real && !args.live {
            return Ok(capacity(&source, options)?);
        }
        raise_file_limit();
        let step = args.step.map(|step| step.max(crate::base::units::SECOND / 10));
        live_capacity(&source, Bounds { most_requests: args.max_requests, step }, &serving, options, |step| {
            announce(step);
            if let Some((study, path)) = step.so_far.as_ref().zip(checkpoint.as_ref()) {
                Output::save_checkpoint(study, path);
            }
        })
    })?;
    below::show_last_words(&serving);
    let study = study?;
    args.output.deliver_study(&study, &report::study::summary(&study, source.name()))?;
    if let Some(path) = checkpoint {
        let _ = std::fs::remove_file(path);
    }
    let any_passed = study.capacity_per_s.is_some() || study.variants.iter().any(|variant| variant.passed);
    Ok(match (any_passed, study.variants.is_empty()) {
        _ if interrupted => Exit::Interrupted,
        (true, _) => Exit::Ran,
        (false, true) => Exit::CouldNotRun,
        (false, false) => Exit::ThresholdFailed,
    })
}
