//! A benchmark's findings and tables, which every format shows.

use console::style;
use indexmap::IndexMap;

use super::{
    csv,
    grid::{Cell, Grid},
    overview::{Overview, Tone},
};
use crate::{
    base::text::{bytes, count, counted, duration_ms, number, printable},
    result::{BenchResult, CodecRow, Spread, StreamRow},
};

pub const SPREAD: &str = "Each figure is a median, ± how far its farthest repeat lay from it.";
pub const CODECS: &str = "Wire is the HTTP body. Throughput is of the payload, encoded and then decoded.";

/// A few repeats can miss each other by chance, so a lead must also be this large.
const MARGIN: f64 = 1.1;

pub fn streams_caption(result: &BenchResult) -> String {
    format!(
        "Events are chunks, sent as fast as they are taken, with both ends on {}. Delay and overhead are at the pace \
         shown. Overhead is bytes written beyond each byte of payload. Polls are {} apart. One fetches a whole task, \
         so polling is not ranked.",
        counted(result.threads as u64, "thread"),
        duration_ms(result.poll_every_ms)
    )
}

pub fn grouped<'a, T, K: std::hash::Hash + Eq>(
    rows: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> IndexMap<K, Vec<&'a T>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for row in rows {
        groups.entry(key(row)).or_default().push(row);
    }
    groups
}

/// Such as `task, text`.
pub fn subject(row: &CodecRow) -> String {
    row.payload.as_ref().map_or_else(|| row.message.clone(), |payload| format!("{}, {payload}", row.message))
}

fn spread(spread: Spread, show: impl Fn(f64) -> String) -> Cell {
    let reach = (spread.high - spread.median).max(spread.median - spread.low) / spread.median;
    Cell::figure(format!("{} ±{:>3.0}%", show(spread.median), (reach * 100.0).ceil()), Some(spread.median))
}

fn size(size: u64) -> Cell {
    Cell::figure(bytes(size), Some(size as f64))
}

fn nanoseconds(ns: f64) -> String {
    if ns < 999.5 { format!("{} ns", number(ns)) } else { duration_ms(ns / 1e6) }
}

pub fn codecs(result: &BenchResult) -> Grid {
    let rows = result.serialization.iter().map(|row| {
        let mut cells = vec![subject(row).into(), size(row.size), row.binding.as_str().into(), size(row.wire_bytes)];
        cells.extend([row.encode_ns, row.decode_ns].map(|time| spread(time, nanoseconds)));
        cells.push(spread(row.megabytes_per_s, |rate| format!("{} MB/s", number(rate))));
        cells
    });
    Grid::new(&["Message", "Size", "Binding", "Wire", "Encode", "Decode", "Throughput"], 3, rows)
}

pub fn streams(result: &BenchResult) -> Grid {
    let rows = result.streaming.iter().map(|row| {
        vec![
            size(row.chunk_bytes),
            Cell::count(row.streams),
            row.channel.as_str().into(),
            spread(row.events_per_s, number),
            Cell::figure(format!("{}/s", number(row.paced_per_s)), Some(row.paced_per_s)),
            spread(row.delay_p50_ms, duration_ms),
            spread(row.delay_p90_ms, duration_ms),
            spread(row.overhead_per_byte, number),
        ]
    });
    Grid::new(&["Chunk", "Streams", "Channel", "Events/s", "Pace", "Delay p50", "Delay p90", "Overhead"], 3, rows)
}

/// Names the fastest, with any whose repeats overlap its own, and says how far the slowest is behind.
fn ranking<'a>(rates: impl IntoIterator<Item = (&'a str, Spread)>) -> Option<String> {
    let mut rates: Vec<_> = rates.into_iter().collect();
    rates.sort_by(|a, b| b.1.median.total_cmp(&a.1.median));
    let [(_, best), .., (last, worst)] = rates[..] else { return None };
    let leaders: Vec<_> =
        rates.iter().filter(|(_, rate)| rate.high * MARGIN >= best.low).map(|(name, _)| *name).collect();
    let lead = format!("{}× as fast as {last}", number(best.median / worst.median));
    Some(match leaders[..] {
        _ if leaders.contains(&last) => "no clear difference".to_owned(),
        [only] => format!("{only} leads: {lead}"),
        _ => {
            let (final_one, others) = leaders.split_last()?;
            format!("{} and {final_one} share the lead: up to {lead}", others.join(", "))
        }
    })
}

