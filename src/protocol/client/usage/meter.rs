//! Adds up one task's reports, and knows when they can't be the whole.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    calls::{Carrier, OpenCalls},
    report::{Report, Style},
};
use crate::{
    a2a::{Artifact, Content, Event, Kind, Message, Part, Role, Task, TaskState, TaskStatus, ToolUse},
    base::{
        limits,
        usage::{Shortfall, Usage},
    },
    scenario::UsageKey,
};

#[derive(Default)]
pub struct Meter {
    sum: Usage,
    running_total: Option<Usage>,
    /// What [`Self::take_new`] has handed out.
    taken: Usage,
    has_news: bool,
    /// The last model call of any turn.
    last: Option<Usage>,
    turn: TurnUsage,
    /// How many of the user's messages the task has had, beyond its first.
    later_turns: usize,
    /// Hashes of the messages and artifacts whose usage is counted, since snapshots show them again.
    counted: FxHashSet<u64>,
    shortfall: Option<Shortfall>,
}

#[derive(Default)]
struct TurnUsage {
    sum: Usage,
    last: Option<(Report, Carrier)>,
    calls: OpenCalls,
    /// Usage has come before the end, so each event counts.
    came_in_pieces: bool,
    missed_events: bool,
    /// A message with usage that a poll found as the task's status. Others may have come and gone between polls.
    polled_message: Option<String>,
    /// What the task's own metadata held while it ran.
    interim: Option<Usage>,
    /// The turn's last report summed up the earlier ones, so none was lost.
    is_summed_up: bool,
}

fn hash(what: impl Hash) -> u64 {
    FxBuildHasher.hash_one(what)
}

impl Meter {
    pub fn start_turn(&mut self) {
        self.shortfall = self.shortfall.or(self.doubt_of_turn());
        self.turn = TurnUsage::default();
        self.later_turns += 1;
    }

    /// The stream was cut, and what came in the meantime is lost.
    pub fn miss_events(&mut self) {
        self.turn.missed_events = true;
    }

    pub fn has_report(&self) -> bool {
        self.last.is_some() || self.running_total.is_some()
    }

    /// Why the sum may be short, if it may. Later reports can settle a doubt, so none stands before the turn's end.
    pub fn shortfall(&self, turn_is_over: bool) -> Option<Shortfall> {
        let all = self.total();
        if !turn_is_over || !self.has_report() {
            return None;
        }
        if all.is_one_sided && (all.input == 0 || all.output == 0) {
            return Some(Shortfall::OneSided);
        }
        // The last two may turn out not to matter, so any other comes first.
        let certain = self.shortfall.filter(|why| *why != Shortfall::AgentTool);
        let of_calls = certain.or(self.doubt_of_turn()).or(self.shortfall).filter(|_| self.running_total.is_none());
        of_calls.or(all.is_total.then_some(Shortfall::TotalOnly))
    }

    fn doubt_of_turn(&self) -> Option<Shortfall> {
        let turn = &self.turn;
        if turn.is_summed_up {
            None
        } else if turn.missed_events && turn.came_in_pieces {
            Some(Shortfall::MissedEvents)
        } else if turn.polled_message.is_some() {
            Some(Shortfall::BetweenPolls)
        } else {
            turn.calls.has_guessed().then_some(Shortfall::MaybeRepeats)
        }
    }

    pub fn see(&mut self, event: &Event, key: Option<&UsageKey>) {
        let ends_turn = event.status().map(TaskStatus::state).is_some_and(TaskState::ends_turn);
        let outer = Report::find(event.metadata(), key);
        match event {
            Event::Message(message) => _ = self.see_message(message, false, key),
            Event::StatusUpdate(update) => {
                let message = update.status.message.as_ref();
                let has_inner = message.is_some_and(|message| self.see_message(message, ends_turn, key));
                match outer {
                    Some(report) if has_inner => self.see_whole(report, ends_turn),
                    Some(report) => self.count(report, Carrier::Status, ends_turn),
                    None => {}
                }
            }
            Event::ArtifactUpdate(update) => {
                let has_inner = self.see_artifact(&update.artifact, true, key);
                match outer {
                    Some(report) if has_inner => self.see_whole(report, false),
                    Some(report) => self.count(report, Carrier::Artifact(hash(&update.artifact.artifact_id)), false),
                    None => {}
                }
            }
            Event::Task(task) => {
                self.see_contents(task, key);
                if let Some(report) = outer {
                    self.see_task_metadata(task, report);
                }
            }
        }
        self.turn.came_in_pieces |= !ends_turn && self.turn.last.is_some();
    }

