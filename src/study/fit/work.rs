//! Infers an agent's own work, its model calls and its tools, and puts them in order with its calls.

use indexmap::IndexMap;

use super::{
    calls,
    trace::{Activity, Task, Traces},
    writing::{Table, cached_share, counts, quoted, repeated, times},
};
use crate::{
    base::{units::millis, usage::Usage},
    import::spans::span::Name,
};

/// For model calls whose spans name no model.
const UNNAMED_MODEL: &str = "default";

/// Usage that an agent gave for itself needs no model, unless it names one or some of it was cached.
fn is_plain(activity: &Activity) -> bool {
    activity.name == Name::NONE && activity.time == 0 && activity.usage.is_some_and(|usage| usage.cached == 0)
}

/// By whether it is a model, and its name: each use, with the place of its task.
type Kinds<'a> = IndexMap<(bool, Name), Vec<(usize, &'a Activity)>>;

/// All the steps, each before or after the calls as it was in the traces. Their models are added to `models`.
pub fn steps(tasks: &[&Task], traces: &Traces, models: &mut IndexMap<String, Table>) -> Vec<String> {
    let calls = calls::infer(tasks, traces);
    let mut stages = vec![Kinds::new(); calls.steps.len() + 1];
    let mut plain = vec![Usage::default(); tasks.len()];
    for (index, task) in tasks.iter().enumerate() {
        for activity in &task.activities {
            if is_plain(activity) {
                plain[index] += activity.usage.unwrap_or_default();
            } else {
                let kinds = &mut stages[calls.steps_before(index, activity.start)];
                kinds.entry((activity.usage.is_some(), activity.name)).or_default().push((index, activity));
            }
        }
    }
    let own_times = tasks.iter().zip(&calls.not_waiting).map(|(task, more)| millis(task.own_time + more)).collect();
    let mut steps = vec![format!("work = {}{}", times(own_times), tokens(&plain))];
    for (stage, kinds) in stages.iter().enumerate() {
        let reached = (0..tasks.len()).filter(|&task| calls.got_past(task, stage)).count();
        steps.extend(activity_steps(kinds, reached, traces, models));
        steps.extend(calls.steps.get(stage).cloned());
    }
    steps.extend(calls.failure);
    steps
}

/// `tasks` is how many could have taken them.
fn activity_steps(
    kinds: &Kinds<'_>,
    tasks: usize,
    traces: &Traces,
    models: &mut IndexMap<String, Table>,
) -> Vec<String> {
    let mut steps = Vec::new();
    for (&(is_model, name), uses) in kinds {
        let name = match traces.names.text(name) {
            "" if is_model => UNNAMED_MODEL,
            "" => "tool",
            name => name,
        };
        let head = format!("{} = {}", if is_model { "model" } else { "tool" }, quoted(name));
        if is_model {
            models.entry(name.to_owned()).or_default();
        }
        let by_task: Vec<_> = uses.chunk_by(|a, b| a.0 == b.0).collect();
        let rounds = by_task[0].len();
        // A later call reads more than the first, and more of it from a cache, so each is kept apart where that is short.
        let most_rounds = if tasks == 1 { 100 } else { 12 };
        if is_model && rounds <= most_rounds && by_task.iter().all(|of_task| of_task.len() == rounds) {
            for round in 0..rounds {
                let step = step(&head, by_task.iter().map(|of_task| of_task[round].1));
                steps.push(repeated(&step, vec![1; by_task.len()], tasks));
            }
        } else {
            let step = step(&head, uses.iter().map(|(_, activity)| *activity));
            steps.push(repeated(&step, by_task.iter().map(|of_task| of_task.len() as u64).collect(), tasks));
        }
    }
    steps
}

fn step<'a>(head: &str, uses: impl Iterator<Item = &'a Activity> + Clone) -> String {
    let usages: Vec<_> = uses.clone().filter_map(|activity| activity.usage).collect();
    format!("{head}, work = {}{}", times(uses.map(|activity| millis(activity.time)).collect()), tokens(&usages))
}

fn tokens(usages: &[Usage]) -> String {
    let sum = usages.iter().fold(Usage::default(), |sum, &usage| sum + usage);
    let mut keys = String::new();
    if sum.input > 0 {
        keys += &format!(", tokens_in = {}", counts(usages.iter().map(|usage| usage.input).collect()));
        keys += &cached_share(sum.cached, sum.input);
    }
    if sum.output > 0 {
        keys += &format!(", tokens_out = {}", counts(usages.iter().map(|usage| usage.output).collect()));
    }
    keys
}
