//! `hopmeter bench`

use std::{path::PathBuf, sync::atomic::Ordering, time::Duration};

use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish};

use super::{
    Exit,
    output::{Output, hide_following},
    progress::interruption,
};
use crate::{
    a2a::Dialect,
    base::{
        diagnostic::Diagnostic,
        limits,
        system::raise_file_limit,
        text::bytes,
        units::{MILLISECOND, MINUTE, millis, nanos},
    },
    bench::{Channel, Payload, Shape, Streams, Workload, time_channels, time_codecs},
    import::{
        quantity::{parse_size, parse_time},
        read_text,
    },
    result::{BenchResult, FORMAT},
};

/// A codec needs far less time for a steady figure than a channel does.
const CODEC_SHARE: u32 = 20;
/// What may be in flight at once, which both ends hold several copies of.
const MOST_IN_FLIGHT: u64 = 256 * limits::MEGABYTE as u64;

#[derive(clap::Args)]
#[command(mut_args = hide_following, mut_arg("junit", |flag| flag.hide(true)))]
pub struct Args {
    /// Measure only this [default: the part whose flags are given, or else both]
    part: Option<Suite>,
    /// Measure each figure this many times
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(2..=1000))]
    repeats: u32,
    /// How long a channel is measured each time; a codec gets a twentieth
    #[arg(long, default_value = "100ms", value_parser = time)]
    time: Duration,
    #[command(flatten)]
    serialization: Serialization,
    #[command(flatten)]
    streaming: Streaming,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    Serialization,
    Streaming,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Serialization")]
struct Serialization {
    /// Bindings: jsonrpc, rest, grpc, jsonrpc-0.3 [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = binding)]
    binding: Vec<Dialect>,
    /// Messages [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    message: Vec<Shape>,
    /// Payloads [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    payload: Vec<Payload>,
    /// Sizes of payload [default: 100B,10kB,1MB,10MB]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| size(text, 32))]
    size: Vec<u64>,
    /// Time your own message, send, task, event or card, as JSON
    #[arg(long, conflicts_with_all = ["message", "payload", "size"])]
    file: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Streaming")]
struct Streaming {
    /// Channels [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    channel: Vec<Channel>,
    /// Sizes of chunk [default: 20B,1kB,10kB]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| size(text, 1))]
    chunk: Vec<u64>,
    /// Numbers of streams open at once [default: 1,50]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..=100_000))]
    streams: Vec<u64>,
    /// The wait between polls [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = time)]
    poll_every: Option<Duration>,
    /// Threads that both ends share [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

fn binding(text: &str) -> Result<Dialect, String> {
    let found = Dialect::ALL.into_iter().find(|dialect| dialect.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| crate::base::text::suggest(text, Dialect::ALL.map(Dialect::name)))
}

fn size(text: &str, least: usize) -> Result<u64, Diagnostic> {
    let size = parse_size(text)?;
    let hint = format!("use {least} B to {} MiB", limits::PAYLOAD_BYTES / limits::MEGABYTE);
    let fits = (least as f64..=limits::PAYLOAD_BYTES as f64).contains(&size);
    fits.then_some(size as u64).ok_or_else(|| Diagnostic::new("it is out of range", hint))
}

fn time(text: &str) -> Result<Duration, Diagnostic> {
    let time = Some(parse_time(text)?).filter(|time| (MILLISECOND..=MINUTE).contains(time));
    time.map(Duration::from_nanos).ok_or_else(|| Diagnostic::new("it is out of range", "use 1ms to 1min"))
}

/// Each once, in the order given.
fn or<T: Copy + PartialEq>(given: &[T], default: &[T]) -> Vec<T> {
    let all = if given.is_empty() { default } else { given };
    all.iter().enumerate().filter(|(place, item)| !all[..*place].contains(item)).map(|(_, item)| *item).collect()
}

/// Made only when its turn comes, since a large one takes much memory.
type Recipe = Box<dyn FnOnce() -> Workload>;

impl Serialization {
    fn recipes(&self) -> Result<Vec<Recipe>, Diagnostic> {
        if let Some(path) = &self.file {
            let own = Workload::read(&read_text(path, limits::PAYLOAD_BYTES)?).map_err(|diagnostic| {
                Diagnostic::new(format!("{}: {}", path.display(), diagnostic.what), diagnostic.hint)
            })?;
            return Ok(vec![Box::new(|| own)]);
        }
        if self.message == [Shape::Card] && !(self.size.is_empty() && self.payload.is_empty()) {
            return Err(Diagnostic::new(
                "a card has no payload",
                "drop --payload and --size, or give your own with --file",
            ));
        }
        let sizes = or(&self.size, &[100, 10_000, 1_000_000, 10_000_000]);
        let payloads = or(&self.payload, Payload::value_variants());
        let contents: Vec<_> = payloads.iter().flat_map(|&kind| sizes.iter().map(move |&size| (kind, size))).collect();
        let of_shape = |shape| {
            let distinct = contents.iter().take(if shape == Shape::Card { 1 } else { usize::MAX });
            distinct.map(move |&(kind, size)| Box::new(move || Workload::new(shape, kind, size as usize)) as Recipe)
        };
        Ok(or(&self.message, Shape::value_variants()).into_iter().flat_map(of_shape).collect())
    }
}

impl Streaming {
    fn poll_every(&self) -> Duration {
        self.poll_every.unwrap_or(Duration::from_millis(10))
    }

