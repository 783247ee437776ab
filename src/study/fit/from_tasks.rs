//! Infers each agent's steps, and the load, from the tasks that were traced.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{
    tasks::Task,
    writing::{Draft, chance, counts, quoted, rounded, step_list, times},
};
use crate::units::{millis, seconds};

/// Fewer requests than this say little of a rate.
const ENOUGH_REQUESTS: usize = 10;

pub fn fill(draft: &mut Draft, all: &[Task]) {
    let mut by_agent: IndexMap<&str, Vec<&Task>> = IndexMap::new();
    all.iter().for_each(|task| by_agent.entry(&task.agent).or_default().push(task));
    for (agent, tasks) in &by_agent {
        let steps = match &by_behaviour(tasks, all)[..] {
            [only] => steps(only, all),
            several => {
                let branch = |tasks: &Vec<&Task>| {
                    format!("weight = {}, steps = {}", tasks.len(), step_list(&steps(tasks, all)).replace('\n', "\n  "))
                };
                vec![format!(
                    "choose = {}",
                    step_list(&several.iter().map(branch).collect::<Vec<_>>()).replace('\n', "\n  ")
                )]
            }
        };
        draft.agents.insert((*agent).to_owned(), [("steps".to_owned(), step_list(&steps))].into());
    }
    fill_load(draft, all);
    draft
        .gaps
        .push("An agent's own time includes any queueing and network time, and is placed before its calls.".to_owned());
    draft.gaps.push("Each task's times, counts and branch are drawn independently. Where they are linked, as in a recursion of fixed depth, the tail will differ.".to_owned());
    draft.gaps.push("Timeouts, hedges, interrupts and channels are not inferred.".to_owned());
    if all.iter().all(|task| task.tokens == (0, 0)) {
        draft.gaps.push("No span reports token usage.".to_owned());
    }
    if by_agent.values().any(|tasks| tasks.len() < 8) {
        draft.gaps.push("An agent with under eight tasks has a constant time: its tail is unknown.".to_owned());
    }
}

fn steps(tasks: &[&Task], all: &[Task]) -> Vec<String> {
    [own_steps(tasks, all), call_steps(tasks, all)].concat()
}

/// Whether a task failed because one of its calls did.
fn is_harmed(task: &Task, all: &[Task]) -> bool {
    task.failed && waves(task, all).iter().flatten().any(|call| call.failed)
}

/// Tasks by whom they called and whether they failed, so that what never happens together isn't drawn together.
fn by_behaviour<'a>(tasks: &[&'a Task], all: &[Task]) -> Vec<Vec<&'a Task>> {
    const ENOUGH_TASKS: usize = 20;
    const MOST_BRANCHES: usize = 12;
    let callees = |task: &Task| task.calls.iter().map(|&call| all[call].agent.as_str()).collect::<BTreeSet<_>>();
    let (harmed, others): (Vec<&Task>, Vec<&Task>) = tasks.iter().partition(|task| is_harmed(task, all));
    let mut groups: IndexMap<_, Vec<&Task>> = IndexMap::new();
    others.into_iter().for_each(|task| groups.entry((task.failed, callees(task))).or_default().push(task));
    if tasks.len() < ENOUGH_TASKS || groups.len() > MOST_BRANCHES {
        return vec![tasks.to_vec()];
    }
    groups.sort_by(|a, of_a, b, of_b| (a.0, of_b.len()).cmp(&(b.0, of_a.len())));
    // A task that a callee cut short belongs with those that went on.
    for task in harmed {
        let own = callees(task);
        let key = groups.keys().find(|(failed, called)| !failed && called.is_superset(&own)).cloned();
        groups.entry(key.unwrap_or((false, own))).or_default().push(task);
    }
    groups.into_values().collect()
}

