//! `hopmeter run`

use super::{
    Exit,
    flags::{self, Scenario, Serving, Trust},
    output::{Output, note},
    progress::Watcher,
};
use crate::{Fleet, Source, live::raise_file_limit, text::printable};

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
    let plan = flags::with_load(source)?;
    output.prepare()?;
    raise_file_limit();
    let fleet = Fleet::run(plan, &serving.options())?;
    let mut watcher = Watcher::new(true)?;
    fleet.notices().iter().for_each(|notice| note(printable(notice)));
    if serving.port.is_some() {
        note(format_args!("Agents are served at {}/agents/NAME", fleet.url()));
    }
    let result = fleet.wait(|progress| watcher.look(progress));
    drop(watcher);
    output.deliver(&result, source.name())
}
