//! The flags that make a process one of several.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use url::Url;

use super::flags::web_address;
use crate::{Shard, Split};

pub const HEADING: &str = "Several processes";
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Sharding {
    /// Send only share I of N of the load, with I from 0. `hopmeter merge` adds up the results
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Start the load at this time, as in 2030-01-31T12:00:00Z, or in seconds of Unix time
    #[arg(long, value_name = "TIME", value_parser = start_time)]
    start_at: Option<SystemTime>,
}

impl Sharding {
    pub fn split(&self) -> Split {
        Split { shard: self.shard, start_at: self.start_at, ..Split::default() }
    }
}

/// A time from now would differ from one shard to the next, so it must be a time of day.
pub fn start_time(text: &str) -> Result<SystemTime, &'static str> {
    const YEAR_2001: f64 = 1e9;
    let by_seconds = || {
        let seconds = text.parse().ok().filter(|seconds| *seconds > YEAR_2001)?;
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
    };
    let time = by_seconds().or_else(|| SystemTime::try_from(text.parse::<jiff::Timestamp>().ok()?).ok());
    match time {
        None => Err("write a time with its zone, as in 2030-01-31T12:00:00Z, or what `date +%s` gives"),
        Some(time) if time > SystemTime::now() + LONGEST_WAIT => Err("that is more than a day from now"),
        Some(time) => Ok(time),
    }
}

pub fn part_address(text: &str) -> Result<Url, &'static str> {
    let is_bare = |url: &Url| url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
    web_address(text).ok().filter(is_bare).ok_or("give only a scheme, a host and a port, as in http://10.0.0.5:9000")
}
