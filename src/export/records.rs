//! A CSV row for each request. None holds anybody's text.

use anyhow::Context;

use super::{Draft, Origin};
use crate::{
    base::units::{millis, picos, usd},
    record::{Outcome, Reason, RequestTrace, Span},
};

const HEADER: [&str; 15] = [
    "request",
    "trace_id",
    "due_ms",
    "latency_ms",
    "outcome",
    "tasks",
    "depth",
    "retries",
    "hedges",
    "usd",
    "wasted_usd",
    "usd_partial",
    "tokens_in",
    "tokens_out",
    "tokens_partial",
];

/// A row takes a few hundred bytes at most, so this many never fill the buffer, and none is written in two parts.
const ROWS_A_WRITE: u64 = 256;
const BUFFER_BYTES: usize = 1 << 18;

pub struct Records {
    writer: csv::Writer<Draft>,
    rows: u64,
}

impl Records {
    pub fn new(file: Draft) -> anyhow::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(BUFFER_BYTES).from_writer(file);
        writer.write_record(HEADER)?;
        Ok(Self { writer, rows: 0 })
    }

    pub fn add(&mut self, trace: &RequestTrace, origin: &Origin) -> anyhow::Result<()> {
        let spans = || trace.spans.iter();
        let sum = |part: fn(&Span) -> u64| spans().map(|span| u128::from(part(span))).sum::<u128>();
        let (spent, tokens_in, tokens_out) =
            (sum(|span| picos(span.usd)), sum(|span| span.tokens_in), sum(|span| span.tokens_out));
        let usd_partial = spans().any(|span| span.usd_partial);
        let tokens_partial = spans().any(|span| span.tokens_partial);
        let dollars = |amount| (spent > 0 || !usd_partial).then(|| usd(amount));
        let tokens = |amount| (tokens_in + tokens_out > 0 || !tokens_partial).then_some(amount);
        let has_latency = !matches!(trace.outcome, Outcome::Dropped | Outcome::Unfinished);
        let row = (
            trace.request,
            format!("{:032x}", origin.trace_id(trace.request)),
            millis(trace.due_ns),
            has_latency.then(|| millis(trace.end_ns.saturating_sub(trace.due_ns))),
            trace.outcome,
            // An attempt that never arrived did nothing, and is no task.
            spans().filter(|span| !span.activities.is_empty()).count(),
            spans().map(|span| span.depth).max().unwrap_or(0),
            sum(|span| (span.reason == Reason::Retry).into()),
            sum(|span| (span.reason == Reason::Hedge).into()),
            dollars(spent),
            dollars(sum(|span| if span.used { 0 } else { picos(span.usd) })),
            usd_partial,
            tokens(tokens_in),
            tokens(tokens_out),
            tokens_partial,
        );
        self.rows += 1;
        self.writer.serialize(row).with_context(|| self.writer.get_ref().failure())?;
        if self.rows.is_multiple_of(ROWS_A_WRITE) { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.writer.flush().with_context(|| self.writer.get_ref().failure())
    }

    /// Puts the file in place, and returns how many rows it has.
    pub fn finish(self) -> anyhow::Result<u64> {
        let failure = self.writer.get_ref().failure();
        self.writer.into_inner().map_err(csv::IntoInnerError::into_error).context(failure)?.finish().map(|()| self.rows)
    }
}
