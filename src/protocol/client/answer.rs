//! What a task has said, wherever its agent put the words.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::{
    a2a::{Artifact, Content, Event, Message, Part, Role},
    base::limits,
};

#[derive(Default)]
pub struct Answer {
    /// Something has come that a person would be shown.
    pub has_begun: bool,
    /// The text of the latest status message, or of a lone message.
    pub said: String,
    /// By id. Their text, and the messages', is kept only for checks.
    artifacts: IndexMap<String, String, FxBuildHasher>,
    /// All the agent's messages, end to end, since some agents send a word in each.
    messages: String,
    kept_bytes: usize,
    pub keeps_text: bool,
    pub stray_appends: u64,
}

/// Data parts count as their JSON, so that a check can look inside them.
fn text_of(parts: &[Part]) -> String {
    let text = |part: &Part| match &part.content {
        _ if part.is_internal() => None,
        Some(Content::Text(text)) => Some(text.clone()),
        Some(Content::Data(_)) => Some(serde_json::to_value(part).ok()?["data"].to_string()),
        _ => None,
    };
    parts.iter().filter_map(text).collect()
}

fn is_shown(part: &Part) -> bool {
    match &part.content {
        _ if part.is_internal() => false,
        Some(Content::Text(text)) => !text.trim().is_empty(),
        content => content.is_some(),
    }
}

/// A status that isn't the last may carry data about the agent's progress, which is no answer.
fn is_spoken(message: &Message, ends_turn: bool) -> bool {
    message.role() != Role::User
        && message.parts.iter().any(|part| is_shown(part) && (ends_turn || part.as_text().is_some()))
}

/// Whether an event brings a piece of the answer.
pub fn brings_words(event: &Event) -> bool {
    let in_artifact = |artifact: &Artifact| artifact.parts.iter().any(is_shown);
    let in_status = event.status().is_some_and(|status| {
        status.message.as_ref().is_some_and(|message| is_spoken(message, status.state().ends_turn()))
    });
    match event {
        Event::Message(message) => is_spoken(message, true),
        Event::ArtifactUpdate(update) => in_artifact(&update.artifact),
        Event::StatusUpdate(_) => in_status,
        Event::Task(task) => {
            in_status
                || task.artifacts.iter().any(in_artifact)
                || latest_turn(&task.history).iter().any(|message| is_spoken(message, false))
        }
    }
}

/// What the agent has said since the user last did.
fn latest_turn(history: &[Message]) -> &[Message] {
    &history[history.iter().rposition(|message| message.role() == Role::User).map_or(0, |last| last + 1)..]
}

impl Answer {
    pub fn start_turn(&mut self) {
        self.messages.clear();
    }

    /// `is_current` is false for a status that a later one has overtaken.
    pub fn see(&mut self, event: &Event, is_current: bool) {
        self.has_begun = self.has_begun || brings_words(event);
        let message = match event {
            Event::Message(message) => Some(message),
            Event::ArtifactUpdate(update) => return self.see_artifact(&update.artifact, update.append),
            Event::StatusUpdate(update) => update.status.message.as_deref(),
            Event::Task(task) => {
                if self.keeps_text || !task.status.state().is_terminal() {
                    for artifact in &task.artifacts {
                        self.see_artifact(artifact, false);
                    }
                }
                let history = latest_turn(&task.history);
                if self.keeps_text && is_current && !history.is_empty() {
                    self.messages = history.iter().map(|message| text_of(&message.parts)).collect();
                }
                task.status.message.as_deref()
            }
        };
        if !is_current {
            return;
        }
        self.said = message.map(|message| text_of(&message.parts)).unwrap_or_default();
        // Some agents echo the prompt in their first status.
        let is_agents = message.is_some_and(|message| message.role() != Role::User);
        let is_known = matches!(event, Event::Task(_)) && self.messages.ends_with(&self.said);
        if self.keeps_text && is_agents && !is_known && self.messages.len() < limits::MESSAGE_BYTES {
            self.messages.push_str(&self.said);
        }
    }

    fn see_artifact(&mut self, artifact: &Artifact, append: bool) {
        const MOST_ARTIFACTS: usize = 100_000;
        if !self.artifacts.contains_key(&artifact.artifact_id) {
            if self.artifacts.len() >= MOST_ARTIFACTS {
                return;
            }
            self.stray_appends += u64::from(append);
            self.artifacts.insert(artifact.artifact_id.clone(), String::new());
        }
        if self.keeps_text && self.kept_bytes < limits::MESSAGE_BYTES {
            let (kept, text) = (&mut self.artifacts[&artifact.artifact_id], text_of(&artifact.parts));
            if !append {
                self.kept_bytes -= std::mem::take(kept).len();
            }
            self.kept_bytes += text.len();
            kept.push_str(&text);
        }
    }

    /// The texts in which the answer may be: the artifacts and then the last status, and the agent's messages.
    pub fn texts(&self) -> Vec<String> {
        let pieces: Vec<_> =
            self.artifacts.values().chain([&self.said]).filter(|text| !text.is_empty()).cloned().collect();
        let mut texts = vec![pieces.join("\n"), self.messages.clone()];
        texts.retain(|text| !text.is_empty());
        if texts.is_empty() { vec![String::new()] } else { texts }
    }
}
