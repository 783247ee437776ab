//! The settings of a run that are no part of its scenario.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::Arc,
    thread,
};

use url::Url;

use super::{Launcher, Split, Stopwatch};
use crate::record::Tracing;

/// Where and how a fleet runs.
#[derive(Clone, Debug)]
pub struct Options {
    pub threads: usize,
    pub host: IpAddr,
    /// `None` takes any free port.
    pub port: Option<u16>,
    /// The address that cards give, from behind a proxy.
    pub public_url: Option<Url>,
    /// The address at which real agents reach the webhook receiver.
    pub webhook_url: Option<Url>,
    /// Private hosts to which mocks may post webhooks.
    pub allow_webhooks: Vec<String>,
    pub tracing: Tracing,
    #[doc(hidden)]
    pub stopwatch: Option<Arc<Stopwatch>>,
    pub split: Split,
    /// Starts the agents that have a `command`. Without one, no program is run.
    pub launcher: Option<Arc<Launcher>>,
    /// Where the spans that come to `/v1/traces` are kept.
    pub spans_file: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads,
            host: Ipv4Addr::LOCALHOST.into(),
            port: None,
            public_url: None,
            webhook_url: None,
            allow_webhooks: Vec::new(),
            tracing: Tracing::default(),
            stopwatch: None,
            split: Split::default(),
            launcher: None,
            spans_file: None,
        }
    }
}
