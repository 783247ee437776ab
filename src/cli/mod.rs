//! The command line. Each command parses its flags, calls the library and prints.

mod below;
mod bench;
mod check;
mod compare;
mod completions;
mod flags;
mod init;
mod kube;
mod load;
mod merge;
mod output;
mod progress;
mod report;
mod run;
mod schema;
mod serve;
mod signals;
mod sim;
mod split;
mod study;
mod target;
mod trace_flags;

use std::process::ExitCode;

use clap::{
    Parser, Subcommand,
    error::{ContextKind, ContextValue, ErrorKind},
};
use console::style;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    RunResult,
    base::{diagnostic::Problems, text::printable},
    result::StopCause,
};

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Start with `hopmeter init`, then `hopmeter sim hopmeter.toml`.",
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show each HTTP request and reply on standard error. -vv adds headers and bodies, with secrets hidden
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario in virtual time
    Sim(sim::Args),
    /// Start a scenario's mock agents and send its load over real sockets
    Run(run::Args),
    /// Serve a scenario's mock agents for other programs to call
    Serve(serve::Args),
    /// Load-test one real agent, with no scenario file
    Load(Box<load::Args>),
    /// Validate a scenario, or read an agent's card
    Check(Box<check::Args>),
    #[command(flatten)]
    Study(study::Command),
    /// Time serialization and streaming, by binding, payload and chunk size
    Bench(Box<bench::Args>),
    /// Write a commented scenario to start from
    Init(init::Args),
    /// Make a page, Markdown, JUnit XML or CSV of a saved result
    Report(report::Args),
    /// Show which differences between two saved results exceed the noise
    Compare(compare::Args),
    /// Add up the results of a run's shards and parts, or of a sweep's shards
    Merge(merge::Args),
    /// Print Kubernetes manifests that run a scenario in shards
    Kube(kube::Args),
    /// Print the JSON Schema of scenarios or of results
    Schema(schema::Args),
    /// Print a script that completes hopmeter's commands in a shell
    Completions(completions::Args),
}

/// How a command ended. Scripts rely on these numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Ran = 0,
    CouldNotRun = 1,
    BadInput = 2,
    ThresholdFailed = 99,
    Interrupted = 130,
}

impl Exit {
    fn of(result: &RunResult) -> Self {
        match result.stopped.as_ref().map(|stop| stop.cause) {
            Some(StopCause::Interrupted) => Self::Interrupted,
            Some(StopCause::Limit | StopCause::Budget | StopCause::Target | StopCause::Missing) => Self::CouldNotRun,
            Some(StopCause::Threshold) => Self::ThresholdFailed,
            None if result.thresholds_pass() => Self::Ran,
            None => Self::ThresholdFailed,
        }
    }
}

/// An unquoted header or token falls apart into words, which an error would repeat.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let takes_secret = |word: &str| {
        word.starts_with("-H") || word.starts_with("--header") || word.starts_with("--") && word.contains("-env")
    };
    let is_stray_word = error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    if is_stray_word && std::env::args_os().any(|word| takes_secret(&word.to_string_lossy())) {
        error.insert(ContextKind::InvalidArg, ContextValue::String("REDACTED".to_owned()));
        let tip = "put quotes around a header, and give a variable's name and not its value";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    // An address's query or password may be one too.
    if let Some(value) = error.get(ContextKind::InvalidValue).map(ToString::to_string)
        && let Some((scheme, rest)) = value.split_once("://")
    {
        let place = rest.split('?').next().and_then(|rest| rest.rsplit('@').next()).unwrap_or_default();
        error.insert(ContextKind::InvalidValue, ContextValue::String(format!("{scheme}://{place}")));
    }
    error
}

/// Only our own log is shown, since that of a library would not hide secrets.
fn show_the_wire(level: Level) {
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_timer(fmt::time::uptime()).with_target(false).with_level(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("hopmeter", level)).init();
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| without_secrets(error).exit());
    if cli.verbose > 0 {
        show_the_wire(if cli.verbose == 1 { Level::DEBUG } else { Level::TRACE });
    }
    let ended = match cli.command {
        Command::Sim(args) => sim::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Load(args) => load::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Study(command) => study::run(&command),
        Command::Bench(args) => bench::run(&args),
        Command::Init(args) => init::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Merge(args) => merge::run(&args),
        Command::Kube(args) => kube::run(&args),
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    ExitCode::from(ended.unwrap_or_else(|error| complain(&error)) as u8)
}

fn complain(error: &anyhow::Error) -> Exit {
    let label = style("error:").for_stderr().red().bold();
    let Some(Problems(problems)) = error.downcast_ref() else {
        output::note(format_args!("{label} {}", printable(&format!("{error:#}"))));
        return if error.is::<crate::base::diagnostic::Diagnostic>() { Exit::BadInput } else { Exit::CouldNotRun };
    };
    for problem in problems {
        output::note(format_args!("{label} {problem}"));
    }
    Exit::BadInput
}
