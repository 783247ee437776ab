//! `hopmeter schema`

use super::{Exit, output};
use crate::{Source, report::Saved};

#[derive(clap::Args)]
pub struct Args {
    /// What the schema describes
    of: SchemaKind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaKind {
    /// A scenario file, for an editor to complete and check
    Scenario,
    /// What --json prints and --out saves
    Result,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let schema = match args.of {
        SchemaKind::Scenario => Source::json_schema(),
        SchemaKind::Result => Saved::json_schema(),
    };
    output::print(&output::json(&schema)).map(|()| Exit::Ran)
}
