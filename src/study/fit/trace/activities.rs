//! Finds each task's model calls and tools, and counts every token and moment once.

use rustc_hash::FxHashMap;

use super::forest::Forest;
use crate::{
    base::{units::Nanos, usage::Usage},
    import::spans::span::{Name, Role, Span},
};

/// A model call or the use of a tool.
pub struct Activity {
    /// The model's or the tool's.
    pub name: Name,
    /// `None` for a tool.
    pub usage: Option<Usage>,
    pub start: Nanos,
    /// Its share of the task's time.
    pub time: Nanos,
}

/// What the spans of one task show.
#[derive(Default)]
pub struct Found {
    /// Places of spans, each with whether it lies within another activity.
    spans: Vec<(usize, bool)>,
    /// Usage on spans that are no model calls, which may be the task's own or the sum of its callees'.
    pub claimed: Option<(Usage, Name)>,
    /// Usage that the task's model calls add up to, as the agent's span gives it.
    pub total: Option<Usage>,
    /// Model calls that succeeded and reported nothing.
    pub unreported: u64,
}

/// What is below a span within its task.
#[derive(Clone, Copy, Default)]
struct Inside {
    usage: bool,
    /// ADK keeps a model's span open while tools run, and what those spend is not that call's.
    usage_outside_tools: bool,
    model: bool,
    task: bool,
    usage_of_tasks: bool,
    /// Of the model calls that count, outside tools: their sum, and one's model.
    calls: (Usage, Name),
}

/// By the place of each task's span. `owners` gives the task's span above each span.
pub fn find(forest: &mut Forest, owners: &[Option<usize>]) -> FxHashMap<usize, Found> {
    let holders = forest.inherit(|_, parent, above| match forest.spans[parent].role {
        Role::Model | Role::Tool => Some(parent),
        Role::Agent => None,
        _ => above,
    });
    for index in forest.downwards() {
        if let Some(outer) = holders[index] {
            share_details(&mut forest.spans, outer, index);
        }
    }
    let mut found: FxHashMap<usize, Found> = FxHashMap::default();
    let mut inside = vec![Inside::default(); forest.spans.len()];
    for index in forest.downwards().rev() {
        let (span, below) = (&forest.spans[index], inside[index]);
        let is_task = span.role == Role::Agent;
        let Some(owner) = is_task.then_some(index).or(owners[index]) else { continue };
        let holder = holders[index].filter(|_| !is_task).map(|holder| &forest.spans[holder]);
        // Each layer of tracing repeats a call's usage, and agents sum theirs, so only the innermost counts.
        let is_repeat = match span.role {
            Role::Model => below.usage_outside_tools && !holds_another_call(forest, span, below.calls),
            _ => below.usage,
        };
        let is_innermost_call = span.role == Role::Model && !below.model && !below.usage;
        let is_unreported = is_innermost_call && !span.failed && holder.is_none_or(|holder| holder.usage.is_none());
        // A workflow or a tool spends nothing itself, so what it gives is its agents' usage.
        let is_sum = matches!(span.role, Role::Workflow | Role::Tool) && below.usage_of_tasks;
        let usage = span.usage.as_deref().filter(|_| !is_sum);
        match usage {
            Some(&usage) if is_repeat && span.role != Role::Model => {
                found.entry(owner).or_default().total = Some(usage)
            }
            Some(_) if is_repeat => {}
            Some(_) if span.role == Role::Model => {
                found.entry(owner).or_default().spans.push((index, holder.is_some()))
            }
            Some(&usage) => {
                let claimed = found.entry(owner).or_default().claimed.get_or_insert_default();
                *claimed = (claimed.0 + usage, claimed.1.or(span.model));
            }
            None if is_unreported => found.entry(owner).or_default().unreported += 1,
            None => {}
        }
        // A tool that calls an agent is that hop, and an MCP call has a span in each layer and at each end.
        let is_inner_view = holder.is_some_and(|outer| {
            outer.role == Role::Tool && (span.kind != outer.kind || forest.names.related(outer.name, span.name))
        });
        if span.role == Role::Tool && !below.task && !is_inner_view {
            found.entry(owner).or_default().spans.push((index, holder.is_some()));
        }
        if let Some(parent) = forest.parent(index) {
            let sum = &mut inside[parent];
            sum.task |= is_task || below.task;
            sum.usage_of_tasks |= below.usage_of_tasks || is_task && (usage.is_some() || below.usage);
            if !is_task {
                sum.usage |= usage.is_some() || below.usage;
                sum.usage_outside_tools |= span.role != Role::Tool && (usage.is_some() || below.usage_outside_tools);
                if span.role != Role::Tool {
                    let own =
                        usage.filter(|_| span.role == Role::Model && !is_repeat).map(|usage| (*usage, span.model));
                    for (usage, model) in own.into_iter().chain([below.calls]) {
                        sum.calls = (sum.calls.0 + usage, sum.calls.1.or(model));
                    }
                }
                sum.model |= span.role == Role::Model || below.model;
            }
        }
    }
    found
}

