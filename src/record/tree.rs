//! The hops of one traced request, as the engine saw them.

use super::{Activity, Outcome, Reason, RequestTrace, Span, Spend};
use crate::base::{
    random::Key,
    units::{Nanos, usd},
};

pub struct Tree {
    pub request: u64,
    pub due: Nanos,
    pub end: Nanos,
    /// When its tracing ended. What wasn't over then is cut off there.
    pub closed: Nanos,
    pub outcome: Outcome,
    /// Each comes after its parent.
    pub hops: Vec<Hop>,
}

/// One attempt, and the task that it started.
pub struct Hop {
    pub key: Key,
    /// `None` for an attempt of the load.
    pub parent: Option<usize>,
    pub agent: u32,
    pub depth: u16,
    /// The same for all attempts of one call.
    pub call: Key,
    pub reason: Reason,
    /// When the attempt began and ended.
    pub sent: Nanos,
    pub heard: Option<Nanos>,
    /// What its caller made of it; `None` if it was merely no longer needed.
    pub verdict: Option<Outcome>,
    /// When the task began and ended, and how.
    pub start: Option<Nanos>,
    pub end: Option<Nanos>,
    pub outcome: Outcome,
    pub spend: Spend,
    pub tokens_cached: u64,
    /// Each with when it began.
    pub activities: Vec<(Nanos, Activity)>,
    /// The task whose result it passed on.
    pub duplicate_of: Option<Key>,
    /// A real agent made the call, so the task's end stands for the attempt's.
    pub is_external: bool,
}

impl Hop {
    /// The first attempt of a call, just sent.
    pub fn new(key: Key, parent: Option<usize>, agent: u32, depth: u16, sent: Nanos) -> Self {
        Self {
            key,
            parent,
            agent,
            depth,
            call: key,
            reason: Reason::First,
            sent,
            heard: None,
            verdict: None,
            start: None,
            end: None,
            outcome: Outcome::Unfinished,
            spend: Spend::default(),
            tokens_cached: 0,
            activities: Vec::new(),
            duplicate_of: None,
            is_external: false,
        }
    }
}

impl Tree {
    /// With at most `most` spans.
    pub fn to_trace(&self, names: &[String], used: &[bool], most: usize) -> RequestTrace {
        let span = |(hop, &used): (&Hop, &bool)| {
            let (heard_ns, start_ns) = (hop.heard.unwrap_or(self.closed).max(hop.sent), hop.start.unwrap_or(hop.sent));
            Span {
                id: hop.key.0,
                parent: hop.parent,
                agent: names[hop.agent as usize].clone(),
                depth: hop.depth,
                reason: hop.reason,
                sent_ns: hop.sent,
                heard_ns,
                start_ns,
                end_ns: hop.end.unwrap_or(if hop.start.is_some() { self.closed } else { heard_ns }).max(start_ns),
                outcome: if hop.start.is_some() { hop.outcome } else { hop.verdict.unwrap_or(Outcome::Unfinished) },
                used,
                usd: usd(hop.spend.picos),
                tokens_in: hop.spend.tokens_in,
                tokens_out: hop.spend.tokens_out,
                tokens_cached: hop.tokens_cached,
                usd_partial: hop.spend.unpriced > 0,
                tokens_partial: hop.spend.uncounted > 0,
                activities: hop.activities.clone(),
            }
        };
        let spans = self.hops.iter().zip(used).take(most).map(span).collect();
        RequestTrace {
            request: self.request,
            due_ns: self.due,
            end_ns: self.end.max(self.due),
            outcome: self.outcome,
            spans,
        }
    }
}
