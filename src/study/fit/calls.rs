//! Infers an agent's `call` steps and its failures.

use indexmap::IndexMap;

use super::{
    trace::{Task, Traces},
    writing::{chance, counts, quoted, repeated},
};
use crate::base::{limits, units::Nanos};

/// One call, with its retries folded in.
struct Called<'a> {
    agent: &'a str,
    start: Nanos,
    end: Nanos,
    failed: bool,
    retries: u64,
}

/// A task's calls in waves: those of one wave overlap in time.
fn waves<'a>(task: &'a Task, traces: &'a Traces) -> Vec<Vec<Called<'a>>> {
    let mut waves: Vec<Vec<Called<'_>>> = Vec::new();
    let mut last_to_end: Option<&Task> = None;
    // Places in the last wave.
    let mut failed: Vec<usize> = Vec::new();
    for call in traces.callees(task) {
        let called =
            Called { agent: traces.agent(call), start: call.start, end: call.end, failed: call.failed, retries: 0 };
        // A server may close its span a moment after its caller has moved on.
        let overlaps = |earlier: &Task| {
            let moment = (call.end - call.start).min(earlier.end - earlier.start) / 20;
            call.start + moment < earlier.end
        };
        let is_retried = |earlier: &Called<'_>| earlier.agent == called.agent && earlier.end <= call.start;
        let retried = waves.last().and_then(|wave| failed.iter().position(|&place| is_retried(&wave[place])));
        let place = match (waves.last_mut(), retried) {
            (Some(wave), Some(retried)) => {
                let place = failed.swap_remove(retried);
                wave[place] = Called { retries: wave[place].retries + 1, start: wave[place].start, ..called };
                place
            }
            (Some(wave), None) if last_to_end.is_some_and(overlaps) => {
                wave.push(called);
                wave.len() - 1
            }
            _ => {
                waves.push(vec![called]);
                failed.clear();
                0
            }
        };
        if call.failed {
            failed.push(place);
        }
        last_to_end = last_to_end.filter(|earlier| earlier.end > call.end).or(Some(call));
    }
    waves
}

/// Whether a task failed because one of its calls did.
pub fn failed_by_call(task: &Task, traces: &Traces) -> bool {
    task.failed && waves(task, traces).iter().flatten().any(|call| call.failed)
}

/// The shortest list that a wave is a multiple of: an agent with more of the calls is named more often.
fn targets<'a>(wave: &[Called<'a>]) -> Vec<&'a str> {
    let mut agents: Vec<_> = wave.iter().map(|call| call.agent).collect();
    agents.sort_unstable();
    let runs: Vec<_> = agents.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
    let fanout = (1..=wave.len()).rev().find(|&times| runs.iter().all(|run| run % times == 0)).unwrap_or(1);
    agents.into_iter().step_by(fanout).collect()
}

/// What some tasks of one agent called.
pub struct Calls {
    /// One for each set of agents that was called side by side.
    pub steps: Vec<String>,
    /// The step for the tasks' own failures.
    pub failure: Option<String>,
    /// By task: the time in which calls were running and it was no longer waiting for them.
    pub not_waiting: Vec<Nanos>,
    /// By task: the last step that it could reach, and when it began each that it took.
    reach: Vec<usize>,
    starts: Vec<Vec<(Nanos, usize)>>,
}

impl Calls {
    /// Whether a task got past this many of the steps.
    pub fn got_past(&self, task: usize, steps: usize) -> bool {
        self.reach[task] >= steps
    }

    /// How many of the steps come before what a task began at `time`.
    pub fn steps_before(&self, task: usize, time: Nanos) -> usize {
        let begun = self.starts[task].partition_point(|(start, _)| *start < time);
        self.starts[task][..begun].last().map_or(0, |(_, step)| step + 1).min(self.reach[task])
    }
}

