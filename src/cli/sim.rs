//! `hopmeter sim`

use super::{
    Exit,
    flags::{Scenario, Threads},
    output::Output,
    progress::Watcher,
};
use crate::{export::Origin, result::Mode, sim::Simulation};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    // One simulation is one thread's work. The flag is taken so that a script can pass the same ones to `run`.
    #[command(flatten)]
    _threads: Threads,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let source = args.scenario.source()?;
    let plan = source.compile_with_load()?;
    let (tracing, exports) = args.output.prepare_run(&source, &plan, Mode::Sim)?;
    let exporting = exports.start(Origin::of_simulation(&plan));
    let mut watcher = Watcher::new(true)?;
    let result = Simulation::new(&plan).traced(tracing).run(|progress| watcher.look(progress));
    drop(watcher);
    args.output.deliver_run(&result, source.name(), exporting)
}
