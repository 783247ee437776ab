//! A2A 0.3, where its JSON differs from 1.0's. The model reads most of 0.3 as it is; this writes it.

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use super::{
    add_legacy_shape,
    json::{JsonSource, JsonTarget, write},
    read_card,
};
use crate::a2a::{
    Artifact, Content, Event, Kind, ListPushRequest, Message, Operation, Part, PushConfig, PushPage, PushRef, Reply,
    Request, SendRequest, Struct, Task, TaskStatus, encode_base64,
    json::{AsJson, role, state},
};

/// A value in its 0.3 form.
pub struct Old<'a, T: ?Sized>(pub &'a T);

/// Writes an object's members, leaving out the empty ones.
struct Members<M>(M);

impl<M: SerializeMap> Members<M> {
    fn put(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<Self, M::Error> {
        self.0.serialize_entry(key, value)?;
        Ok(self)
    }

    fn some(self, key: &str, value: Option<impl Serialize>) -> Result<Self, M::Error> {
        match value {
            Some(value) => self.put(key, &value),
            None => Ok(self),
        }
    }

    fn text(self, key: &str, text: &str) -> Result<Self, M::Error> {
        self.some(key, Some(text).filter(|text| !text.is_empty()))
    }

    fn texts(self, key: &str, texts: &[String]) -> Result<Self, M::Error> {
        self.some(key, Some(texts).filter(|texts| !texts.is_empty()))
    }

    fn end(self, metadata: Option<&Struct>) -> Result<M::Ok, M::Error> {
        self.some("metadata", metadata.map(AsJson))?.0.end()
    }
}

macro_rules! old_form {
    ($type:ty, |$value:ident, $members:ident| $body:expr) => {
        impl Serialize for Old<'_, $type> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let ($value, $members) = (self.0, Members(serializer.serialize_map(None)?));
                $body
            }
        }
    };
}

fn list<T>(items: &[T]) -> Vec<Old<'_, T>> {
    items.iter().map(Old).collect()
}

