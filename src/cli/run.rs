//! `hopmeter run`

use super::{
    Exit,
    flags::{Scenario, Serving, Trust},
    output::{Output, note},
    progress::Watcher,
};
use crate::{Fleet, Options, Source, export::Origin, live::raise_file_limit, metrics::Mode, text::printable};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut source = args.scenario.source()?;
    args.trust.apply(&mut source)?;
    run_live(&source, &args.serving, &args.output)
}

pub fn run_live(source: &Source, serving: &Serving, output: &Output) -> anyhow::Result<Exit> {
    let plan = source.compile_with_load()?;
    let (tracing, exports) = output.prepare_run(source, &plan, Mode::Live)?;
    raise_file_limit();
    let fleet = Fleet::run(plan, &Options { tracing, ..serving.options() })?;
    let exporting = exports.start(Origin::of_fleet(&fleet));
    let mut watcher = Watcher::new(true)?;
    fleet.notices().iter().for_each(|notice| note(printable(notice)));
    if serving.port.is_some() {
        note(format_args!("Agents are served at {}/agents/NAME, and metrics at /metrics", fleet.url()));
    }
    let result = fleet.wait(|progress| watcher.look(progress));
    drop(watcher);
    output.deliver_run(&result, source.name(), exporting)
}
