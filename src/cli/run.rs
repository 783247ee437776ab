//! `hopmeter run`

use std::time::SystemTime;

use url::Url;

use super::{
    Exit,
    below::{self, Start},
    flags::{Scenario, Serving, Trust},
    output::{Output, note},
    progress::Watcher,
    split::{HEADING, Sharding, part_address},
    trace_flags::TraceFlags,
};
use crate::{
    Fleet, Options, Source, Split,
    base::{
        system::raise_file_limit,
        text::{duration, printable},
        units::nanos,
    },
    export::Origin,
    result::Mode,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    sharding: Sharding,
    /// Host no mock, and call those that `serve --part` hosts at this address; give it once for each part
    #[arg(long, value_name = "URL", value_parser = part_address, help_heading = HEADING, conflicts_with_all = TraceFlags::FLAGS)]
    fleet: Vec<Url>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut source = args.scenario.source()?;
    args.trust.apply(&mut source)?;
    args.start.model.apply(&mut source)?;
    run_live(
        &source,
        &args.serving,
        Split { fleet: args.fleet.clone(), ..args.sharding.split() },
        args.start.start,
        &args.output,
    )
}

pub fn run_live(
    source: &Source,
    serving: &Serving,
    split: Split,
    starts: bool,
    output: &Output,
) -> anyhow::Result<Exit> {
    let plan = source.compile_with_load()?;
    let (mut tracing, exports) = output.prepare_run(source, &plan, Mode::Live)?;
    if !split.fleet.is_empty() {
        // A trace holds only the tasks of its own process.
        tracing.share = 0.0;
        note("Looking for the fleet.");
    }
    if let Some(wait) = split.start_at.and_then(|at| at.duration_since(SystemTime::now()).ok()) {
        note(format_args!("Starting in {}.", duration(nanos(wait))));
    }
    raise_file_limit();
    let (launcher, spans_file) = (below::launcher(&plan, starts)?, output.spans_path());
    let options = Options { tracing, split, launcher, spans_file, ..serving.options() };
    let fleet = Fleet::run(plan, &options).inspect_err(|_| below::show_last_words(&options))?;
    // Until the load starts there is nothing to save, so a signal may end the process.
    let watcher = Watcher::new(true)?;
    let exporting = exports.start(Origin::of_fleet(&fleet));
    for notice in &fleet.notices() {
        note(printable(notice));
    }
    if serving.port.is_some() {
        note(format_args!("Agents are served at {}/agents/NAME, and metrics at /metrics", fleet.url()));
    }
    if serving.port.is_some() && !starts {
        below::addresses(fleet.plan(), &fleet.base_url()).into_iter().for_each(note);
    }
    let exit = output.see_through(fleet, watcher, source.name(), Some(exporting));
    below::show_last_words(&options);
    exit
}