pub fn infer(tasks: &[&Task], traces: &Traces) -> Calls {
    let mut kinds: IndexMap<Vec<&str>, Vec<(usize, Vec<Called<'_>>)>> = IndexMap::new();
    let (mut not_failed_by_calls, mut failed_alone) = (0_u32, 0_u32);
    // For each task, the last step that it could reach.
    let mut reach = vec![usize::MAX; tasks.len()];
    let mut starts = vec![Vec::new(); tasks.len()];
    // Tasks that went on to the end set the order of the steps.
    let mut in_order: Vec<_> = tasks.iter().enumerate().collect();
    in_order.sort_by_key(|(_, task)| task.failed);
    for (index, task) in in_order {
        let mut last = 0;
        for wave in waves(task, traces) {
            let kind = kinds.entry(targets(&wave));
            last = last.max(kind.index());
            starts[index].push((wave[0].start, last));
            kind.or_default().push((index, wave));
        }
        if failed_by_call(task, traces) {
            reach[index] = last;
        } else {
            not_failed_by_calls += 1;
            failed_alone += u32::from(task.failed);
        }
    }
    let (mut steps, mut not_waiting) = (Vec::new(), vec![0; tasks.len()]);
    for (place, (agents, waves)) in kinds.iter().enumerate() {
        let taken = waves.chunk_by(|a, b| a.0 == b.0).map(|of_task| of_task.len() as u64).collect();
        let reached = reach.iter().filter(|&&last| last >= place).count();
        let quorum = quorum(waves, tasks);
        steps.push(repeated(&call_step(agents, waves, tasks, quorum), taken, reached));
        if let Some(quorum) = quorum {
            for (task, wave) in waves {
                not_waiting[*task] += after_quorum(wave, quorum, tasks[*task]);
            }
        }
    }
    let failure = (failed_alone > 0)
        .then(|| format!("fail = \"failed\"{}", chance(f64::from(failed_alone) / f64::from(not_failed_by_calls))));
    Calls { steps, failure, not_waiting, reach, starts }
}

/// A caller that often completes before some of its calls do was waiting only for this many.
fn quorum(waves: &[(usize, Vec<Called<'_>>)], tasks: &[&Task]) -> Option<usize> {
    let completed = || waves.iter().map(|(task, wave)| (tasks[*task], wave)).filter(|(task, _)| !task.failed);
    let is_late = |call: &Called<'_>, task: &Task| call.end > task.end + (task.end - task.start) / 100;
    let with_stragglers = completed().filter(|(task, wave)| wave.iter().any(|call| is_late(call, task))).count();
    let in_time =
        completed().map(|(task, wave)| wave.iter().filter(|call| !call.failed && !is_late(call, task)).count());
    let fewest = waves.iter().map(|(_, wave)| wave.len()).min()?;
    in_time.min().filter(|quorum| 5 * with_stragglers > completed().count() && (1..fewest).contains(quorum))
}

/// How long a wave ran on within its task once the quorum was reached.
fn after_quorum(wave: &[Called<'_>], quorum: usize, task: &Task) -> Nanos {
    let mut successes: Vec<_> = wave.iter().filter(|call| !call.failed).map(|call| call.end).collect();
    successes.sort_unstable();
    let last = wave.iter().map(|call| call.end.min(task.end)).max().unwrap_or(0);
    successes.get(quorum - 1).map_or(0, |&reached| last.saturating_sub(reached))
}

/// Each wave comes with the place of its task.
fn call_step(agents: &[&str], waves: &[(usize, Vec<Called<'_>>)], tasks: &[&Task], quorum: Option<usize>) -> String {
    let names: Vec<_> = agents.iter().map(|agent| quoted(agent)).collect();
    let mut step =
        if let [only] = &names[..] { format!("call = {only}") } else { format!("call = [{}]", names.join(", ")) };
    let fanouts: Vec<_> = waves.iter().map(|(_, wave)| (wave.len() / agents.len()) as u64).collect();
    if fanouts.iter().any(|&fanout| fanout > 1) {
        step += &format!(", fanout = {}", counts(fanouts));
    }
    if let Some(quorum) = quorum {
        step += &format!(", wait = {quorum}");
    } else if waves.iter().any(|(task, wave)| !tasks[*task].failed && wave.iter().any(|call| call.failed)) {
        step += ", on_failure = \"continue\"";
    }
    let retries = waves.iter().flat_map(|(_, wave)| wave).map(|call| call.retries).max().unwrap_or(0);
    if retries > 0 {
        step += &format!(", retries = {}, backoff = 0", retries.min(limits::RETRIES));
    }
    step
}
