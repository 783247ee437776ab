//! `hopmeter fit`

use std::{io::IsTerminal, path::PathBuf};

use crate::{
    base::text::printable,
    cli::{
        Exit,
        output::{note, print},
    },
    study::fit,
};

#[derive(clap::Args)]
pub struct Args {
    /// Spans as JSON from OpenTelemetry, Jaeger, Zipkin, Phoenix or Langfuse, or one result.json
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The tasks that an agent works on at once, over all its replicas; a bare N is for every agent
    #[arg(long, value_name = "[AGENT=]N", value_parser = slots)]
    slots: Vec<(Option<String>, u32)>,
}

fn slots(text: &str) -> Result<(Option<String>, u32), &'static str> {
    let (agent, count) = text.rsplit_once('=').map_or((None, text), |(agent, count)| (Some(agent.to_owned()), count));
    count.parse().ok().filter(|&count| count > 0).map(|count| (agent, count)).ok_or("write it as in planner=8")
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (scenario, notes) = fit(&args.files, &args.slots)?;
    print(&scenario)?;
    // On a terminal the scenario's own comments already say these.
    if !std::io::stdout().is_terminal() {
        for gap in notes.iter() {
            note(format_args!("Note: {}", printable(gap)));
        }
    }
    if let Some(check) = notes.check {
        note(format_args!("\n{check}"));
    }
    Ok(Exit::Ran)
}