    fn see_contents(&mut self, task: &Task, key: Option<&UsageKey>) {
        let (status, ends_turn) = (task.status.message.as_deref(), task.status.state().ends_turn());
        for message in own_history(task, self.later_turns) {
            if !(ends_turn && status == Some(message)) {
                self.see_message(message, false, key);
            }
        }
        for artifact in &task.artifacts {
            self.see_artifact(artifact, false, key);
        }
        if let Some(message) = status
            && self.see_message(message, ends_turn, key)
            && !ends_turn
        {
            self.turn.polled_message = Some(message.message_id.clone());
        }
        if ends_turn {
            self.turn.polled_message.take_if(|id| task.history.iter().any(|kept| kept.message_id == *id));
        }
    }

    /// A task's metadata holds the last report again, or the whole, and keeps it into a turn that makes none.
    fn see_task_metadata(&mut self, task: &Task, report: Report) {
        let (state, usage) = (task.status.state(), report.usage);
        if report.style == Style::RunningTotal {
            return self.count(report, Carrier::Status, false);
        }
        let is_stale = self.last == Some(usage);
        if !state.ends_turn() {
            self.turn.interim = self.turn.interim.or(Some(usage).filter(|_| !is_stale));
        } else if self.turn.last.is_some() {
            self.see_whole(report, true);
        } else if !(state == TaskState::Canceled && is_stale) {
            self.count(report, Carrier::Status, false);
            // A total would have grown on both sides.
            let was_overwritten = self.turn.interim.is_some_and(|earlier| {
                usage.input < earlier.input || usage.input > earlier.input && usage.output <= earlier.output
            });
            if was_overwritten || holds_only_last_call(task, &report) {
                self.shortfall = Some(Shortfall::LastCallOnly);
            }
        }
    }

    /// A report around others that are already counted: it repeats one of them, or is the whole of which they are parts.
    fn see_whole(&mut self, report: Report, ends_turn: bool) {
        if report.style == Style::RunningTotal {
            return self.count(report, Carrier::Status, false);
        }
        if report.usage.covers(&self.turn.sum) {
            let is_last_call = self.turn.last.is_some_and(|(last, _)| last.usage.has_counts_of(&report.usage));
            self.turn.is_summed_up |= ends_turn && !is_last_call;
            self.add(report.usage.since(self.sum));
        }
    }

    /// Returns whether the message has usage on it, new or not.
    fn see_message(&mut self, message: &Message, ends_turn: bool, key: Option<&UsageKey>) -> bool {
        self.see_parts(&message.parts);
        let metadata = message.metadata.as_ref().filter(|_| message.role() != Role::User);
        let Some(report) = Report::find(metadata, key) else { return false };
        let carrier = Carrier::Message(hash(&message.message_id));
        if self.is_first_sight((carrier, report.usage)) {
            self.count(report, carrier, ends_turn);
        }
        true
    }

    /// The same for an artifact. A snapshot shows only its first or its last report.
    fn see_artifact(&mut self, artifact: &Artifact, is_update: bool, key: Option<&UsageKey>) -> bool {
        self.see_parts(&artifact.parts);
        let Some(report) = Report::find(artifact.metadata.as_ref(), key) else { return false };
        let carrier = Carrier::Artifact(hash(&artifact.artifact_id));
        if self.is_first_sight((carrier, report.usage)) | is_update {
            self.count(report, carrier, false);
        }
        true
    }

