//! Reads finished request trees: what each request was waiting for, and why money went unused.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Activity, CriticalPath, Explanation, Hop, Outcome, Reason, RequestTrace, Split, Tree, Waste};
use crate::base::{
    random::Key,
    units::{MILLISECOND, Nanos, usd},
};

const SLOWEST_KEPT: usize = 3;
const SPANS_KEPT: usize = 200;
/// Requests are grouped by latency in steps of this ratio, which bounds the memory.
const BAND: f64 = 1.02;

#[derive(Clone, Copy)]
enum Segment {
    Queue,
    Work,
    Network,
    Backoff,
    Answer,
}

#[derive(Clone, Copy)]
enum Cause {
    Retry,
    Hedge,
    Orphan,
    FailedRequest,
}

/// The completed requests of about one latency.
struct Band {
    requests: u64,
    /// By agent and [`Segment`].
    time: BTreeMap<u32, [u128; 5]>,
    example: RequestTrace,
}

pub struct Explainer {
    pub names: Vec<String>,
    traced: u64,
    bands: BTreeMap<i32, Band>,
    /// By [`Cause`].
    waste: [u128; 4],
    slowest: Vec<RequestTrace>,
}

impl Explainer {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, traced: 0, bands: BTreeMap::new(), waste: [0; 4], slowest: Vec::new() }
    }

    /// Returns, for each hop, whether its result reached a completed request.
    pub fn add(&mut self, tree: &Tree) -> Vec<bool> {
        self.traced += 1;
        let causes = causes(tree);
        for (hop, cause) in tree.hops.iter().zip(&causes) {
            if let Some(cause) = *cause {
                self.waste[cause as usize] += hop.spend.picos;
            }
        }
        let used: Vec<_> = causes.iter().map(Option::is_none).collect();
        let (latency, example) = (tree.end.saturating_sub(tree.due), || tree.to_trace(&self.names, &used, SPANS_KEPT));
        let place = self.slowest.partition_point(|kept| kept.end_ns - kept.due_ns >= latency);
        if place < SLOWEST_KEPT && !matches!(tree.outcome, Outcome::Unfinished | Outcome::Dropped) {
            self.slowest.insert(place, example());
            self.slowest.truncate(SLOWEST_KEPT);
        }
        if tree.outcome == Outcome::Completed {
            let band = self.bands.entry((libm::log(latency as f64 + 1.0) / libm::log(BAND)) as i32);
            let band = band.or_insert_with(|| Band { requests: 0, time: BTreeMap::new(), example: example() });
            band.requests += 1;
            walk(tree, |agent, segment, time| {
                band.time.entry(agent).or_default()[segment as usize] += u128::from(time)
            });
        }
        used
    }

    /// The bands that lie between two quantiles, each with the share of it that does.
    fn between(&self, from: f64, to: f64) -> impl Iterator<Item = (&Band, f64)> {
        let total: u64 = self.bands.values().map(|band| band.requests).sum();
        let overlaps = self.bands.values().scan(0.0, move |below: &mut f64, band| {
            let start = std::mem::replace(below, *below + band.requests as f64);
            Some((band, (below.min(to * total as f64) - start.max(from * total as f64)) / band.requests as f64))
        });
        overlaps.filter(|(_, share)| *share > 0.0)
    }

    fn path(&self, from: f64, to: f64) -> CriticalPath {
        let requests: f64 = self.between(from, to).map(|(band, share)| band.requests as f64 * share).sum();
        let mut sums: BTreeMap<u32, [f64; 5]> = BTreeMap::new();
        for (band, share) in self.between(from, to) {
            for (agent, segments) in &band.time {
                for (sum, time) in sums.entry(*agent).or_default().iter_mut().zip(segments) {
                    *sum += *time as f64 * share / requests / MILLISECOND as f64;
                }
            }
        }
        let split = |(agent, [queue_ms, work_ms, network_ms, backoff_ms, answer_ms]): (u32, [f64; 5])| {
            (self.names[agent as usize].clone(), Split { queue_ms, work_ms, network_ms, backoff_ms, answer_ms })
        };
        let mut path = CriticalPath {
            requests: (requests - 1e-6).ceil() as u64,
            mean_ms: 0.0,
            agents: sums.into_iter().map(split).collect(),
        };
        path.agents.sort_by(|_, a, _, b| b.total_ms().total_cmp(&a.total_ms()));
        path.mean_ms = path.agents.values().fold(0.0, |sum, split| sum + split.total_ms());
        path
    }

    pub fn finish(self) -> Explanation {
        let [retries_usd, hedges_usd, orphans_usd, failed_requests_usd] = self.waste.map(usd);
        let typical_request = self.between(0.5, 1.0).next().map(|(band, _)| band.example.clone());
        Explanation {
            traced: self.traced,
            typical: self.path(0.4, 0.6),
            slowest: self.path(0.99, 1.0),
            at_p90: Some(self.path(0.9, 0.91)),
            at_p95: Some(self.path(0.95, 0.96)),
            waste: Waste { retries_usd, hedges_usd, orphans_usd, failed_requests_usd },
            typical_request,
            slowest_requests: self.slowest,
        }
    }
}

