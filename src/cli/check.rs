//! `hopmeter check`

use std::{fmt::Write, path::Path};

use console::style;
use serde_json::json;

use super::{
    Exit,
    flags::Changes,
    load::fill_in_safe_defaults,
    output::{self, print},
    target::{Target, is_address},
};
use crate::{
    Plan, Source,
    base::{
        text::{count, counted, duration, number, printable, shorten},
        units::Nanos,
    },
    live::{Inspection, Probe},
    scenario::{Action, AgentId, Analysis, Edge},
};

const MOST_LINES: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file, or an agent's address
    #[arg(value_name = "FILE|URL")]
    subject: String,
    /// Print what was found as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let subject = &args.subject;
    let is_address = is_address(subject);
    let mut source = if is_address { args.target.source(subject)? } else { Source::open(Path::new(subject))? };
    args.changes.apply(&mut source)?;
    let text = if is_address {
        fill_in_safe_defaults(&mut source)?;
        let found = Probe::connect(&source.compile()?)?.inspect();
        let Inspection { card_url, card, notices, signature_checked, diagnostics } = &found;
        let json = json!({ "card_url": card_url, "card": card, "notices": notices, "signature_checked": signature_checked, "problems": diagnostics });
        if args.json { output::json(&json) } else { describe_agent(&found) }
    } else {
        let plan = source.compile()?;
        let analysis = Analysis::new(&plan);
        if args.json {
            output::json(&scenario_json(&plan, &analysis))
        } else {
            describe_scenario(source.name(), &plan, &analysis)
        }
    };
    print(&text).map(|()| Exit::Ran)
}

fn line(out: &mut String, label: &str, text: impl AsRef<str>) {
    let _ = writeln!(out, "{} {}", style(format!("{label:<12}")).bold(), shorten(&printable(text.as_ref()), 400));
}

fn warnings(out: &mut String, label: &str, all: &[String]) {
    for text in all.iter().take(MOST_LINES) {
        _ = writeln!(out, "{} {}", style(label).yellow().bold(), shorten(&printable(text), 400));
    }
}

fn describe_agent(found: &Inspection) -> String {
    let (card, mut out) = (&found.card, String::new());
    let list = |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
    line(&mut out, "Agent", format!("{} {}", card.name, card.version));
    line(&mut out, "Card", &found.card_url);
    line(
        &mut out,
        "Offers",
        list(
            card.supported_interfaces
                .iter()
                .map(|one| format!("{} {}", one.protocol_binding, one.protocol_version))
                .collect(),
        ),
    );
    let capabilities = &card.capabilities;
    let channels = [
        ("blocking", Some(true)),
        ("poll", Some(true)),
        ("stream", capabilities.streaming),
        ("push", capabilities.push_notifications),
    ];
    line(
        &mut out,
        "Channels",
        list(
            channels.iter().filter(|(_, offered)| *offered == Some(true)).map(|(name, _)| (*name).to_owned()).collect(),
        ),
    );
    line(&mut out, "Skills", list(card.skills.iter().map(|skill| skill.id.clone()).collect()));
    line(
        &mut out,
        "Credentials",
        list(
            card.security_requirements
                .iter()
                .map(|one| one.schemes.keys().cloned().collect::<Vec<_>>().join(" with "))
                .collect(),
        ),
    );
    let signature = match (found.signature_checked, card.signatures.is_empty()) {
        (true, _) => "valid",
        (false, true) => "none",
        (false, false) => "not checked; give the key with --card-key",
    };
    line(&mut out, "Signature", signature);
    for (index, notice) in found.notices.iter().enumerate() {
        line(&mut out, if index == 0 { "A run uses" } else { "" }, notice.trim_start_matches("target: "));
    }
    out.push('\n');
    warnings(&mut out, "Problem:", &found.diagnostics);
    if found.diagnostics.is_empty() {
        out.push_str("Nothing is wrong with the card.\n");
    }
    out
}

fn scenario_json(plan: &Plan, analysis: &Analysis) -> serde_json::Value {
    let name = |agent: AgentId| &plan.agent(agent).name;
    let edges = plan.agent_ids().flat_map(|from| analysis.edges[from as usize].iter().map(move |edge| (from, edge)));
    json!({
        "agents": plan.replicas(),
        "edges": edges.map(|(from, edge)| json!({ "from": name(from), "to": name(edge.to), "calls": edge.calls })).collect::<Vec<_>>(),
        "calls_per_request": analysis.tasks,
        "worst_calls_per_request": analysis.worst_tasks,
        "bottleneck": analysis.bottleneck().map(|(agent, rate)| json!({ "agent": name(agent), "capacity_per_s": rate })),
        "tightest_limit": analysis.tightest_limit.as_ref().map(|(limit, rate)| json!({ "limit": limit, "capacity_per_s": rate })),
        "warnings": analysis.warnings,
    })
}