/// For each payload at its largest size in its last message, and for each chunk size at its most streams.
fn findings(result: &BenchResult) -> Vec<String> {
    let of_codecs = |rows: Vec<&CodecRow>| {
        let largest = rows.iter().max_by_key(|row| (row.size, row.message == "task"))?;
        let rivals = rows.iter().filter(|row| (row.size, &row.message) == (largest.size, &largest.message));
        let ranking = ranking(rivals.map(|row| (row.binding.as_str(), row.megabytes_per_s)))?;
        Some(format!("For {} ({}), {ranking}.", bytes(largest.size), subject(largest)))
    };
    let of_channels = |rows: Vec<&StreamRow>| {
        let most = rows.iter().max_by_key(|row| row.streams)?;
        let rivals = rows.iter().filter(|row| row.streams == most.streams && row.channel != "poll");
        let ranking = ranking(rivals.map(|row| (row.channel.as_str(), row.events_per_s)))?;
        Some(format!("For {} of {} chunks, {ranking}.", counted(most.streams, "stream"), bytes(most.chunk_bytes)))
    };
    let payloads = grouped(&result.serialization, |row| &row.payload).into_values().filter_map(of_codecs);
    payloads.chain(grouped(&result.streaming, |row| row.chunk_bytes).into_values().filter_map(of_channels)).collect()
}

pub fn overview(result: &BenchResult) -> (Overview, Vec<String>) {
    let cases = (result.serialization.len() + result.streaming.len()) as u64;
    let (tone, verdict) = if result.interrupted { (Tone::Bad, "Stopped early") } else { (Tone::Plain, "Benchmark") };
    let mut findings = findings(result).into_iter();
    let mut notes = result.notes.clone();
    let rates = result.serialization.iter().map(|row| row.megabytes_per_s);
    let unsteady =
        rates.chain(result.streaming.iter().map(|row| row.events_per_s)).filter(|rate| rate.high > 1.5 * rate.low);
    let unsteady = unsteady.count() as u64;
    notes.extend((unsteady * 10 > cases).then(|| {
        format!("Unsteady: in {unsteady} of {cases} cases, repeats differ by over half. Use an idle machine, or a longer --time.")
    }));
    notes.extend(result.interrupted.then(|| "Interrupted. The result is partial.".to_owned()));
    let overview = Overview {
        facts: vec![counted(cases, "case"), format!("{} repeats of each", count(result.repeats.into()))],
        tone,
        verdict: verdict.to_owned(),
        finding: findings.next().unwrap_or_else(|| "There was nothing to compare.".to_owned()),
        headlines: Vec::new(),
        notes,
    };
    (overview, findings.collect())
}

/// For a terminal. The findings come last, where a long table leaves the reader.
pub fn summary(result: &BenchResult) -> String {
    let (overview, more) = overview(result);
    let tables = [(codecs(result), CODECS.to_owned()), (streams(result), streams_caption(result))];
    let tables = tables.iter().filter(|(grid, _)| !grid.rows.is_empty());
    let mut blocks: Vec<_> =
        tables.map(|(grid, caption)| format!("{}{}\n", grid.text(), style(caption).dim())).collect();
    let lines = [SPREAD.to_owned(), overview.finding].into_iter().chain(more).chain(overview.notes);
    blocks.push(lines.map(|line| printable(&line) + "\n").collect());
    blocks.join("\n")
}

/// A row for each figure.
pub fn csv(result: &BenchResult) -> String {
    let line = |case: [String; 5], (figure, Spread { median, low, high }): (&str, Spread)| {
        let case = case.into_iter().map(|cell| csv::text(&cell));
        case.chain([figure.to_owned()]).chain([median, low, high].map(|value| value.to_string())).collect()
    };
    let exact = |value: f64| Spread { median: value, low: value, high: value };
    let codecs = result.serialization.iter().flat_map(|row| {
        let payload = csv::known(row.payload.as_ref());
        let case = [row.message.clone(), payload, row.size.to_string(), String::new(), row.binding.clone()];
        let figures = [
            ("wire_bytes", exact(row.wire_bytes as f64)),
            ("encode_ns", row.encode_ns),
            ("decode_ns", row.decode_ns),
            ("megabytes_per_s", row.megabytes_per_s),
        ];
        figures.map(|figure| line(case.clone(), figure))
    });
    let streams = result.streaming.iter().flat_map(|row| {
        let case = ["stream", "text", &row.chunk_bytes.to_string(), &row.streams.to_string(), &row.channel];
        let figures = [
            ("events_per_s", row.events_per_s),
            ("paced_per_s", exact(row.paced_per_s)),
            ("delay_p50_ms", row.delay_p50_ms),
            ("delay_p90_ms", row.delay_p90_ms),
            ("overhead_per_byte", row.overhead_per_byte),
        ];
        figures.map(|figure| line(case.map(str::to_owned), figure))
    });
    let header = ["message", "payload", "size", "streams", "carrier", "figure", "median", "low", "high"];
    csv::document(header.map(str::to_owned).into(), codecs.chain(streams), result.interrupted)
}