    fn see_parts(&mut self, parts: &[Part]) {
        for part in parts {
            match part.tool_use() {
                Some(ToolUse::Result) => self.turn.calls.close_all(),
                Some(ToolUse::Call) if calls_an_agent(part) => _ = self.shortfall.get_or_insert(Shortfall::AgentTool),
                _ => {}
            }
        }
    }

    fn is_first_sight(&mut self, what: impl Hash) -> bool {
        self.counted.len() > limits::COUNT as usize || self.counted.insert(hash(what))
    }

    fn count(&mut self, report: Report, carrier: Carrier, ends_turn: bool) {
        self.has_news = true;
        if report.style == Style::RunningTotal {
            self.running_total = Some(self.running_total.unwrap_or_default().max(report.usage));
        } else if !(ends_turn && self.closes_with_a_repeat(&report)) {
            let added = self.turn.calls.add(&report, carrier);
            self.add(added);
            (self.turn.last, self.last) = (Some((report, carrier)), Some(report.usage));
        }
    }

    /// Whether the report on the status that ends a turn gives the last call again, or the turn's sum.
    fn closes_with_a_repeat(&mut self, report: &Report) -> bool {
        let Some((last, carrier)) = self.turn.last else { return false };
        if report.event.is_some() && report.event != last.event {
            return false;
        }
        if !last.usage.has_counts_of(&report.usage) {
            self.turn.is_summed_up = self.turn.sum.has_counts_of(&report.usage);
            return self.turn.is_summed_up;
        }
        if report.style != Style::Kagent && report.author.is_none() && carrier == Carrier::Status {
            self.shortfall.get_or_insert(Shortfall::MaybeRepeats);
        }
        true
    }

    fn add(&mut self, usage: Usage) {
        self.has_news = true;
        self.sum += usage;
        self.turn.sum += usage;
    }

    fn total(&self) -> Usage {
        self.sum.max(self.running_total.unwrap_or_default())
    }

    /// What has been reported since the last call. A report of zero is still a report.
    pub fn take_new(&mut self) -> Option<Usage> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let all = self.total();
        Some(all.since(std::mem::replace(&mut self.taken, all)))
    }
}

/// Some agents put the conversation's earlier tasks in a task's history, and those have been billed.
fn own_history(task: &Task, later_turns: usize) -> impl Iterator<Item = &Message> {
    let is_prompt =
        |message: &Message| message.role() == Role::User && message.parts.iter().all(|part| part.tool_use().is_none());
    let mut prompts = task.history.iter().enumerate().rev().filter(|(_, message)| is_prompt(message));
    let start = prompts.nth(later_turns).map_or(0, |(place, _)| place);
    task.history[start..].iter().filter(|message| message.task_id.is_empty() || message.task_id == task.id)
}

/// ADK gives a tool that wraps an agent this one argument.
fn calls_an_agent(part: &Part) -> bool {
    let Some(Content::Data(call)) = &part.content else { return false };
    let Some(Kind::StructValue(call)) = &call.kind else { return false };
    let arguments = call.fields.get("args").and_then(|arguments| arguments.kind.as_ref());
    matches!(arguments, Some(Kind::StructValue(arguments)) if arguments.fields.keys().eq(["request"]))
}

/// ADK keeps one model call's usage on the task. Others put a whole turn's under the same key, so the history decides.
fn holds_only_last_call(task: &Task, report: &Report) -> bool {
    if !matches!(report.style, Style::Adk | Style::Kagent) {
        return false;
    }
    let is_from_a_tool = |message: &Message| message.parts.iter().any(|part| part.tool_use() == Some(ToolUse::Result));
    let turn = || task.history.iter().rev().take_while(|message| message.role() != Role::User);
    let messages = turn().chain(task.status.message.as_deref());
    // With an author it is ADK itself, and only a history with one output of a model shows that there were no more.
    turn().any(is_from_a_tool)
        || task.status.state().is_terminal()
            && turn().flat_map(|message| &message.parts).any(|part| part.tool_use().is_some())
        || report.author.is_some() && messages.count() != 1
}
