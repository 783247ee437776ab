//! Who is called, when, and for how long.

use regex::Regex;

use super::{AgentId, CallId, Dist, Turns, Weighted};
use crate::{
    base::units::{Nanos, Picos, SECOND},
    import::TraceRow,
};

#[derive(Debug)]
pub struct Load {
    pub targets: Weighted<AgentId>,
    pub call: CallId,
    pub shape: Shape,
    /// The requests of one conversation share a context, and follow each other.
    pub turns: Turns,
    /// Between a reply and the same user's or conversation's next request.
    pub think: Dist,
    /// When arrivals end, which stages imply.
    pub duration: Option<Nanos>,
    pub requests: Option<u64>,
    pub warmup: Nanos,
    pub drain: Option<Nanos>,
    /// The latency within which a request counts as goodput.
    pub slo: Option<Nanos>,
    /// Arrivals beyond this many open requests are dropped.
    pub max_in_flight: Option<u64>,
    pub budget: Budget,
    pub expect: Vec<Expectation>,
}

#[derive(Debug)]
pub enum Shape {
    /// Open loop. A steady rate is one stage with no end.
    Rate { stages: Vec<Stage>, poisson: bool, burst: u64 },
    /// Open loop, replayed.
    Trace(Vec<TraceRow>),
    /// Closed loop.
    Users(u64),
}

/// A stretch over which the rate, in requests a second, moves in a straight line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    pub from: f64,
    pub to: f64,
    pub duration: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub picos: Option<Picos>,
    pub tokens: Option<u64>,
}

/// A check on the text of a completed reply.
#[derive(Debug)]
pub struct Expectation {
    /// As it is shown in the result.
    pub label: String,
    pub pattern: Regex,
    pub wanted: bool,
}

impl Load {
    /// Empty unless it replays one.
    pub fn trace(&self) -> &[TraceRow] {
        if let Shape::Trace(rows) = &self.shape { rows } else { &[] }
    }

    /// A request's row of the trace; zeros if there is none.
    pub fn trace_row(&self, request: u64) -> TraceRow {
        match &self.shape {
            Shape::Trace(rows) => rows[(self.turns.conversation(request) % rows.len() as u64) as usize],
            _ => TraceRow::default(),
        }
    }

    /// The time between two bursts, if it is always the same.
    pub fn burst_gap(&self) -> Option<Nanos> {
        let Shape::Rate { stages, poisson: false, burst: burst @ 2.. } = &self.shape else { return None };
        let [Stage { from, to, .. }] = stages[..] else { return None };
        (from == to && self.turns.is_single()).then(|| (*burst as f64 / to * SECOND as f64) as Nanos)
    }

    /// The highest rate that an open loop asks for, in requests a second; for a trace, its mean.
    pub fn peak_rate(&self) -> Option<f64> {
        match &self.shape {
            Shape::Rate { stages, .. } => stages.iter().map(|stage| stage.from.max(stage.to)).reduce(f64::max),
            Shape::Trace(rows) => {
                let span = rows.last().map(|row| row.at).filter(|&span| span > 0)?;
                Some(self.turns.first(rows.len() as u64) as f64 / crate::base::units::seconds(span))
            }
            Shape::Users(_) => None,
        }
    }
}
