//! The eleven operations, apart from any binding.

use super::{
    AgentCard, CardRequest, Event, GetTaskRequest, ListPushRequest, ListTasksRequest, PushConfig, PushPage, PushRef,
    SendRequest, Task, TaskPage, TaskRef,
};

/// Reads one message of a known type, from whatever a binding holds.
pub(super) trait Source {
    type Error;
    fn read<T: prost::Message + serde::de::DeserializeOwned + Default>(self) -> Result<T, Self::Error>;
}

/// Writes one message, in whatever form a binding needs.
pub(super) trait Target {
    fn write<T: prost::Message + serde::Serialize>(self, message: &T);
}

macro_rules! operations {
    ($($operation:ident($parameters:ty) = $name:literal, $old_name:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation { $($operation),* }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Request { $($operation($parameters)),* }

        impl Operation {
            /// Each with its method's name in 1.0 and in 0.3.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$operation, $name, $old_name)),*];

            #[inline]
            pub(super) fn read_request<S: Source>(self, source: S) -> Result<Request, S::Error> {
                match self { $(Self::$operation => source.read().map(Request::$operation)),* }
            }
        }

        impl Request {
            pub fn operation(&self) -> Operation {
                match self { $(Self::$operation(_) => Operation::$operation),* }
            }

            pub fn tenant_mut(&mut self) -> &mut String {
                match self { $(Self::$operation(parameters) => &mut parameters.tenant),* }
            }

            pub fn tenant(&self) -> &str {
                match self { $(Self::$operation(parameters) => &parameters.tenant),* }
            }

            #[inline]
            pub(super) fn write(&self, target: impl Target) {
                match self { $(Self::$operation(parameters) => target.write(parameters)),* }
            }
        }
    };
}

operations! {
    Send(SendRequest) = "SendMessage", "message/send";
    Stream(SendRequest) = "SendStreamingMessage", "message/stream";
    GetTask(GetTaskRequest) = "GetTask", "tasks/get";
    ListTasks(ListTasksRequest) = "ListTasks", "";
    Cancel(TaskRef) = "CancelTask", "tasks/cancel";
    Subscribe(TaskRef) = "SubscribeToTask", "tasks/resubscribe";
    CreatePush(PushConfig) = "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set";
    GetPush(PushRef) = "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get";
    ListPush(ListPushRequest) = "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list";
    DeletePush(PushRef) = "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete";
    ExtendedCard(CardRequest) = "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard";
}

impl Operation {
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn is_streaming(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }

    /// Reads the result of any operation but a send, whose result is an event.
    pub(super) fn read_reply<S: Source>(self, source: S) -> Result<Reply, S::Error> {
        match self {
            Self::Send | Self::Stream | Self::Subscribe | Self::GetTask | Self::Cancel => {
                source.read().map(Reply::Task)
            }
            Self::ListTasks => source.read().map(Reply::Tasks),
            Self::CreatePush | Self::GetPush => source.read().map(Reply::Push),
            Self::ListPush => source.read().map(Reply::Pushes),
            Self::DeletePush => Ok(Reply::Empty),
            Self::ExtendedCard => source.read().map(|card| Reply::Card(Box::new(card))),
        }
    }
}

/// The result of an operation that isn't a stream.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Sent(Event),
    Task(Task),
    Tasks(TaskPage),
    Push(PushConfig),
    Pushes(PushPage),
    Card(Box<AgentCard>),
    Empty,
}

impl Reply {
    /// The task or message in it, if it holds one.
    pub fn into_event(self) -> Option<Event> {
        match self {
            Self::Sent(event) => Some(event),
            Self::Task(task) => Some(Event::Task(task)),
            _ => None,
        }
    }

    /// An event isn't a message of its own, so each binding writes that itself.
    pub(super) fn write(&self, target: impl Target) {
        match self {
            Self::Task(task) => target.write(task),
            Self::Tasks(page) => target.write(page),
            Self::Push(config) => target.write(config),
            Self::Pushes(page) => target.write(page),
            Self::Card(card) => target.write(&**card),
            Self::Sent(_) | Self::Empty => target.write(&CardRequest::default()),
        }
    }
}
