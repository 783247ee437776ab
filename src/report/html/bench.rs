//! The page of a benchmark.

use maud::html;

use super::page::{self, Width, plot, section, table};
use crate::{
    base::text::{counted, printable},
    report::{
        bench::{self, CODECS, SPREAD, grouped},
        plot::bench::by_size,
    },
    result::{BenchResult, Spread, StreamRow},
};

const WHISKERS: &str = "A bar spans the repeats.";

type Figure = (&'static str, &'static str, &'static str, fn(&StreamRow) -> Spread);

/// Each with its title, its caption and its key.
const OF_STREAMS: [Figure; 3] = [
    ("Events a second", "Higher is better.", "", |row| row.events_per_s),
    ("Median delay", "From a chunk's making to its parsing.", "_ms", |row| row.delay_p50_ms),
    ("Overhead", "Bytes written beyond each byte of payload.", "", |row| row.overhead_per_byte),
];

pub fn bench(result: &BenchResult, title: &str) -> String {
    let (overview, findings) = bench::overview(result);
    let codecs = grouped(&result.serialization, bench::subject).into_iter().map(|(subject, rows)| {
        let points: Vec<_> = rows.iter().map(|row| (row.binding.as_str(), row.size, row.megabytes_per_s)).collect();
        let caption = format!("MB a second, encoded and then decoded. {WHISKERS}");
        plot(&subject, &caption, Width::Half, by_size(&points, "size", ""))
    });
    let by_streams = grouped(&result.streaming, |row| row.streams);
    let streams = OF_STREAMS.into_iter().flat_map(|(title, caption, key, figure)| {
        by_streams.iter().map(move |(streams, rows)| {
            let points: Vec<_> = rows.iter().map(|row| (row.channel.as_str(), row.chunk_bytes, figure(row))).collect();
            let title = format!("{title}, {}", counted(*streams, "stream"));
            plot(&title, &format!("{caption} {WHISKERS}"), Width::Half, by_size(&points, "chunk size", key))
        })
    });
    let tables = [
        table("Serialization", &format!("{CODECS} {SPREAD}"), &bench::codecs(result)),
        table("Streaming", &format!("{} {SPREAD}", bench::streams_caption(result)), &bench::streams(result)),
    ];
    let checks = html! { ul.checks { @for finding in &findings { li { span { (printable(finding)) } } } } };
    let body = html! {
        (section("Serialization", codecs))
        (section("Streaming", streams))
        (section("Figures", tables))
    };
    page::page(title, &overview, &checks, &body)
}