fn fill_load(draft: &mut Draft, all: &[Task]) {
    let roots: Vec<_> = all.iter().filter(|task| task.is_root).collect();
    let mut weights: IndexMap<&str, u64> = IndexMap::new();
    roots
        .iter()
        .copied()
        .chain(all.first().filter(|_| roots.is_empty()))
        .for_each(|task| *weights.entry(&task.agent).or_default() += 1);
    let target = match weights.first() {
        Some((only, _)) if weights.len() == 1 => quoted(only),
        _ => format!(
            "{{ {} }}",
            weights
                .iter()
                .map(|(agent, weight)| format!("{} = {weight}", quoted(agent)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    draft.load.insert("target".to_owned(), target);
    let starts = || roots.iter().map(|task| task.start);
    match starts().max().zip(starts().min()).map(|(last, first)| seconds(last - first)) {
        Some(length) if length > 1e-3 && roots.len() >= ENOUGH_REQUESTS => {
            draft.load.insert("rate".to_owned(), format!("\"{}/s\"", rounded((roots.len() - 1) as f64 / length)));
            draft.load.insert("requests".to_owned(), roots.len().to_string());
            draft.gaps.push("If the traces were sampled, the true rate is higher than this one.".to_owned());
        }
        _ => draft.use_placeholder_load(),
    }
}

/// How much of a stretch some intervals cover.
fn covered(intervals: impl Iterator<Item = (u64, u64)>, from: u64, to: u64) -> u64 {
    let mut intervals: Vec<_> = intervals.map(|(start, end)| (start.clamp(from, to), end.clamp(from, to))).collect();
    intervals.sort_unstable();
    intervals
        .iter()
        .fold((0, from), |(sum, reached), &(start, end)| {
            (sum + end.saturating_sub(start.max(reached)), reached.max(end))
        })
        .0
}

/// `step` as often as each task took it.
fn repeated(step: &str, mut each: Vec<u64>) -> String {
    let tasks = each.len();
    each.retain(|&count| count > 0);
    let sometimes = chance(each.len() as f64 / tasks as f64);
    if each.iter().all(|&count| count == 1) {
        format!("{step}{sometimes}")
    } else {
        format!("repeat = {}{sometimes}, steps = [{{ {step} }}]", counts(each))
    }
}

fn own_steps(tasks: &[&Task], all: &[Task]) -> Vec<String> {
    let calls = |task: &Task| task.calls.iter().map(|&call| (all[call].start, all[call].end)).collect::<Vec<_>>();
    let own = |task: &&Task| {
        millis(
            task.end
                - task.start
                - covered(
                    calls(task).into_iter().chain(task.tools.iter().map(|&(_, start, end)| (start, end))),
                    task.start,
                    task.end,
                ),
        )
    };
    let mut work = format!("work = {}", times(tasks.iter().map(own).collect()));
    for (key, tokens) in [
        ("tokens_in", tasks.iter().map(|task| task.tokens.0).collect::<Vec<_>>()),
        ("tokens_out", tasks.iter().map(|task| task.tokens.1).collect()),
    ] {
        work.extend(tokens.iter().any(|&count| count > 0).then(|| format!(", {key} = {}", counts(tokens.clone()))));
    }
    let mut tools: IndexMap<&str, Vec<f64>> = IndexMap::new();
    for task in tasks {
        // A tool that wraps a call to an agent has only the time that the call leaves.
        let alone = |&(_, start, end): &(String, u64, u64)| end - start - covered(calls(task).into_iter(), start, end);
        // Steps run in turn, so tools that overlapped share the time that they took together.
        let together = covered(task.tools.iter().map(|&(_, start, end)| (start, end)), 0, u64::MAX);
        let share = together as f64 / task.tools.iter().map(|(_, start, end)| end - start).sum::<u64>().max(1) as f64;
        task.tools.iter().for_each(|tool| tools.entry(&tool.0).or_default().push(millis(alone(tool)) * share));
    }
    let tool_step = |(name, samples): (&str, Vec<f64>)| {
        let each =
            tasks.iter().map(|task| task.tools.iter().filter(|(tool, ..)| tool == name).count() as u64).collect();
        repeated(&format!("tool = {}, work = {}", quoted(name), times(samples)), each)
    };
    [work].into_iter().chain(tools.into_iter().map(tool_step)).collect()
}

/// One call, with its retries folded in.
struct Called<'a> {
    agent: &'a str,
    end: u64,
    failed: bool,
    retries: u64,
}

/// A task's calls in waves: those of one wave overlap in time.
fn waves<'a>(task: &Task, all: &'a [Task]) -> Vec<Vec<Called<'a>>> {
    let mut waves: Vec<Vec<Called<'_>>> = Vec::new();
    let mut reached = 0;
    for call in task.calls.iter().map(|&call| &all[call]) {
        let is_retried =
            |earlier: &&mut Called<'_>| earlier.failed && earlier.agent == call.agent && earlier.end <= call.start;
        let called = Called { agent: &call.agent, end: call.end, failed: call.failed, retries: 0 };
        if let Some(earlier) = waves.last_mut().and_then(|wave| wave.iter_mut().find(is_retried)) {
            *earlier = Called { retries: earlier.retries + 1, ..called };
        } else if let Some(wave) = waves.last_mut().filter(|_| call.start < reached) {
            wave.push(called);
        } else {
            waves.push(vec![called]);
        }
        reached = reached.max(call.end);
    }
    waves
}

/// A step for each set of agents that was called side by side, and then the task's own failures.
fn call_steps(tasks: &[&Task], all: &[Task]) -> Vec<String> {
    let mut kinds: IndexMap<Vec<&str>, Vec<(usize, Vec<Called<'_>>)>> = IndexMap::new();
    let (mut unharmed, mut failed_alone) = (0_u32, 0_u32);
    for (index, task) in tasks.iter().enumerate() {
        if !is_harmed(task, all) {
            (unharmed, failed_alone) = (unharmed + 1, failed_alone + u32::from(task.failed));
        }
        for wave in waves(task, all) {
            let mut agents: Vec<_> = wave.iter().map(|call| call.agent).collect();
            agents.sort_unstable();
            // The shortest list that the wave is a multiple of: an agent with more of the calls is named more often.
            let runs = || agents.chunk_by(PartialEq::eq);
            let fanout = (1..=wave.len()).rev().find(|&times| runs().all(|run| run.len() % times == 0)).unwrap_or(1);
            kinds.entry(agents.iter().copied().step_by(fanout).collect()).or_default().push((index, wave));
        }
    }
    let step = |(agents, waves): (&Vec<&str>, &Vec<(usize, Vec<Called<'_>>)>)| {
        let names: Vec<_> = agents.iter().map(|agent| quoted(agent)).collect();
        let mut step =
            if let [only] = &names[..] { format!("call = {only}") } else { format!("call = [{}]", names.join(", ")) };
        let fanouts: Vec<_> = waves.iter().map(|(_, wave)| (wave.len() / agents.len()) as u64).collect();
        let fewest = fanouts.iter().min().map_or(1, |fanout| fanout * agents.len() as u64);
        step.extend(
            fanouts.iter().any(|&fanout| fanout > 1).then(|| format!(", fanout = {}", counts(fanouts.clone()))),
        );
        // A caller that completes before some of its calls do was waiting only for a quorum.
        let completed = || waves.iter().filter(|(task, _)| !tasks[*task].failed);
        let has_stragglers =
            5 * completed().filter(|(task, wave)| wave.iter().any(|call| call.end > tasks[*task].end)).count()
                > completed().count();
        let quorum = completed()
            .map(|(task, wave)| wave.iter().filter(|call| !call.failed && call.end <= tasks[*task].end).count() as u64)
            .min();
        match quorum.filter(|&quorum| has_stragglers && (1..fewest).contains(&quorum)) {
            Some(quorum) => step.push_str(&format!(", wait = {quorum}")),
            None if completed().any(|(_, wave)| wave.iter().any(|call| call.failed)) => {
                step.push_str(", on_failure = \"continue\"")
            }
            None => {}
        }
        let retries = waves.iter().flat_map(|(_, wave)| wave).map(|call| call.retries).max().unwrap_or(0);
        step.extend((retries > 0).then(|| format!(", retries = {}, backoff = 0", retries.min(crate::limits::RETRIES))));
        let mut each = vec![0; tasks.len()];
        waves.iter().for_each(|(task, _)| each[*task] += 1);
        repeated(&step, each)
    };
    let failure = (failed_alone > 0)
        .then(|| format!("fail = \"failed\"{}", chance(f64::from(failed_alone) / f64::from(unharmed))));
    kinds.iter().map(step).chain(failure).collect()
}
