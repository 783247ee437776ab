//! Adds up one task's reports, and knows when they can't be the whole.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::report::{Report, Style};
use crate::{
    a2a::{Artifact, Event, Message, Part, Role, Task, TaskState, TaskStatus, ToolUse},
    limits,
    scenario::UsageKey,
    usage::{Shortfall, Usage},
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
    turn: Turn,
    /// Hashes of the messages and artifacts whose usage is counted, since snapshots show them again.
    counted: FxHashSet<u64>,
    shortfall: Option<Shortfall>,
}

#[derive(Default)]
struct Turn {
    sum: Usage,
    last: Option<Usage>,
    /// By author, the model call whose words may still be coming.
    open_calls: FxHashMap<Option<u64>, OpenCall>,
    /// Usage has come on messages or artifacts.
    on_content: bool,
    /// Usage has come before the end, so each event counts.
    came_in_pieces: bool,
    missed_events: bool,
}

struct OpenCall {
    usage: Usage,
    has_grown: bool,
}

impl Meter {
    pub fn start_turn(&mut self) {
        self.turn = Turn::default();
    }

    /// The stream was cut, and what came in the meantime is lost.
    pub fn miss_events(&mut self) {
        self.turn.missed_events = true;
    }

    pub fn has_report(&self) -> bool {
        self.last.is_some() || self.running_total.is_some()
    }

    /// Why the sum may be short, if it may.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.shortfall.filter(|_| self.running_total.is_none())
    }

    pub fn see(&mut self, event: &Event, key: Option<&UsageKey>) {
        let state = event.status().map(TaskStatus::state);
        let ends_turn = state.is_some_and(TaskState::ends_turn);
        let on_content = match event {
            Event::Message(message) => {
                self.see_message(message, key);
                return;
            }
            Event::StatusUpdate(update) => {
                update.status.message.as_ref().is_some_and(|message| self.see_message(message, key))
            }
            Event::ArtifactUpdate(update) => self.see_artifact(&update.artifact, true, key),
            Event::Task(task) => {
                for message in task.history.iter().chain(task.status.message.as_deref()) {
                    self.see_message(message, key);
                }
                for artifact in &task.artifacts {
                    self.see_artifact(artifact, false, key);
                }
                false
            }
        };
        self.turn.on_content |= on_content;
        if let Some(report) = Report::find(event.metadata(), key) {
            let is_repeat = match event {
                _ if report.style == Style::RunningTotal => false,
                // A task's metadata holds the last report again, and keeps it into a turn that makes none.
                Event::Task(_) => {
                    !ends_turn
                        || self.turn.last.is_some()
                        || state == Some(TaskState::Canceled) && self.last == Some(report.usage)
                }
                _ => on_content || ends_turn && self.repeats_or_sums_up(&report),
            };
            if !is_repeat {
                self.count(report);
                if matches!(event, Event::Task(task) if holds_only_last_call(task, &report)) {
                    self.shortfall = Some(Shortfall::LastCallOnly);
                }
            }
        }
        self.turn.came_in_pieces |= !ends_turn && self.turn.last.is_some();
        if self.turn.missed_events && self.turn.came_in_pieces {
            self.shortfall.get_or_insert(Shortfall::MissedEvents);
        }
    }

    /// Of a report on the status that ends a turn.
    fn repeats_or_sums_up(&self, report: &Report) -> bool {
        match self.turn.last {
            Some(last) if last == report.usage => report.style == Style::Kagent || self.turn.on_content,
            Some(_) => self.turn.sum == report.usage,
            None => false,
        }
    }

    /// Returns whether the message has usage on it, new or not.
    fn see_message(&mut self, message: &Message, key: Option<&UsageKey>) -> bool {
        self.see_parts(&message.parts);
        let metadata = message.metadata.as_ref().filter(|_| message.role() != Role::User);
        let Some(report) = Report::find(metadata, key) else { return false };
        if self.is_first_sight((&message.message_id, report.usage)) {
            self.count(report);
        }
        true
    }

    /// The same for an artifact, each of whose updates is news.
    fn see_artifact(&mut self, artifact: &Artifact, is_update: bool, key: Option<&UsageKey>) -> bool {
        self.see_parts(&artifact.parts);
        let Some(report) = Report::find(artifact.metadata.as_ref(), key) else { return false };
        if self.is_first_sight(("artifact", &artifact.artifact_id)) || is_update {
            self.count(report);
        }
        true
    }

    /// After a tool's result, the model is called anew.
    fn see_parts(&mut self, parts: &[Part]) {
        if !self.turn.open_calls.is_empty() && parts.iter().any(|part| part.tool_use() == Some(ToolUse::Result)) {
            self.turn.open_calls.clear();
        }
    }

    fn is_first_sight(&mut self, what: impl Hash) -> bool {
        self.counted.len() > limits::COUNT as usize || self.counted.insert(FxBuildHasher.hash_one(what))
    }

    fn count(&mut self, Report { usage, style, author }: Report) {
        self.has_news = true;
        if style == Style::RunningTotal {
            self.running_total = Some(self.running_total.unwrap_or_default().max(usage));
            return;
        }
        // A streamed call repeats its usage so far on each piece: the same prompt, and no less output.
        let continues = |open: &&OpenCall| {
            let has_grown = usage.output > open.usage.output;
            let is_repeated = usage.output == open.usage.output && (open.has_grown || author.is_some());
            usage.input == open.usage.input && (has_grown || is_repeated)
        };
        let so_far = self.turn.open_calls.get(&author).filter(continues).map(|open| open.usage);
        let added = usage.since(so_far.unwrap_or_default());
        self.sum += added;
        self.turn.sum += added;
        (self.turn.last, self.last) = (Some(usage), Some(usage));
        if self.turn.open_calls.len() < limits::COUNT as usize {
            let usage = usage.max(so_far.unwrap_or_default());
            self.turn.open_calls.insert(author, OpenCall { usage, has_grown: so_far.is_some() });
        }
    }

    /// What has been reported since the last call. A report of zero is still a report.
    pub fn take_new(&mut self) -> Option<Usage> {
        std::mem::take(&mut self.has_news).then(|| {
            let all = self.sum.max(self.running_total.unwrap_or_default());
            all.since(std::mem::replace(&mut self.taken, all))
        })
    }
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