    fn threads(&self) -> usize {
        self.threads.map_or(1, usize::from)
    }

    /// A case that would hold too much is refused if both of its sides were asked for, and else left out.
    fn settings<'a>(&self, go_on: &'a dyn Fn() -> bool) -> Result<Vec<Streams<'a>>, Diagnostic> {
        let (poll_every, threads, counts) = (self.poll_every(), self.threads(), or(&self.streams, &[1, 50]));
        let of_size =
            |chunk_bytes| counts.iter().map(move |&count| Streams { chunk_bytes, count, poll_every, threads, go_on });
        let cases = or(&self.chunk, &[20, 1000, 10_000]).into_iter().flat_map(of_size);
        let (fit, unfit): (Vec<_>, Vec<_>) = cases.partition(|case| case.bytes_in_flight() <= MOST_IN_FLIGHT);
        match unfit.first().filter(|_| fit.is_empty() || !self.chunk.is_empty() && !self.streams.is_empty()) {
            Some(Streams { count, chunk_bytes, .. }) => {
                let what = format!("{count} streams of {} chunks would hold too much", bytes(*chunk_bytes));
                Err(Diagnostic::new(what, "use fewer --streams, or a smaller --chunk"))
            }
            None => Ok(fit),
        }
    }
}

impl Args {
    fn measures(&self, part: Suite) -> Result<bool, Diagnostic> {
        let flagged = [self.serialization != Serialization::default(), self.streaming != Streaming::default()];
        let is_flagged = flagged[part as usize];
        match self.part {
            Some(only) if only != part && is_flagged => Err(Diagnostic::new(
                "a flag belongs to the part that is left out",
                "drop the flag, or the word after `bench`; --help lists each part's flags",
            )),
            Some(only) => Ok(only == part),
            None => Ok(is_flagged || flagged == [false; 2]),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let Args { serialization, streaming, repeats, time, output, .. } = args;
    let interrupted = interruption()?;
    let go_on = || !interrupted.load(Ordering::Relaxed);
    let recipes = if args.measures(Suite::Serialization)? { serialization.recipes()? } else { Vec::new() };
    let settings = if args.measures(Suite::Streaming)? { streaming.settings(&go_on)? } else { Vec::new() };
    output.prepare_bench(serialization.file.as_deref())?;
    raise_file_limit();
    let bar = ProgressBar::new((recipes.len() + settings.len()) as u64).with_finish(ProgressFinish::AndClear);

    let (threads, poll_every_ms) = (streaming.threads(), millis(nanos(streaming.poll_every())));
    let mut result = BenchResult { format: FORMAT, repeats: *repeats, threads, poll_every_ms, ..Default::default() };
    if cfg!(debug_assertions) {
        result.notes.push("This is a debug build, whose figures say little of a release's.".to_owned());
    }
    let dialects = or(&serialization.binding, &Dialect::ALL);
    for recipe in recipes.into_iter().take_while(|_| go_on()) {
        let (rows, unfit) = time_codecs(&recipe(), &dialects, *repeats, *time / CODEC_SHARE);
        result.serialization.extend(rows);
        result.notes.extend(unfit.iter().map(|(dialect, fault)| format!("{dialect} can't carry a message: {fault}")));
        bar.inc(1);
    }
    let channels = or(&streaming.channel, Channel::value_variants());
    for streams in &settings {
        let rows = time_channels(streams, &channels, *repeats, *time);
        if !go_on() {
            break;
        }
        result.streaming.extend(rows?);
        bar.inc(1);
    }
    drop(bar);
    result.interrupted = !go_on();
    output.deliver_bench(&result)?;
    Ok(if result.interrupted { Exit::Interrupted } else { Exit::Ran })
}
