//! `hopmeter serve`

use super::{
    Exit,
    flags::{Scenario, Serving, Trust},
    output::{self, Output, note},
    progress::Watcher,
};
use crate::{
    Fleet,
    live::raise_file_limit,
    text::{count, printable},
};

const LISTED_AGENTS: usize = 20;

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
    let plan = source.compile()?;
    args.output.prepare(&source)?;
    raise_file_limit();
    let mut watcher = Watcher::new(false)?;
    let fleet = Fleet::serve(plan, &args.serving.options())?;
    fleet.notices().iter().for_each(|notice| note(printable(notice)));
    let addresses = addresses(&fleet);
    if args.output.is_piped() {
        note(addresses.trim_end())
    } else {
        output::print(&addresses)?
    }
    note("Press Ctrl-C to stop and see the result.");
    let result = fleet.wait(|progress| watcher.look(progress));
    drop(watcher);
    args.output.deliver(&result, source.name())
}

fn addresses(fleet: &Fleet) -> String {
    let plan = fleet.plan();
    let root = plan
        .root_agent()
        .map(|agent| format!(" (the root is {})", printable(&plan.agent(agent).name)))
        .unwrap_or_default();
    let mut lines = vec![format!("Serving at {}{root}", fleet.url())];
    if !fleet.url().ends_with(&fleet.address().to_string()) {
        lines.push(format!("Listening on {}", fleet.address()));
    }
    for agent in plan.agents.iter().take(LISTED_AGENTS) {
        let aside = match agent.replicas {
            _ if agent.remote.is_some() => "  (a tap)".to_owned(),
            1 => String::new(),
            replicas => format!("  (replicas at /0 to /{})", replicas - 1),
        };
        lines.push(format!("  {}{aside}", fleet.agent_url(&agent.name).unwrap_or_default()));
    }
    if plan.agents.len() > LISTED_AGENTS {
        lines.push(format!("  … and {} more", count((plan.agents.len() - LISTED_AGENTS) as u64)));
    }
    if plan.server.identity.is_none() && plan.agents.iter().any(|agent| agent.serving.tls) {
        lines.push(format!("The certificate is self-signed: http://{}/.well-known/certificate.pem", fleet.address()));
    }
    lines.join("\n") + "\n"
}
