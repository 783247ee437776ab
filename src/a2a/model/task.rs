//! Tasks, messages, artifacts and the events of a stream.

use serde::Serialize;

use super::{Part, Struct, Timestamp, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum TaskState {
    /// Also any state that this version doesn't know.
    Unspecified = 0,
    Submitted = 1,
    Working = 2,
    Completed = 3,
    Failed = 4,
    Canceled = 5,
    InputRequired = 6,
    Rejected = 7,
    AuthRequired = 8,
}

impl TaskState {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    pub fn ends_turn(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Role {
    Unspecified = 0,
    User = 1,
    Agent = 2,
}

messages! {
    pub struct Message {
        #[prost(string, tag = "1")] #[serde(alias = "message_id")] pub message_id: String,
        #[prost(string, tag = "2")] #[serde(alias = "context_id")] pub context_id: String,
        #[prost(string, tag = "3")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(enumeration = "Role", tag = "4")] #[serde(with = "json::role")] pub role: i32,
        #[prost(message, repeated, tag = "5")] #[serde(alias = "content")] pub parts: Vec<Part>,
        #[prost(message, tag = "6")] pub metadata: Option<Struct>,
        #[prost(string, repeated, tag = "7")] pub extensions: Vec<String>,
        #[prost(string, repeated, tag = "8")] #[serde(alias = "reference_task_ids")] pub reference_task_ids: Vec<String>,
    }

    pub struct Task {
        #[prost(string, tag = "1")] pub id: String,
        #[prost(string, tag = "2")] #[serde(alias = "context_id")] pub context_id: String,
        #[prost(message, required, tag = "3")] pub status: TaskStatus,
        #[prost(message, repeated, tag = "4")] pub artifacts: Vec<Artifact>,
        #[prost(message, repeated, tag = "5")] pub history: Vec<Message>,
        #[prost(message, tag = "6")] pub metadata: Option<Struct>,
    }

    pub struct TaskStatus {
        #[prost(enumeration = "TaskState", tag = "1")] #[serde(with = "json::state")] pub state: i32,
        #[prost(message, boxed, tag = "2")] pub message: Option<Box<Message>>,
        #[prost(message, tag = "3")] pub timestamp: Option<Timestamp>,
    }

    pub struct Artifact {
        #[prost(string, tag = "1")] #[serde(alias = "artifact_id")] pub artifact_id: String,
        #[prost(string, tag = "2")] pub name: String,
        #[prost(string, tag = "3")] pub description: String,
        #[prost(message, repeated, tag = "4")] pub parts: Vec<Part>,
        #[prost(message, tag = "5")] pub metadata: Option<Struct>,
        #[prost(string, repeated, tag = "6")] pub extensions: Vec<String>,
    }

    pub struct StatusUpdate {
        #[prost(string, tag = "1")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(string, tag = "2")] #[serde(alias = "context_id")] pub context_id: String,
        #[prost(message, required, tag = "3")] pub status: TaskStatus,
        #[prost(message, tag = "4")] pub metadata: Option<Struct>,
    }

    pub struct ArtifactUpdate {
        #[prost(string, tag = "1")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(string, tag = "2")] #[serde(alias = "context_id")] pub context_id: String,
        #[prost(message, required, tag = "3")] pub artifact: Artifact,
        #[prost(bool, tag = "4")] pub append: bool,
        #[prost(bool, tag = "5")] #[serde(alias = "last_chunk")] pub last_chunk: bool,
        #[prost(message, tag = "6")] pub metadata: Option<Struct>,
    }
}

/// An event of a stream or a webhook. The reply to a send is one of the first two.
#[derive(Clone, PartialEq, prost::Oneof, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    #[prost(message, tag = "1")]
    Task(Task),
    #[prost(message, tag = "2")]
    Message(Message),
    #[prost(message, tag = "3")]
    StatusUpdate(StatusUpdate),
    #[prost(message, tag = "4")]
    ArtifactUpdate(ArtifactUpdate),
}

impl Message {
    /// The text parts, joined with no separator.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }
}

impl Event {
    pub fn status(&self) -> Option<&TaskStatus> {
        match self {
            Self::Task(Task { status, .. }) | Self::StatusUpdate(StatusUpdate { status, .. }) => Some(status),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }

    /// The task's id and the context's.
    pub fn ids(&self) -> (&str, &str) {
        match self {
            Self::Task(Task { id: task_id, context_id, .. })
            | Self::Message(Message { task_id, context_id, .. })
            | Self::StatusUpdate(StatusUpdate { task_id, context_id, .. })
            | Self::ArtifactUpdate(ArtifactUpdate { task_id, context_id, .. }) => (task_id, context_id),
        }
    }

    pub fn metadata(&self) -> Option<&Struct> {
        match self {
            Self::Task(Task { metadata, .. })
            | Self::Message(Message { metadata, .. })
            | Self::StatusUpdate(StatusUpdate { metadata, .. })
            | Self::ArtifactUpdate(ArtifactUpdate { metadata, .. }) => metadata.as_ref(),
        }
    }
}
