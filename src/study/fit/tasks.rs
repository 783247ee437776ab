//! Groups spans into the tasks of agents, and counts each token once.

use rustc_hash::{FxHashMap, FxHashSet};

use super::spans::{Role, Span};
use crate::text::{counted, shorten};

pub struct Task {
    pub agent: String,
    pub start: u64,
    pub end: u64,
    pub failed: bool,
    pub tokens: (u64, u64),
    /// Each with its name, start and end.
    pub tools: Vec<(String, u64, u64)>,
    pub is_root: bool,
    /// In order of their start.
    pub calls: Vec<usize>,
}

/// A name that a scenario can hold.
fn agent_name(name: &str) -> String {
    match shorten(name.trim(), 45).replace(['.', '/'], "-").as_str() {
        name @ ("" | "next") => format!("agent-{name}"),
        name => name.to_owned(),
    }
}

pub fn from_spans(mut spans: Vec<Span>, gaps: &mut Vec<String>) -> Vec<Task> {
    // Longer first among equals, so that whatever encloses a span comes before it.
    spans.sort_by(|a, b| (&a.trace, a.start, b.end, &a.id).cmp(&(&b.trace, b.start, a.end, &b.id)));
    spans.dedup_by(|a, b| a.trace == b.trace && a.id == b.id && !a.id.is_empty());
    let (mut tasks, mut by_service, mut guessed) = (Vec::new(), 0, 0);
    for trace in spans.chunk_by(|a, b| a.trace == b.trace) {
        let has_agents = trace.iter().any(|span| matches!(span.role, Role::Agent(_)));
        // Our own trace of a request that reached no agent.
        if !has_agents && trace.iter().all(|span| span.service == "hopmeter") {
            continue;
        }
        by_service += u64::from(!has_agents);
        guessed += read_trace(trace, has_agents, &mut tasks);
    }
    if by_service > 0 {
        gaps.push(format!(
            "No span names an agent in {}, so each service is taken for one.",
            counted(by_service, "trace")
        ));
    }
    if guessed > 0 {
        gaps.push(format!(
            "The parent of {} is missing, so its caller was taken to be the task that was running then.",
            counted(guessed, "task")
        ));
    }
    tasks
}

/// Returns how many tasks had to be placed by their time.
fn read_trace(spans: &[Span], has_agents: bool, tasks: &mut Vec<Task>) -> u64 {
    let places: FxHashMap<&str, usize> =
        spans.iter().enumerate().map(|(index, span)| (span.id.as_str(), index)).collect();
    let parent =
        |index: usize| places.get(spans[index].parent.as_str()).copied().filter(|_| !spans[index].parent.is_empty());
    // Bounded, since a damaged file can hold a cycle.
    let above = |index: usize| std::iter::successors(parent(index), |&index| parent(index)).take(1000);
    let starts_task = |index: usize| match &spans[index].role {
        // A client's span and the server's may both name the agent.
        role @ Role::Agent(_) => parent(index)
            .is_none_or(|parent| spans[parent].role != *role || spans[parent].service == spans[index].service),
        _ => !has_agents && parent(index).is_none_or(|parent| spans[parent].service != spans[index].service),
    };
    let mut task_of = FxHashMap::default();
    let first = tasks.len();
    for (index, span) in spans.iter().enumerate().filter(|(index, _)| starts_task(*index)) {
        let agent = agent_name(if let Role::Agent(name) = &span.role { name } else { &span.service });
        task_of.insert(index, tasks.len());
        tasks.push(Task {
            agent,
            start: span.start,
            end: span.end,
            failed: span.failed,
            tokens: (0, 0),
            tools: Vec::new(),
            is_root: true,
            calls: Vec::new(),
        });
    }
    let owner = |index: usize| above(index).find_map(|index| task_of.get(&index).copied());
    let is_cut_off = |index: usize| !spans[above(index).last().unwrap_or(index)].parent.is_empty();
    let running = |tasks: &[Task], span: &Span, before: usize| {
        (first..before).rev().find(|&task| tasks[task].start <= span.start && span.end <= tasks[task].end)
    };

    let mut guessed = 0;
    for (index, task) in (0..spans.len()).filter_map(|index| Some((index, *task_of.get(&index)?))) {
        let by_time = || running(tasks, &spans[index], task).filter(|_| is_cut_off(index)).inspect(|_| guessed += 1);
        if let Some(caller) = owner(index).or_else(by_time).filter(|&caller| caller != task) {
            tasks[caller].calls.push(task);
            tasks[task].is_root = false;
        }
    }

    // Instrumentation layers each repeat a model call's usage, and agents may sum theirs, so only the innermost counts.
    let within_task = |index: usize| {
        above(index).scan(task_of.contains_key(&index), |done, up| {
            (!std::mem::replace(done, task_of.contains_key(&up))).then_some(up)
        })
    };
    let repeats: FxHashSet<usize> =
        (0..spans.len()).filter(|&index| spans[index].tokens.is_some()).flat_map(within_task).collect();
    for (index, span) in
        spans.iter().enumerate().filter(|(_, span)| span.tokens.is_some() || matches!(span.role, Role::Tool(_)))
    {
        let task = task_of
            .get(&index)
            .copied()
            .or_else(|| owner(index))
            .or_else(|| running(tasks, span, tasks.len()))
            .unwrap_or(first);
        let Some(task) = tasks.get_mut(task) else { continue };
        if let Some((input, output)) = span.tokens.filter(|_| !repeats.contains(&index)) {
            task.tokens = (task.tokens.0 + input, task.tokens.1 + output);
        }
        if let Role::Tool(name) = &span.role {
            task.tools.push((name.clone(), span.start, span.end));
        }
    }
    guessed
}