old_form!(Part, |part, members| {
    let file = |key: &str, content: String| {
        let named = [(key, content), ("name", part.filename.clone()), ("mimeType", part.media_type.clone())];
        named
            .into_iter()
            .filter(|(name, text)| *name == key || !text.is_empty())
            .map(|(name, text)| (name.to_owned(), text))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    match &part.content {
        Some(Content::Raw(bytes)) => members.put("kind", "file")?.put("file", &file("bytes", encode_base64(bytes))),
        Some(Content::Url(url)) => members.put("kind", "file")?.put("file", &file("uri", url.clone())),
        Some(Content::Data(data)) => members.put("kind", "data")?.put("data", &data_object(data)),
        _ => members.put("kind", "text")?.put("text", part.as_text().unwrap_or_default()),
    }?
    .end(part.metadata.as_ref())
});

old_form!(Message, |message, members| {
    let members = members
        .put("kind", "message")?
        .put("messageId", &message.message_id)?
        .put("role", role::names(message.role).1)?;
    let members = members
        .text("contextId", &message.context_id)?
        .text("taskId", &message.task_id)?
        .put("parts", &list(&message.parts))?;
    members
        .texts("extensions", &message.extensions)?
        .texts("referenceTaskIds", &message.reference_task_ids)?
        .end(message.metadata.as_ref())
});

old_form!(TaskStatus, |status, members| {
    #[derive(Serialize)]
    struct Time(#[serde(with = "crate::a2a::json::timestamp")] Option<crate::a2a::Timestamp>);
    let members =
        members.put("state", state::names(status.state).1)?.some("message", status.message.as_deref().map(Old))?;
    members.some("timestamp", status.timestamp.map(|time| Time(Some(time))))?.end(None)
});

old_form!(Artifact, |artifact, members| {
    let members = members
        .put("artifactId", &artifact.artifact_id)?
        .text("name", &artifact.name)?
        .text("description", &artifact.description)?;
    members
        .put("parts", &list(&artifact.parts))?
        .texts("extensions", &artifact.extensions)?
        .end(artifact.metadata.as_ref())
});

old_form!(Task, |task, members| {
    let members = members
        .put("kind", "task")?
        .put("id", &task.id)?
        .put("contextId", &task.context_id)?
        .put("status", &Old(&task.status))?;
    let members = members.some("artifacts", Some(list(&task.artifacts)).filter(|all| !all.is_empty()))?;
    members.some("history", Some(list(&task.history)).filter(|all| !all.is_empty()))?.end(task.metadata.as_ref())
});

old_form!(SendRequest, |send, members| {
    let configuration = configuration(send, "pushNotificationConfig");
    members.put("message", &Old(&send.message))?.put("configuration", &configuration)?.end(send.metadata.as_ref())
});

/// 0.3 has room only for an object.
pub fn data_object(data: &crate::a2a::Value) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Object<T> {
        Itself(T),
        Holding { value: T },
    }
    let is_object = matches!(data.kind, Some(Kind::StructValue(_)));
    if is_object { Object::Itself(AsJson(data)) } else { Object::Holding { value: AsJson(data) } }
}

/// `push_key` is the binding's name for the webhook.
pub fn configuration(send: &SendRequest, push_key: &str) -> Value {
    let settings = send.configuration.as_deref().cloned().unwrap_or_default();
    // `blocking` has no stated default, and some servers demand the modes, so both are always sent.
    let mut configuration =
        json!({ "blocking": !settings.return_immediately, "acceptedOutputModes": settings.accepted_output_modes });
    if let Some(length) = settings.history_length {
        configuration["historyLength"] = json!(length);
    }
    if let Some(config) = &settings.task_push_notification_config {
        configuration[push_key] = inner_push(config);
    }
    configuration
}

/// Writes an event as 0.3 has it, and again under its 1.0 member.
pub fn write_event_twice(out: &mut Vec<u8>, event: &Event, ends_stream: bool) {
    let mut bare = Vec::new();
    write_event(&mut bare, event, ends_stream);
    let member = match event {
        Event::Task(_) => "task",
        Event::Message(_) => "message",
        Event::StatusUpdate(_) => "statusUpdate",
        Event::ArtifactUpdate(_) => "artifactUpdate",
    };
    for piece in [b"{\"", member.as_bytes(), b"\":", &bare, b",", &bare[1..]] {
        out.extend_from_slice(piece);
    }
}

/// `ends_stream` is 0.3's `final`.
pub fn write_event(out: &mut Vec<u8>, event: &Event, ends_stream: bool) {
    struct Update<'a>(&'a Event, bool);

    impl Serialize for Update<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let (task_id, context_id) = self.0.ids();
            let members =
                Members(serializer.serialize_map(None)?).put("taskId", task_id)?.put("contextId", context_id)?;
            match self.0 {
                Event::ArtifactUpdate(update) => {
                    let members = members.put("kind", "artifact-update")?.put("artifact", &Old(&update.artifact))?;
                    members.put("append", &update.append)?.put("lastChunk", &update.last_chunk)
                }
                event => {
                    members.put("kind", "status-update")?.some("status", event.status().map(Old))?.put("final", &self.1)
                }
            }?
            .end(self.0.metadata())
        }
    }

    match event {
        Event::Task(task) => write(out, &Old(task)),
        Event::Message(message) => write(out, &Old(message)),
        update => write(out, &Update(update, ends_stream)),
    }
}

pub fn inner_push(config: &PushConfig) -> Value {
    let mut inner = json!(PushConfig { task_id: String::new(), tenant: String::new(), ..config.clone() });
    if let Some(authentication) = inner.get_mut("authentication").and_then(Value::as_object_mut) {
        let scheme = authentication.remove("scheme");
        authentication.insert("schemes".to_owned(), json!([scheme]));
    }
    inner
}

fn outer_push(config: &PushConfig) -> Value {
    json!({ "taskId": config.task_id, "pushNotificationConfig": inner_push(config) })
}

