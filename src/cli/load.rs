//! `hopmeter load`: builds a scenario from flags, and takes `run`'s path.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Exit,
    below::Below,
    flags::{Changes, Serving},
    output::{Output, note},
    run::run_live,
    split::Sharding,
    target::{NAME, Target},
};
use crate::{Problems, Source};

/// Declares flags that each set the `[load]` key of the same name, to a TOML value or else to text.
macro_rules! load_keys {
    ($($name:ident = $heading:literal { $($(#[$attribute:meta])* $key:ident: $value:literal,)* })*) => {$(
        #[derive(clap::Args)]
        #[command(next_help_heading = $heading)]
        struct $name {
            $($(#[$attribute])* #[arg(long, value_name = $value)] $key: Option<String>,)*
        }

        impl $name {
            fn apply(&self, source: &mut Source) -> Result<(), Problems> {
                $(if let Some(value) = &self.$key {
                    source.set(&format!("--{}", stringify!($key).replace('_', "-")), concat!("load.", stringify!($key)), value)?;
                })*
                Ok(())
            }
        }
    )*};
}

load_keys! {
    Pace = "Pace and length (default: ten requests, one at a time)" {
        /// Open loop: send at this rate, as in 40/s or 30/min, whatever the agent does
        rate: "RATE",
        /// poisson or constant [default: poisson]
        arrivals: "KIND",
        /// Send this many at once, at the same mean rate
        burst: "N",
        /// Open loop: ramps and spikes, as in "30s to 100/s, 1min at 100/s"
        stages: "STAGES",
        /// Open loop: replay the arrivals in this CSV or JSON Lines file
        trace: "FILE",
        /// Replay the trace this many times faster
        speed: "FACTOR",
        /// Closed loop: this many users, each waiting for its reply
        users: "N",
        /// The pause between a reply and the next request of that user or conversation
        think: "TIME",
        /// Requests in one conversation, which share a context [default: 1, or as many as --prompts has]
        turns: "N",
        /// End after this many requests
        requests: "N",
        /// End after this long, as in 30s or 5min
        duration: "TIME",
        /// Leave this much of the start out of every figure
        warmup: "TIME",
        /// Wait this long for open tasks after the last arrival [default: 10min]
        drain: "TIME",
        /// Drop arrivals beyond this many open requests
        max_in_flight: "N",
        /// Stop at this cost or token count, as in 5usd or "200000 tokens"
        budget: "LIMIT",
    }
    Policy = "Each call" {
        /// blocking, stream, poll or push [default: blocking]
        via: "CHANNEL",
        /// The time between polls [default: 500ms]
        poll_every: "TIME",
        /// Give up on one turn of one attempt after this long [default: 5min]
        timeout: "TIME",
        /// Further attempts after anything but success [default: 0]
        retries: "N",
        /// The first retry's longest wait, which then doubles [default: 100ms]
        backoff: "TIME",
        /// Start one more attempt after this long
        hedge: "TIME",
        /// Send CancelTask for an attempt that is given up [default: true]
        #[arg(num_args = 0..=1, default_missing_value = "true")]
        cancel: "BOOL",
        /// answer or abandon [default: answer]
        on_interrupt: "POLICY",
        /// How long the load takes to answer a question [default: 0]
        answer: "TIME",
        /// Abandon a task that asks more questions than this [default: 32]
        max_turns: "N",
        /// Send filler text of this size, as in 4kB
        bytes: "SIZE",
        /// Send the prompts in this text, CSV or JSON Lines file, in turn
        prompts: "FILE",
        /// Send these parts, as in '[{ file = "a.pdf" }, { data = { n = 1 } }]'
        parts: "LIST",
    }
}

#[derive(clap::Args)]
struct Texts {
    /// Send this message; give it more than once for a mix
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
    /// Answer questions with this; give it more than once for successive answers [default: yes]
    #[arg(long, value_name = "TEXT")]
    answers: Vec<String>,
    /// Check that each completed reply contains this
    #[arg(long, value_name = "TEXT")]
    expect: Vec<String>,
    /// Put this in each message's metadata: KEY=TEXT, or a JSON object
    #[arg(long, value_name = "KEY=TEXT", value_parser = metadata)]
    metadata: Vec<Map<String, Value>>,
    /// Put this in the metadata of the request around each message
    #[arg(long, value_name = "KEY=TEXT", value_parser = metadata)]
    request_metadata: Vec<Map<String, Value>>,
}

/// A TOML table is taken too, as `--parts` takes TOML.
fn metadata(text: &str) -> Result<Map<String, Value>, String> {
    if text.trim_start().starts_with('{') {
        let as_toml = || Map::deserialize(toml::de::ValueDeserializer::parse(text.trim()).ok()?).ok();
        return serde_json::from_str(text).or_else(|error| as_toml().ok_or_else(|| error.to_string()));
    }
    let (key, value) = text.split_once('=').ok_or("write it as KEY=TEXT, or as a JSON object")?;
    Ok(Map::from_iter([(key.trim().to_owned(), value.into())]))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cost")]
struct Prices {
    /// US dollars for each task
    #[arg(long, value_name = "USD")]
    price_task: Option<String>,
    /// US dollars for a million input tokens
    #[arg(long, value_name = "USD")]
    price_input: Option<String>,
    /// US dollars for a million output tokens
    #[arg(long, value_name = "USD")]
    price_output: Option<String>,
    /// US dollars for a million input tokens that were read from a cache
    #[arg(long, value_name = "USD")]
    price_cached: Option<String>,
    /// US dollars for a million input tokens that were written to a cache
    #[arg(long, value_name = "USD")]
    price_cache_write: Option<String>,
    /// The metadata key under which the agent reports tokens, if it is not a usual one
    #[arg(long, value_name = "KEY")]
    usage_key: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    /// The agent's base address, or its card's
    url: String,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    calls: Calls,
    #[command(flatten)]
    below: Below,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    sharding: Sharding,
    #[command(flatten)]
    output: Output,
}

/// Whom to call and how, for any command that takes an address.
#[derive(clap::Args)]
pub struct Calls {
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    texts: Texts,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    target: Target,
}

impl Calls {
    pub fn source(&self, url: &str) -> Result<Source, Problems> {
        let mut source = self.apply_to(self.target.source(url)?)?;
        let Prices { price_task, price_input, price_output, price_cached, price_cache_write, usage_key } = &self.prices;
        let keys = [
            ("--price-task", "price.task", price_task),
            ("--price-input", "price.input", price_input),
            ("--price-output", "price.output", price_output),
            ("--price-cached", "price.cached", price_cached),
            ("--price-cache-write", "price.cache_write", price_cache_write),
            ("--usage-key", "usage", usage_key),
        ];
        for (flag, key, value) in keys {
            value.iter().try_for_each(|value| source.set(flag, &format!("agents.{NAME}.{key}"), value))?;
        }
        Ok(source)
    }

    /// Sets the keys of a scenario's load.
    pub fn apply_to(&self, mut source: Source) -> Result<Source, Problems> {
        self.policy.apply(&mut source)?;
        for (key, texts) in
            [("text", &self.texts.text), ("answers", &self.texts.answers), ("expect", &self.texts.expect)]
        {
            texts
                .iter()
                .try_for_each(|text| source.append(&format!("--{key}"), &["load", key], &Value::from(text.as_str())))?;
        }
        for (key, tables) in [("metadata", &self.texts.metadata), ("request_metadata", &self.texts.request_metadata)] {
            for (name, value) in tables.iter().flatten() {
                source.set_json(&format!("--{}", key.replace('_', "-")), &["load", key, name], value)?;
            }
        }
        Ok(source)
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut source = args.calls.source(&args.url)?;
    args.pace.apply(&mut source)?;
    args.below.apply(&mut source, args.serving.port)?;
    args.changes.apply(&mut source)?;
    fill_in_safe_defaults(&mut source)?;
    run_live(&source, &args.serving, args.sharding.split(), args.below.starts(), &args.output)
}

/// Real agents cost money, so what isn't asked for is little.
pub fn fill_in_safe_defaults(source: &mut Source) -> Result<(), Problems> {
    let has_any = |source: &Source, keys: &[&str]| keys.iter().any(|key| source.get(&["load", key]).is_some());
    let has_pace = has_any(source, &["rate", "users", "stages", "trace"]);
    if !has_pace {
        source.set("--users", "load.users", "1")?;
    }
    if !has_any(source, &["requests", "duration", "stages", "trace"]) {
        source.set("--requests", "load.requests", "10")?;
        if has_pace {
            note("Sending 10 requests. Ask for more with --requests or --duration.");
        }
    }
    Ok(())
}