/// A guardrail's call runs within the call that it guards, and has another model and other counts.
fn holds_another_call(forest: &Forest, span: &Span, (inner, model): (Usage, Name)) -> bool {
    let has_other_counts = |usage: &Usage| usage.output != inner.output && usage.input != inner.input;
    !forest.names.same_model(span.model, model) && span.usage.as_deref().is_some_and(has_other_counts)
}

/// Of two layers' spans for one model call, either may be the one that knows the model or the cached tokens.
fn share_details(spans: &mut [Span], outer: usize, inner: usize) {
    if spans[outer].role != Role::Model || spans[inner].role != Role::Model {
        return;
    }
    spans[inner].model = spans[inner].model.or(spans[outer].model);
    if let Some((&known, usage)) = spans[outer].usage.clone().as_deref().zip(spans[inner].usage.as_deref_mut())
        && (known.output == usage.output && known.uncached() == usage.input || known.input == usage.input)
    {
        *usage = usage.max(known);
    }
}

impl Found {
    /// In order of their start. `calls` are when the task's callees ran.
    pub fn activities(&mut self, forest: &Forest, task: &Span, calls: &[(Nanos, Nanos)]) -> Vec<Activity> {
        self.spans.sort_by_key(|&(index, _)| (forest.spans[index].start, !forest.spans[index].end, index));
        self.drop_twins(forest);
        let stretches = self.spans.iter().map(|&(index, is_nested)| {
            let span = &forest.spans[index];
            (span.start, span.end, if is_nested { 1 } else { 2 })
        });
        let all: Vec<_> = stretches.chain(calls.iter().map(|&(start, end)| (start, end, 0))).collect();
        let activity = |(&(index, _), time): (&(usize, bool), Nanos)| {
            let span = &forest.spans[index];
            let usage = span.usage.as_deref().copied().filter(|_| span.role == Role::Model);
            Activity { name: if usage.is_some() { span.model } else { span.name }, usage, start: span.start, time }
        };
        let mut activities: Vec<_> = self.spans.iter().zip(shares(&all, task)).map(activity).collect();

        let spent = spent(&activities);
        self.claimed = self.claimed.filter(|(claimed, _)| !claimed.has_counts_of(&spent));
        // Some frameworks count cached tokens only in the agent's total.
        if let Some(total) = self.total.filter(|total| total.has_counts_of(&spent) && spent.cached == 0) {
            let mut left = total.cached;
            for usage in activities.iter_mut().rev().filter_map(|activity| activity.usage.as_mut()) {
                usage.cached = left.min(usage.input);
                left -= usage.cached;
            }
        }
        activities
    }

    /// Two tracers that don't share a context put their spans for one call side by side.
    fn drop_twins(&mut self, forest: &Forest) {
        const LOOKED_BACK: usize = 32;
        let mut kept: Vec<((usize, bool), bool)> = Vec::new();
        for &(index, is_nested) in &self.spans {
            let span = &forest.spans[index];
            let is_twin = |other: &Span| {
                let is_same_call = match other.usage.as_deref().zip(span.usage.as_deref()) {
                    Some((a, b)) => a.has_counts_of(b) && forest.names.same_model(other.model, span.model),
                    None => other.name == span.name,
                };
                let has_other_source = (other.label, other.service) != (span.label, span.service);
                other.role == span.role
                    && is_same_call
                    && has_other_source
                    && other.end >= span.start.midpoint(span.end)
            };
            let mut recent = kept.iter_mut().rev().take(LOOKED_BACK);
            match recent.find(|((other, _), has_twin)| !*has_twin && is_twin(&forest.spans[*other])) {
                Some((first, has_twin)) => {
                    let cached = |span: &Span| span.usage.as_ref().map_or(0, |usage| usage.cached);
                    if cached(span) > cached(&forest.spans[first.0]) {
                        first.0 = index;
                    }
                    *has_twin = true;
                }
                None => kept.push(((index, is_nested), false)),
            }
        }
        self.spans = kept.into_iter().map(|(span, _)| span).collect();
    }
}

pub fn spent(activities: &[Activity]) -> Usage {
    activities.iter().filter_map(|activity| activity.usage).fold(Usage::default(), |sum, usage| sum + usage)
}

/// Steps run in turn, so each moment of a task is split evenly among the stretches of the lowest rank that cover it.
/// Each stretch is a start, an end and a rank of at most 2.
pub fn shares(stretches: &[(Nanos, Nanos, usize)], task: &Span) -> Vec<Nanos> {
    let edges = stretches.iter().enumerate().flat_map(|(place, &(start, end, _))| {
        [(start, false), (end, true)].map(|(time, is_end)| (time.clamp(task.start, task.end), is_end, place))
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort_unstable();
    // By rank: how many are running, and what one that had run all along would have got.
    let (mut running, mut earned) = ([0_u64; 3], [0; 3]);
    let (mut shares, mut before) = (vec![0; stretches.len()], task.start);
    for (time, is_end, place) in edges {
        if let Some(rank) = running.iter().position(|&count| count > 0) {
            earned[rank] += (time - before) / running[rank];
        }
        before = time;
        let rank = stretches[place].2;
        shares[place] = earned[rank] - shares[place];
        running[rank] = if is_end { running[rank] - 1 } else { running[rank] + 1 };
    }
    shares
}
