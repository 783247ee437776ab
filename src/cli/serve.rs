//! `hopmeter serve`

use std::path::PathBuf;

use url::Url;

use super::{
    Exit,
    below::{self, Start},
    flags::{Changes, Serving, Trust},
    output::{self, Output, note},
    progress::Watcher,
    split::{HEADING, part_address},
};
use crate::{
    Fleet, Options, Source, Split,
    base::{
        system::{raise_file_limit, use_small_pages},
        text::{count, printable},
    },
};

const LISTED_AGENTS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario, in TOML. With --model there need be none
    #[arg(required_unless_present = "model")]
    file: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    start: Start,
    /// Refuse calls to the default model once they have cost this much, as in 5usd or "200000 tokens"
    #[arg(long, value_name = "LIMIT")]
    budget: Option<String>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    serving: Serving,
    /// Host these mocks, or all of them, for one `run --fleet`, and end with it
    #[arg(long, value_name = "AGENT,…", num_args = 0..=1, value_delimiter = ',', help_heading = HEADING)]
    part: Option<Vec<String>>,
    /// Call the other mocks in the part at this address; give it once for each part
    #[arg(long, value_name = "URL", value_parser = part_address, requires = "part", help_heading = HEADING)]
    fleet: Vec<Url>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut source = args.file.as_deref().map_or_else(|| Source::parse("models", ""), Source::open)?;
    args.start.model.apply(&mut source)?;
    args.budget.iter().try_for_each(|budget| source.set("--budget", "models.default.budget", budget))?;
    args.changes.apply(&mut source)?;
    args.trust.apply(&mut source)?;
    let plan = source.compile()?;
    args.output.prepare(&source)?;
    raise_file_limit();
    // Agents that are started would inherit it.
    if !plan.models.is_empty() && !args.start.start {
        use_small_pages();
    }
    let split = Split { part: args.part.clone(), fleet: args.fleet.clone(), ..Split::default() };
    let (launcher, spans_file) = (below::launcher(&plan, args.start.start)?, args.output.spans_path());
    // While agents start there is nothing to save, so a signal may end the process.
    let early = launcher.is_none().then(|| Watcher::new(false)).transpose()?;
    let options = Options { split, launcher, spans_file, ..args.serving.options() };
    let fleet = Fleet::serve(plan, &options).inspect_err(|_| below::show_last_words(&options))?;
    let watcher = early.map_or_else(|| Watcher::new(false), Ok)?;
    for notice in &fleet.notices() {
        note(printable(notice));
    }
    let addresses = addresses(&fleet);
    if args.output.is_piped() {
        note(addresses.trim_end())
    } else {
        output::print(&addresses)?
    }
    note(if args.part.is_some() {
        "This part ends with the load that it serves, or on Ctrl-C."
    } else {
        "Press Ctrl-C to stop and see the result."
    });
    let exit = args.output.see_through(fleet, watcher, source.name(), None);
    below::show_last_words(&options);
    exit
}

fn addresses(fleet: &Fleet) -> String {
    let plan = fleet.plan();
    let root = plan.root_agent().map(|agent| &plan.agent(agent).name).filter(|name| fleet.agent_url(name).is_some());
    let root = root.map(|name| format!(" (the root is {})", printable(name))).unwrap_or_default();
    let served: Vec<_> = plan.agents.iter().filter_map(|agent| Some((agent, fleet.agent_url(&agent.name)?))).collect();
    let mut lines = vec![format!("Serving at {}{root}", fleet.url())];
    if !fleet.url().ends_with(&fleet.address().to_string()) {
        lines.push(format!("Listening on {}", fleet.address()));
    }
    for (agent, url) in served.iter().take(LISTED_AGENTS) {
        let aside = match agent.replicas {
            _ if agent.remote.is_some() => "  (a tap)".to_owned(),
            1 => String::new(),
            replicas => format!("  (replicas at /0 to /{})", replicas - 1),
        };
        lines.push(format!("  {url}{aside}"));
    }
    if served.len() > LISTED_AGENTS {
        lines.push(format!("  … and {} more", count((served.len() - LISTED_AGENTS) as u64)));
    }
    lines.extend(below::addresses(plan, &fleet.base_url()));
    if plan.server.identity.is_none() && plan.agents.iter().any(|agent| agent.serving.tls) {
        lines.push(format!("The certificate is self-signed: http://{}/.well-known/certificate.pem", fleet.address()));
    }
    lines.join("\n") + "\n"
}
