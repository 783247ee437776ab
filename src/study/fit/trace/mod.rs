//! Turns spans into the tasks of agents.

mod activities;
mod clocks;
mod forest;
mod hops;
mod joins;
mod tasks;
mod timing;

use self::forest::Forest;
pub use self::{activities::Activity, tasks::Task};
use crate::{
    base::text::counted,
    import::spans::span::{Names, Span},
};

pub struct Traces {
    pub tasks: Vec<Task>,
    pub names: Names,
}

impl Traces {
    /// Adds what had to be guessed or left out to `gaps`.
    pub fn new(spans: Vec<Span>, names: Names, gaps: &mut Vec<String>) -> Self {
        let mut forest = Forest::new(spans, names);
        hops::drop_phantoms(&mut forest);
        let adopted = joins::adopt_orphans(&mut forest);
        joins::add_missing_roots(&mut forest);
        let joined = timing::join_traces(&mut forest);
        clocks::align(&mut forest);
        joins::merge_hopmeter(&mut forest);
        let by_service = hops::add_missing_agents(&mut forest);
        hops::find_callers(&mut forest);
        hops::widen(&mut forest);
        if adopted > 0 {
            gaps.push(format!(
                "The parent of {} is missing, so the caller was taken to be what was running then.",
                counted(adopted, "task")
            ));
        }
        if joined > 0 {
            gaps.push(format!(
                "No trace header came with {}, so the caller was found by timing alone.",
                counted(joined, "task")
            ));
        }
        if by_service > 0 {
            gaps.push(format!(
                "No span names the agent of {}, so a service is taken for one.",
                counted(by_service, "task")
            ));
        }
        let tasks = tasks::collect(&mut forest, gaps);
        Self { tasks, names: forest.names }
    }

    /// The tasks that nothing called.
    pub fn requests(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.depth == 1)
    }

    pub fn agent(&self, task: &Task) -> &str {
        self.names.text(task.agent)
    }

    pub fn callees<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        task.calls.iter().map(|&call| &self.tasks[call])
    }
}
