//! Brings what some timers will need into the processor's cache. It changes nothing.
//!
//! With a million tasks in flight, each step up a chain of callers waits for memory. Reading many chains
//! a level at a time lets those waits overlap.

use std::hint::black_box;

use super::{Engine, Id, Sink, Timer, call::Owner, timer::Kind};
use crate::scenario::Action;

impl<S: Sink> Engine<S> {
    /// `caller` gives the attempt that a task's ticket answers to.
    pub fn prefetch(&self, timers: &[Timer], caller: impl Fn(&S::Ticket) -> Id) {
        let steps = timers.iter().filter(|timer| timer.kind() == Kind::Step);
        let mut tasks: Vec<_> = steps.filter_map(|timer| self.tasks.find(timer.index())).collect();
        for _ in 0..self.plan.max_hops {
            black_box(tasks.iter().fold(0, |sum, task| sum ^ task.lineage.key.0 ^ task.arrived ^ task.spent));
            // Only a task that is about to end reaches its caller.
            tasks.retain(|task| {
                let next = self.plan.op(self.plan.op(task.pc).next);
                !matches!(&next.action, Action::Delegate(step) if self.plan.agent(task.agent).resolve(step.targets[0]).is_some())
            });
            let attempts: Vec<_> = tasks.iter().filter_map(|task| self.attempts.get(caller(&task.ticket))).collect();
            let owners: Vec<_> = attempts
                .iter()
                .map(|attempt| (self.calls[attempt.call].owner, black_box(self.calls[attempt.call].key)))
                .collect();
            let task_of = |&(owner, _): &(Owner, _)| match owner {
                Owner::Task(task) => self.tasks.find(task),
                Owner::Request(request) => {
                    black_box(self.requests.find(request).map(|request| request.lineage)).and(None)
                }
            };
            tasks = owners.iter().filter_map(task_of).collect();
            if tasks.is_empty() {
                return;
            }
        }
    }
}
