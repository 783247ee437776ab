//! `hopmeter init`

use std::path::PathBuf;

use super::{
    Exit,
    output::{note, print, write_file},
};
use crate::base::{diagnostic::Diagnostic, text::suggest};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*]
    };
}

/// Every file in `scenarios/`, so that an installed binary needs no checkout.
const SCENARIOS: &[(&str, &str)] = &built_in![
    "starter",
    "mesh",
    "chain-depth",
    "orchestrator",
    "agent-loop",
    "approval",
    "channels",
    "retry-storm",
    "fallback",
    "tail-at-scale",
    "support-month",
    "research-gpus",
    "brown-out",
    "real-agent",
    "conformance"
];

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it; - for standard output
    #[arg(default_value = "hopmeter.toml")]
    file: PathBuf,
    /// Which built-in scenario to write
    #[arg(long, value_name = "NAME", default_value = "starter")]
    from: String,
    /// List the built-in scenarios
    #[arg(long)]
    list: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    if args.list {
        let line = |(name, text): &(&str, &str)| {
            format!("{name:<18} {}\n", text.lines().next().unwrap_or_default().trim_start_matches("# "))
        };
        return print(&SCENARIOS.iter().map(line).collect::<String>()).map(|()| Exit::Ran);
    }
    let unknown = || {
        Diagnostic::new(
            format!("there is no built-in scenario `{}`", args.from),
            suggest(&args.from, SCENARIOS.iter().map(|(name, _)| *name)),
        )
    };
    let (_, text) = SCENARIOS.iter().find(|(name, _)| *name == args.from).ok_or_else(unknown)?;
    if args.file.as_os_str() == "-" {
        return print(text).map(|()| Exit::Ran);
    }
    let file = args.file.display();
    if args.file.exists() && !args.force {
        return Err(
            Diagnostic::new(format!("{file} already exists"), "name another file, or replace it with --force").into()
        );
    }
    write_file(&args.file, text.as_bytes())?;
    note(format_args!(
        "Wrote {file}. Next:\n  hopmeter sim {file}    # in virtual time\n  hopmeter run {file}    # on real sockets"
    ));
    Ok(Exit::Ran)
}