fn describe_scenario(title: &str, plan: &Plan, analysis: &Analysis) -> String {
    let mut out = format!("{} is valid: {}\n\n", style(printable(title)).bold(), counted(plan.replicas(), "agent"));
    out.push_str(&graph(plan, analysis));
    out.push('\n');
    let tasks = |tasks: f64| match tasks {
        ..1e15 if tasks.fract() == 0.0 => count(tasks as u64),
        ..1e15 => number(tasks),
        _ if tasks.is_finite() => format!("{tasks:.1e}"),
        _ => "no limit".to_owned(),
    };
    line(
        &mut out,
        "Calls",
        format!("about {} per request; worst case {}", tasks(analysis.tasks), tasks(analysis.worst_tasks)),
    );
    if analysis.latency.is_finite() && analysis.latency > 0.0 {
        line(&mut out, "Latency", format!("about {} before any queueing or tail", duration(analysis.latency as Nanos)));
    }
    let bottleneck = analysis.bottleneck().map(|(agent, rate)| {
        let room = if plan.uses_cores(agent) { "replicas" } else { "slots" };
        format!("{}, whose {room} fill at about {} requests/s", plan.agent(agent).name, number(rate))
    });
    let limit = analysis.tightest_limit.as_ref().filter(|(_, rate)| analysis.most_rate() == Some(*rate));
    let bottleneck = limit.map(|(limit, rate)| format!("{limit}: at most {} requests/s", number(*rate))).or(bottleneck);
    line(&mut out, "Bottleneck", bottleneck.as_deref().unwrap_or("none: no agent that takes time has limited slots"));
    warnings(&mut out, "Warning:", &analysis.warnings);
    out
}

/// A tree from the load down. An agent's calls are listed where it first appears.
fn graph(plan: &Plan, analysis: &Analysis) -> String {
    let targets = plan.load.iter().flat_map(|load| load.targets.items().iter().copied());
    let mut seen = vec![false; plan.agents.len()];
    let mut lines = Vec::new();
    for root in targets.chain(plan.agent_ids()) {
        let mut stack: Vec<(AgentId, Option<&Edge>, String, &str)> =
            if seen[root as usize] { Vec::new() } else { vec![(root, None, String::new(), "")] };
        while let Some((agent, edge, indent, branch)) = stack.pop() {
            let is_new = !std::mem::replace(&mut seen[agent as usize], true);
            if lines.len() <= MOST_LINES {
                lines.push(format!("{indent}{branch}{}\n", describe_node(plan, agent, edge, is_new)));
            }
            let indent = if lines.len() > MOST_LINES {
                String::new()
            } else {
                indent + if branch == "├ " { "│ " } else { &"  "[..branch.len().min(2)] }
            };
            let edges = analysis.edges[agent as usize].iter().filter(|_| is_new).rev().enumerate();
            stack.extend(
                edges.map(|(index, edge)| (edge.to, Some(edge), indent.clone(), if index == 0 { "└ " } else { "├ " })),
            );
        }
    }
    if let Some(extra) = lines.get_mut(MOST_LINES) {
        "…\n".clone_into(extra);
    }
    lines.concat()
}

fn describe_node(plan: &Plan, id: AgentId, edge: Option<&Edge>, is_new: bool) -> String {
    let agent = plan.agent(id);
    let mut facts = Vec::new();
    if let Some((edge, Action::Delegate(step))) = edge.map(|edge| (edge, &plan.op(edge.pc).action)) {
        let call = plan.call(step.call);
        facts.extend(
            ((edge.calls - 1.0).abs() > 0.05).then(|| format!("{} calls", number(edge.calls).trim_end_matches(".00"))),
        );
        facts.extend(step.quorum.map(|quorum| format!("waits for {quorum}")));
        facts.extend(call.timeout.map(|timeout| format!("timeout {}", duration(timeout))));
        facts.extend((call.retries > 0).then(|| counted(call.retries.into(), "retry")));
        facts.extend(call.hedge.map(|hedge| format!("hedged at {}", duration(hedge))));
    }
    if is_new {
        facts.extend(agent.remote.as_ref().map(|_| "real".to_owned()));
        let least = agent.autoscale.map(|rule| format!("{} to ", rule.min)).unwrap_or_default();
        facts.extend((agent.replicas > 1).then(|| least + &counted(agent.replicas.into(), "replica")));
        facts.extend(agent.slots.map(|slots| counted(slots.into(), "slot")));
    } else {
        facts.push("see above".to_owned());
    }
    format!("{}  {}", printable(&agent.name), style(facts.join(" · ")).dim()).trim_end().to_owned()
}