/// Why each hop's spending went unused, if it did. The topmost unused result above it decides.
fn causes(tree: &Tree) -> Vec<Option<Cause>> {
    let hops = &tree.hops;
    let succeeded = |hop: &Hop| hop.verdict == Some(Outcome::Completed);
    let passed_on: Vec<Key> = hops.iter().filter(|hop| succeeded(hop)).filter_map(|hop| hop.duplicate_of).collect();
    // By call: where its last try starts, and whether it succeeded.
    let mut calls: FxHashMap<Key, (usize, bool)> = FxHashMap::default();
    for (index, hop) in hops.iter().enumerate() {
        let call = calls.entry(hop.call).or_default();
        *call = (if hop.reason == Reason::Hedge { call.0 } else { index }, call.1 || succeeded(hop));
    }
    let mut causes: Vec<Option<Cause>> = Vec::with_capacity(hops.len());
    for (index, hop) in hops.iter().enumerate() {
        let (last_try, call_succeeded) = calls[&hop.call];
        let own = match hop.parent {
            _ if succeeded(hop) || passed_on.contains(&hop.key) => None,
            _ if index < last_try => Some(Cause::Retry),
            _ if call_succeeded || hop.reason == Reason::Hedge => Some(Cause::Hedge),
            None => Some(Cause::FailedRequest),
            Some(_) => Some(Cause::Orphan),
        };
        causes.push(hop.parent.and_then(|parent| causes[parent]).or(own));
    }
    causes
}

/// Walks back from a request's end, always into whatever ended last, and shares out all of its time.
fn walk(tree: &Tree, mut charge: impl FnMut(u32, Segment, Nanos)) {
    let hops = &tree.hops;
    // The load's attempts are last.
    let mut children = vec![Vec::new(); hops.len() + 1];
    for (index, hop) in hops.iter().enumerate() {
        children[hop.parent.unwrap_or(hops.len())].push(index);
    }
    // Stretches in which the load, or a task, was waiting for its calls.
    let mut segments = vec![(hops.len(), tree.due, tree.end)];
    while let Some((caller, from, mut cursor)) = segments.pop() {
        let sent_by = |time: Nanos| children[caller].partition_point(|&child| hops[child].sent < time);
        let mut later: Option<&Hop> = None;
        while cursor > from {
            let heard = |hop: &Hop| hop.heard.unwrap_or(Nanos::MAX).min(cursor);
            // What came before a retry or a hedge is an earlier attempt of the same call.
            let fits = |hop: &Hop| {
                heard(hop) > from && later.is_none_or(|later| later.reason == Reason::First || later.call == hop.call)
            };
            let candidates = children[caller][..sent_by(cursor)]
                .iter()
                .map(|&child| (child, &hops[child]))
                .filter(|(_, hop)| fits(hop));
            let found =
                candidates.max_by_key(|(_, hop)| (heard(hop), hop.heard <= Some(cursor) && hop.verdict.is_some()));
            let gap = cursor - found.map_or(from, |(_, hop)| heard(hop));
            match (later.filter(|later| later.reason != Reason::First), hops.get(caller)) {
                (Some(retry), _) => charge(retry.agent, Segment::Backoff, gap),
                (None, Some(caller)) => charge(caller.agent, Segment::Work, gap),
                // The load sent late.
                (None, None) => {
                    if let Some(first) = hops.first() {
                        charge(first.agent, Segment::Network, gap);
                    }
                }
            }
            let Some((index, hop)) = found else { break };
            let (sent, until) = (hop.sent.max(from), heard(hop));
            let [start, end] = [hop.start, hop.end].map(|time| time.unwrap_or(Nanos::MAX).clamp(sent, until));
            charge(hop.agent, Segment::Network, (until - sent) - (end - start));
            let ends = hop.activities.iter().skip(1).map(|(since, _)| *since).chain([Nanos::MAX]);
            for (place, (&(since, activity), till)) in hop.activities.iter().zip(ends).enumerate() {
                let (since, till) = (if place == 0 { start } else { since.clamp(start, end) }, till.clamp(start, end));
                match activity {
                    Activity::Calls => segments.push((index, since, till)),
                    Activity::Queue => charge(hop.agent, Segment::Queue, till - since),
                    Activity::Work => charge(hop.agent, Segment::Work, till - since),
                    Activity::Answer => charge(hop.agent, Segment::Answer, till - since),
                }
            }
            (cursor, later) = (sent, Some(hop));
        }
    }
}
