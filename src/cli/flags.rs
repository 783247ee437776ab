//! Flags that several commands share.

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf};

use serde_json::Value;
use url::Url;

use crate::{Options, Problems, Source, import::quantity::parse_share};

/// Changes to a scenario.
#[derive(clap::Args)]
pub struct Changes {
    /// Set any scenario key by its dotted path, as in load.rate=100/s or agents.planner.steps.0.work=2s
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Seed the random draws, in place of the scenario's seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Exit with 99 unless this holds of the result, as in "latency_ms.p99 < 2000"
    #[arg(long, value_name = "TEST")]
    threshold: Vec<String>,
    /// Stop the load as soon as a threshold has clearly failed
    #[arg(long)]
    stop_early: bool,
}

impl Changes {
    pub fn apply(&self, source: &mut Source) -> Result<(), Problems> {
        let problems: Vec<_> = self
            .set
            .iter()
            .filter_map(|assignment| source.assign(assignment).err())
            .flat_map(|problems| problems.0)
            .collect();
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        if let Some(seed) = self.seed {
            source.set_json("--seed", &["seed"], &seed.into())?;
        }
        if self.stop_early {
            source.set_json("--stop-early", &["stop_early"], &true.into())?;
        }
        self.threshold
            .iter()
            .try_for_each(|threshold| source.append("--threshold", &["thresholds"], &Value::from(threshold.as_str())))
    }
}

/// A scenario file, with changes.
#[derive(clap::Args)]
pub struct Scenario {
    /// The scenario, in TOML
    pub file: PathBuf,
    #[command(flatten)]
    changes: Changes,
}

impl Scenario {
    pub fn source(&self) -> Result<Source, Problems> {
        let mut source = Source::open(&self.file)?;
        self.changes.apply(&mut source)?;
        Ok(source)
    }
}

#[derive(clap::Args)]
pub struct Threads {
    /// Threads to use [default: every core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Threads {
    pub fn count(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get), usize::from)
    }
}

/// The port on which mocks, taps and the webhook receiver are served.
#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct Serving {
    /// Listen on this port, so that real agents can call in [default: any free one]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Listen on this address
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", alias = "bind")]
    host: IpAddr,
    /// The address that cards give, from behind a proxy or NAT
    #[arg(long, value_name = "URL", value_parser = web_address)]
    public_url: Option<Url>,
    /// The address at which real agents reach the webhook receiver
    #[arg(long, value_name = "URL", value_parser = web_address)]
    webhook_url: Option<Url>,
    /// Let mocks post webhooks to this private host
    #[arg(long, value_name = "HOST")]
    allow_webhook: Vec<String>,
    #[command(flatten)]
    threads: Threads,
}

pub fn share(text: &str) -> Result<f64, String> {
    parse_share(text).map_err(|diagnostic| diagnostic.to_string())
}

pub fn web_address(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("write it in full, as in https://agents.example.com")
}

impl Serving {
    pub fn options(&self) -> Options {
        Options {
            threads: self.threads.count(),
            host: self.host,
            port: self.port,
            public_url: self.public_url.clone(),
            webhook_url: self.webhook_url.clone(),
            allow_webhooks: self.allow_webhook.clone(),
            ..Options::default()
        }
    }
}

#[derive(clap::Args)]
pub struct Trust {
    /// Follow a real agent's card, and redirects, to other origins
    #[arg(long)]
    trust_card: bool,
}

impl Trust {
    pub fn apply(&self, source: &mut Source) -> Result<(), Problems> {
        let agents = source.get(&["agents"]).filter(|_| self.trust_card).unwrap_or_default();
        for name in agents.as_object().into_iter().flat_map(serde_json::Map::keys) {
            if source.get(&["agents", name, "url"]).is_some() {
                source.set_json("--trust-card", &["agents", name, "trust_card"], &true.into())?;
            }
        }
        Ok(())
    }
}
