//! `hopmeter kube`

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{
    Exit,
    flags::{Scenario, Trust},
    output::{note, print},
    split::start_time,
};
use crate::{
    base::{diagnostic::Diagnostic, shard::MOST_SHARDS, text::printable},
    kube::{Settings, manifests},
};

#[derive(clap::Args)]
#[command(after_help = "Pipe it to `kubectl create -f -` at once: the time to start is fixed when it is printed.")]
pub struct Args {
    #[command(flatten)]
    scenario: Scenario,
    #[command(flatten)]
    trust: Trust,
    /// How many pods send the load
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_SHARDS)))]
    shards: u32,
    /// Host these mocks in one pod; give it once for each part [default: all of them in one]
    #[arg(long, value_name = "AGENT,…")]
    part: Vec<String>,
    /// Let each shard host its own copy of the mocks, if they share nothing between requests
    #[arg(long, conflicts_with = "part")]
    no_fleet: bool,
    /// When the load starts: a time as for `run`, or how long from now, which must let every pod start
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = start_or_wait)]
    start_at: SystemTime,
    /// The image, built from hopmeter's Dockerfile
    #[arg(long, default_value = concat!("hopmeter:", env!("CARGO_PKG_VERSION")), value_parser = image)]
    image: String,
    /// What the objects' names start with
    #[arg(long, default_value = "hopmeter", value_parser = name)]
    name: String,
    /// The Secret with the scenario's tokens and keys [default: the name]
    #[arg(long, value_name = "NAME", value_parser = name)]
    secret: Option<String>,
    /// Cores, and so threads, for each pod
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=1024))]
    cpus: u16,
    /// Memory for each pod
    #[arg(long, value_name = "SIZE", default_value = "2Gi", value_parser = memory)]
    memory: String,
}

fn start_or_wait(text: &str) -> Result<SystemTime, &'static str> {
    let Ok(wait) = crate::import::quantity::parse_time(text).map(Duration::from_nanos) else { return start_time(text) };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    start_time(&now.saturating_add(wait).saturating_add(Duration::from_secs(1)).as_secs().to_string())
}

fn matching(pattern: &str, text: &str, hint: &'static str) -> Result<String, &'static str> {
    let pattern = regex::Regex::new(pattern).expect("the pattern is valid");
    pattern.is_match(text).then(|| text.to_owned()).ok_or(hint)
}

/// It leaves room for `-part-N` within the 63 characters of a Service's name.
fn name(text: &str) -> Result<String, &'static str> {
    matching("^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$", text, "use up to 40 of a-z, 0-9 and -, starting with a letter")
}

fn image(text: &str) -> Result<String, &'static str> {
    matching("^[[:graph:]]+$", text, "write it as NAME:TAG, with no spaces")
}

fn memory(text: &str) -> Result<String, &'static str> {
    matching("^[1-9][0-9]{0,6}[MG]i?$", text, "write it as in 512Mi or 2Gi")
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut source = args.scenario.source()?;
    args.trust.apply(&mut source)?;
    let plan = source.compile_with_load()?;
    if args.start_at.elapsed().is_ok_and(|late| late.as_secs() > 0) {
        return Err(Diagnostic::new("--start-at has passed", "give a later time, or a delay such as 5min").into());
    }
    let mut parts: Vec<Vec<_>> = args.part.iter().map(|names| names.split(',').map(str::to_owned).collect()).collect();
    if parts.is_empty() && !args.no_fleet && plan.mock_ids().next().is_some() {
        parts.push(Vec::new());
    }
    let settings = Settings {
        name: args.name.clone(),
        image: args.image.clone(),
        secret: args.secret.clone().unwrap_or_else(|| args.name.clone()),
        shards: args.shards,
        parts,
        start_at: args.start_at,
        cpus: args.cpus,
        memory: args.memory.clone(),
    };
    let made = manifests(&source, &plan, &settings)?;
    print(&made.yaml)?;
    if !made.secret_keys.is_empty() {
        let keys = printable(&made.secret_keys.join(", "));
        note(format_args!("The Secret `{}` must have these keys: {keys}", settings.secret));
    }
    note(format_args!(
        "When the Jobs have ended: kubectl logs -l app.kubernetes.io/instance={} --tail=-1 | hopmeter merge -",
        settings.name
    ));
    Ok(Exit::Ran)
}
