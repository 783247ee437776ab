//! Says why a run's tasks never ended, and why its bill may be short.

use super::{
    Engine, Sink,
    arena::NONE,
    task::{Phase, Turn},
};
use crate::{
    base::{
        text::{count, counted, duration},
        usage::Shortfall,
    },
    result::RunResult,
};

pub(super) fn note_shortfall(agent: &str, why: Shortfall) -> String {
    let unpriced = |what: &str, flag: &str| {
        let key = flag.replace('-', "_");
        format!("`{agent}` has no price for {what}, so its cost is a lower bound. Give --price-{flag} (`price.{key}`).")
    };
    match why {
        Shortfall::LastCallOnly => format!(
            "The replies of `{agent}` hold only their last model call's usage, so its tokens and cost are a lower bound. For the whole, use --via stream, or ask ADK for its newer executor: -H \"A2A-Extensions: https://google.github.io/adk-docs/a2a/a2a-extension/\"."
        ),
        Shortfall::MissedEvents => format!(
            "Streams from `{agent}` were cut and may have lost reports of usage, so its tokens and cost are a lower bound. For the whole, raise the idle timeout of whatever cut them."
        ),
        Shortfall::BetweenPolls => format!(
            "`{agent}` reports usage on statuses that it doesn't keep, and polls may have missed some, so its tokens and cost are a lower bound. For the whole, use --via stream."
        ),
        Shortfall::MaybeRepeats => format!(
            "Reports of `{agent}` with equal input were taken for one model call and may have been several, so its tokens and cost are a lower bound. For the whole, have it report a total on the task."
        ),
        Shortfall::AgentTool => format!(
            "`{agent}` ran another agent as a tool, and doesn't report what that spent, so its tokens and cost are a lower bound. For the whole, `fit` its spans, or tap that agent if it is remote."
        ),
        Shortfall::OneSided => format!(
            "`{agent}` reported only its input or only its output in names that are known, so its tokens and cost are a lower bound. For the whole, give both paths in `usage`, and check their spelling."
        ),
        Shortfall::Canceled => format!(
            "Tasks of `{agent}` were canceled while they worked, and a model call that is cut short is never reported, so its tokens and cost are a lower bound. For the whole, let them end: raise --timeout, or use --cancel false."
        ),
        Shortfall::TotalOnly => format!("`{agent}` reported only a total of its tokens, which is shown as input."),
        Shortfall::NoInputPrice => unpriced("its input", "input"),
        Shortfall::NoOutputPrice => unpriced("its output", "output"),
        Shortfall::NoCachedPrice => unpriced("the tokens that it read from a cache", "cached"),
        Shortfall::NoCacheWritePrice => unpriced("the tokens that it wrote to a cache", "cache-write"),
    }
}

impl<S: Sink> Engine<S> {
    pub(super) fn note_real_tasks(&self, result: &RunResult) -> impl Iterator<Item = String> + use<S> {
        let unseen: u64 =
            result.agents.values().filter(|agent| agent.real).map(|agent| agent.row.outcomes.unfinished).sum();
        let unseen = (unseen > 0 && !self.halted).then(|| {
            format!("The end of {} was never seen, so the cost may be higher: given up, still running, or told by a webhook that bypassed the tap.", counted(unseen, "real task"))
        });
        let short: Vec<_> = self
            .outside
            .shortfalls
            .iter()
            .map(|&(agent, why)| note_shortfall(&self.plan.agent(agent).name, why))
            .collect();
        unseen.into_iter().chain(short)
    }

    pub(super) fn note_unfinished(&self) -> Option<String> {
        if self.tasks.is_empty() && self.load.in_flight == 0 || !self.has_load() {
            return None;
        }
        let open = if self.tasks.is_empty() {
            counted(self.load.in_flight, "request")
        } else {
            counted(self.tasks.len() as u64, "task")
        };
        if self.outside.parts.are_still && self.tasks.is_empty() {
            return Some(format!(
                "{open} never ended: tasks in the fleet hang, or wait for a slot or an answer for good."
            ));
        } else if self.tasks.is_empty() && !self.is_waiting() {
            return Some(format!("{open} never ended: a task that breaks sends no webhook. Set a `timeout`."));
        } else if self.is_waiting() {
            let drain = self.drain_deadline()? - self.load.ended?.at;
            return Some(format!(
                "{open} had not ended {} after the last arrival (`drain`), so the figures leave out the slowest.",
                duration(drain)
            ));
        }
        let hung = self.tasks.values().filter(|task| matches!(task.phase, Phase::Hung)).count() as u64;
        let paused = self.tasks.values().filter(|task| task.turn == Turn::Paused).count() as u64;
        let queued = self.tasks.values().find(|task| task.waiter != NONE).map(|task| &self.plan.agent(task.agent).name);
        Some(match queued {
            Some(agent) if hung == 0 => format!(
                "Deadlock: {open} never ended, because every slot of `{agent}` is held by a task that waits on a call which needs one. Set `hold_slot = false`, more `slots`, or a `timeout`."
            ),
            Some(agent) => format!(
                "{open} never ended: {} hang and keep their slots, and others queue behind them at `{agent}`.",
                count(hung)
            ),
            None => format!(
                "{open} never ended: {} hang, and {} wait for an answer that nobody will send.",
                count(hung),
                count(paused)
            ),
        })
    }
}