/// The members of 0.3's objects that have no place in the model's.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Moved {
    id: String,
    task_id: String,
    push_notification_config: PushConfig,
    /// HTTP+JSON names the task only here, as `tasks/ID/pushNotificationConfigs/ID`.
    name: Option<String>,
    push_notification_config_id: Option<String>,
    configuration: Option<Waiting>,
}

#[derive(Deserialize)]
struct Waiting {
    blocking: Option<bool>,
}

impl Moved {
    fn push(self) -> PushConfig {
        let named = self.name.as_deref().and_then(|name| name.strip_prefix("tasks/")?.split('/').next());
        PushConfig { task_id: named.map_or(self.task_id, str::to_owned), ..self.push_notification_config }
    }

    fn push_ref(self) -> PushRef {
        PushRef { task_id: self.id, id: self.push_notification_config_id.unwrap_or_default(), ..PushRef::default() }
    }
}

pub fn write_request(out: &mut Vec<u8>, request: &Request) {
    match request {
        Request::Send(send) | Request::Stream(send) => write(out, &Old(send)),
        Request::CreatePush(config) => write(out, &outer_push(config)),
        Request::GetPush(PushRef { task_id, id, .. }) | Request::DeletePush(PushRef { task_id, id, .. }) => {
            write(out, &json!({ "id": task_id, "pushNotificationConfigId": id }));
        }
        Request::ListPush(list) => write(out, &json!({ "id": list.task_id })),
        _ => request.write(JsonTarget(out)),
    }
}

pub fn read_request(operation: Operation, params: &str) -> serde_json::Result<Request> {
    let moved = || serde_json::from_str::<Moved>(params);
    Ok(match operation {
        Operation::CreatePush => Request::CreatePush(moved()?.push()),
        Operation::GetPush => Request::GetPush(moved()?.push_ref()),
        Operation::DeletePush => Request::DeletePush(moved()?.push_ref()),
        Operation::ListPush => {
            Request::ListPush(ListPushRequest { task_id: moved()?.id, ..ListPushRequest::default() })
        }
        _ => {
            let mut request = operation.read_request(JsonSource(params))?;
            if let Request::Send(send) | Request::Stream(send) = &mut request
                && let Some(configuration) = &mut send.configuration
            {
                configuration.return_immediately =
                    moved()?.configuration.and_then(|waiting| waiting.blocking) == Some(false);
            }
            request
        }
    })
}

pub fn write_reply(out: &mut Vec<u8>, reply: &Reply) {
    match reply {
        Reply::Sent(event) => write_event(out, event, true),
        Reply::Task(task) => write(out, &Old(task)),
        Reply::Push(config) => write(out, &outer_push(config)),
        Reply::Pushes(page) => write(out, &page.configs.iter().map(outer_push).collect::<Value>()),
        Reply::Card(card) => {
            let mut card = json!(card);
            add_legacy_shape(&mut card);
            write(out, &card);
        }
        Reply::Tasks(_) | Reply::Empty => write(out, &Value::Null),
    }
}

pub fn read_reply(operation: Operation, result: &str) -> serde_json::Result<Reply> {
    match operation {
        Operation::CreatePush | Operation::GetPush => serde_json::from_str(result).map(Moved::push).map(Reply::Push),
        Operation::ListPush => {
            // JSON-RPC gives a bare list, and HTTP+JSON an object around it.
            let page: Value = serde_json::from_str(result)?;
            let list = if page.is_object() { &page["configs"] } else { &page };
            let configs = Option::<Vec<Moved>>::deserialize(list)?.into_iter().flatten().map(Moved::push).collect();
            Ok(Reply::Pushes(PushPage { configs, ..PushPage::default() }))
        }
        Operation::ExtendedCard => read_card(&serde_json::from_str(result)?).map(|card| Reply::Card(Box::new(card))),
        _ => operation.read_reply(JsonSource(result)),
    }
}
