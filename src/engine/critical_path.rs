//! Reads finished request trees: what each request was waiting for, and why money went unused.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::trace::{Node, Tree};
use crate::{
    base::{
        random::Key,
        units::{MILLISECOND, Nanos, usd},
    },
    record::{Activity, CriticalPath, Explanation, Outcome, Reason, RequestTrace, Split, Waste},
    scenario::AgentId,
};

const SLOWEST_KEPT: usize = 3;
const SPANS_KEPT: usize = 200;
/// Requests are grouped by latency in steps of this ratio, which bounds the memory.
const BAND: f64 = 1.02;

#[derive(Clone, Copy)]
enum Part {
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
    /// By agent and [`Part`].
    time: BTreeMap<AgentId, [u128; 5]>,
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

    /// Returns, for each node, whether its result reached a completed request.
    pub fn add(&mut self, tree: &Tree, now: Nanos) -> Vec<bool> {
        self.traced += 1;
        let causes = causes(tree);
        tree.nodes
            .iter()
            .zip(&causes)
            .for_each(|(node, cause)| cause.iter().for_each(|&cause| self.waste[cause as usize] += node.spend.picos));
        let used: Vec<_> = causes.iter().map(Option::is_none).collect();
        let (latency, example) =
            (tree.end.saturating_sub(tree.due), || tree.to_trace(&self.names, &used, now, SPANS_KEPT));
        let place = self.slowest.partition_point(|kept| kept.end_ns - kept.due_ns >= latency);
        if place < SLOWEST_KEPT && !matches!(tree.outcome, Outcome::Unfinished | Outcome::Dropped) {
            self.slowest.insert(place, example());
            self.slowest.truncate(SLOWEST_KEPT);
        }
        if tree.outcome == Outcome::Completed {
            let band = self.bands.entry((libm::log(latency as f64 + 1.0) / libm::log(BAND)) as i32);
            let band = band.or_insert_with(|| Band { requests: 0, time: BTreeMap::new(), example: example() });
            band.requests += 1;
            walk(tree, |agent, part, time| band.time.entry(agent).or_default()[part as usize] += u128::from(time));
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
        let mut sums: BTreeMap<AgentId, [f64; 5]> = BTreeMap::new();
        for (band, share) in self.between(from, to) {
            for (agent, parts) in &band.time {
                sums.entry(*agent)
                    .or_default()
                    .iter_mut()
                    .zip(parts)
                    .for_each(|(sum, time)| *sum += *time as f64 * share / requests / MILLISECOND as f64);
            }
        }
        let split = |(agent, [queue_ms, work_ms, network_ms, backoff_ms, answer_ms]): (AgentId, [f64; 5])| {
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

/// Why each node's spending went unused, if it did. The topmost unused result above it decides.
fn causes(tree: &Tree) -> Vec<Option<Cause>> {
    let nodes = &tree.nodes;
    let succeeded = |node: &Node| node.verdict == Some(Outcome::Completed);
    let passed_on: Vec<Key> = nodes.iter().filter(|node| succeeded(node)).filter_map(|node| node.stands_for).collect();
    // By call: where its last try starts, and whether it succeeded.
    let mut calls: FxHashMap<Key, (usize, bool)> = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        let call = calls.entry(node.call).or_default();
        *call = (if node.reason == Reason::Hedge { call.0 } else { index }, call.1 || succeeded(node));
    }
    let mut causes: Vec<Option<Cause>> = Vec::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        let (last_try, call_succeeded) = calls[&node.call];
        let own = match node.parent {
            _ if succeeded(node) || passed_on.contains(&node.key) => None,
            _ if index < last_try => Some(Cause::Retry),
            _ if call_succeeded || node.reason == Reason::Hedge => Some(Cause::Hedge),
            None => Some(Cause::FailedRequest),
            Some(_) => Some(Cause::Orphan),
        };
        causes.push(node.parent.and_then(|parent| causes[parent]).or(own));
    }
    causes
}

/// Walks back from a request's end, always into whatever ended last, and shares out all of its time.
fn walk(tree: &Tree, mut charge: impl FnMut(AgentId, Part, Nanos)) {
    let nodes = &tree.nodes;
    // The load's attempts are last.
    let mut children = vec![Vec::new(); nodes.len() + 1];
    nodes.iter().enumerate().for_each(|(index, node)| children[node.parent.unwrap_or(nodes.len())].push(index));
    // Stretches in which the load, or a task, was waiting for its calls.
    let mut waits = vec![(nodes.len(), tree.due, tree.end)];
    while let Some((caller, from, mut cursor)) = waits.pop() {
        let sent_by = |time: Nanos| children[caller].partition_point(|&child| nodes[child].sent < time);
        let mut later: Option<&Node> = None;
        while cursor > from {
            let heard = |node: &Node| node.heard.unwrap_or(Nanos::MAX).min(cursor);
            // What came before a retry or a hedge is an earlier attempt of the same call.
            let fits = |node: &Node| {
                heard(node) > from && later.is_none_or(|later| later.reason == Reason::First || later.call == node.call)
            };
            let candidates = children[caller][..sent_by(cursor)]
                .iter()
                .map(|&child| (child, &nodes[child]))
                .filter(|(_, node)| fits(node));
            let found =
                candidates.max_by_key(|(_, node)| (heard(node), node.heard <= Some(cursor) && node.verdict.is_some()));
            let gap = cursor - found.map_or(from, |(_, node)| heard(node));
            match (later.filter(|later| later.reason != Reason::First), nodes.get(caller)) {
                (Some(retry), _) => charge(retry.agent, Part::Backoff, gap),
                (None, Some(caller)) => charge(caller.agent, Part::Work, gap),
                // The load sent late.
                (None, None) => nodes.first().iter().for_each(|first| charge(first.agent, Part::Network, gap)),
            }
            let Some((index, node)) = found else { break };
            let (sent, until) = (node.sent.max(from), heard(node));
            let [start, end] = [node.start, node.end].map(|time| time.unwrap_or(Nanos::MAX).clamp(sent, until));
            charge(node.agent, Part::Network, (until - sent) - (end - start));
            let ends = node.activities.iter().skip(1).map(|(since, _)| *since).chain([Nanos::MAX]);
            for (place, (&(since, activity), till)) in node.activities.iter().zip(ends).enumerate() {
                let (since, till) = (if place == 0 { start } else { since.clamp(start, end) }, till.clamp(start, end));
                match activity {
                    Activity::Calls => waits.push((index, since, till)),
                    Activity::Queue => charge(node.agent, Part::Queue, till - since),
                    Activity::Work => charge(node.agent, Part::Work, till - since),
                    Activity::Answer => charge(node.agent, Part::Answer, till - since),
                }
            }
            (cursor, later) = (sent, Some(node));
        }
    }
}
