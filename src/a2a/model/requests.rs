//! The parameters and results of the operations.

use super::{Message, Struct, Task, TaskState, Timestamp, json};

messages! {
    pub struct SendRequest {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(message, required, tag = "2")] #[serde(deserialize_with = "json::nullable")] pub message: Message,
        #[prost(message, boxed, tag = "3")] pub configuration: Option<Box<SendConfiguration>>,
        #[prost(message, tag = "4")] pub metadata: Option<Struct>,
    }

    pub struct SendConfiguration {
        #[prost(string, repeated, tag = "1")] #[serde(alias = "accepted_output_modes")] pub accepted_output_modes: Vec<String>,
        #[prost(message, tag = "2")]
        #[serde(alias = "task_push_notification_config", alias = "pushNotificationConfig")]
        pub task_push_notification_config: Option<PushConfig>,
        #[prost(int32, optional, tag = "3")] #[serde(alias = "history_length")] pub history_length: Option<i32>,
        #[prost(bool, tag = "4")] #[serde(alias = "return_immediately")] pub return_immediately: bool,
    }

    pub struct GetTaskRequest {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(string, tag = "2")] pub id: String,
        #[prost(int32, optional, tag = "3")] #[serde(alias = "history_length")] pub history_length: Option<i32>,
    }

    pub struct ListTasksRequest {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(string, tag = "2")] #[serde(alias = "context_id")] pub context_id: String,
        #[prost(enumeration = "TaskState", tag = "3")]
        #[serde(with = "json::state", skip_serializing_if = "json::is_zero")]
        pub status: i32,
        #[prost(int32, optional, tag = "4")] #[serde(alias = "page_size")] pub page_size: Option<i32>,
        #[prost(string, tag = "5")] #[serde(alias = "page_token")] pub page_token: String,
        #[prost(int32, optional, tag = "6")] #[serde(alias = "history_length")] pub history_length: Option<i32>,
        #[prost(message, tag = "7")]
        #[serde_with(skip_apply)]
        #[serde(alias = "status_timestamp_after", skip_serializing_if = "Option::is_none")]
        #[serde(serialize_with = "json::timestamp::serialize", deserialize_with = "json::timestamp::strict")]
        pub status_timestamp_after: Option<Timestamp>,
        #[prost(bool, tag = "8")] #[serde(alias = "include_artifacts")] pub include_artifacts: bool,
    }

    /// All of its fields are written, empty or not.
    pub struct TaskPage {
        #[prost(message, repeated, tag = "1")]
        #[serde_with(skip_apply)] #[serde(deserialize_with = "json::nullable")]
        pub tasks: Vec<Task>,
        #[prost(string, tag = "2")]
        #[serde_with(skip_apply)] #[serde(alias = "next_page_token", deserialize_with = "json::nullable")]
        pub next_page_token: String,
        #[prost(int32, optional, tag = "3")] #[serde(alias = "page_size")] pub page_size: Option<i32>,
        #[prost(int32, optional, tag = "4")] #[serde(alias = "total_size")] pub total_size: Option<i32>,
    }

    /// Names a task, to cancel or to subscribe to.
    pub struct TaskRef {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(string, tag = "2")] pub id: String,
    }

    pub struct PushConfig {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(string, tag = "2")] pub id: String,
        #[prost(string, tag = "3")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(string, tag = "4")] pub url: String,
        #[prost(string, tag = "5")] pub token: String,
        #[prost(message, tag = "6")] pub authentication: Option<PushAuthentication>,
    }

    pub struct PushAuthentication {
        #[prost(string, tag = "1")]
        #[serde_with(skip_apply)] #[serde(alias = "schemes", deserialize_with = "json::one_or_first")]
        pub scheme: String,
        #[prost(string, tag = "2")] pub credentials: String,
    }

    /// Names a push configuration, to get or to delete.
    pub struct PushRef {
        #[prost(string, tag = "1")] pub tenant: String,
        #[prost(string, tag = "2")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(string, tag = "3")] pub id: String,
    }

    pub struct ListPushRequest {
        #[prost(string, tag = "1")] #[serde(alias = "task_id")] pub task_id: String,
        #[prost(int32, optional, tag = "2")] #[serde(alias = "page_size")] pub page_size: Option<i32>,
        #[prost(string, tag = "3")] #[serde(alias = "page_token")] pub page_token: String,
        #[prost(string, tag = "4")] pub tenant: String,
    }

    pub struct PushPage {
        #[prost(message, repeated, tag = "1")]
        #[serde_with(skip_apply)] #[serde(deserialize_with = "json::nullable")]
        pub configs: Vec<PushConfig>,
        #[prost(string, tag = "2")] #[serde(alias = "next_page_token")] pub next_page_token: String,
    }

    pub struct CardRequest {
        #[prost(string, tag = "1")] pub tenant: String,
    }
}
