//! A2A 0.3 over HTTP+JSON, as a client speaks it. It is the ProtoJSON of 0.3's protobuf, so it is close to 1.0.

use hyper::Method;
use serde_json::{Value, json};

use super::{json::write, legacy, rest};
use crate::a2a::{Content, Event, Kind, Part, Request, SendRequest, encode_base64, json::AsJson};

/// Returns the method and the path with its query, and writes any body.
pub fn write_request(out: &mut Vec<u8>, request: &Request) -> (Method, String) {
    let (mut method, mut path) = rest::route_of(request);
    match request {
        Request::Send(send) | Request::Stream(send) => write(out, &send_body(send)),
        Request::Cancel(task) => write(out, &json!({ "name": format!("tasks/{}", task.id) })),
        Request::CreatePush(config) => {
            let (parent, inner) = (format!("tasks/{}", config.task_id), legacy::inner_push(config));
            let name = format!("{parent}/pushNotificationConfigs/{}", config.id);
            let outer = json!({ "name": name, "pushNotificationConfig": inner });
            write(out, &json!({ "parent": parent, "configId": config.id, "config": outer }));
        }
        Request::GetTask(get) => path.extend(get.history_length.map(|length| format!("?historyLength={length}"))),
        Request::Subscribe(_) => method = Method::GET,
        Request::ExtendedCard(_) => path = "/card".to_owned(),
        _ => {}
    }
    (method, format!("/v1{path}"))
}

fn send_body(send: &SendRequest) -> Value {
    let mut message = json!(send.message);
    if let Some(members) = message.as_object_mut() {
        // Servers refuse a member that 0.3 doesn't have.
        members.retain(|name, _| !["parts", "referenceTaskIds"].contains(&name.as_str()));
    }
    message["content"] = send.message.parts.iter().map(part).collect();
    let mut body = json!({ "message": message, "configuration": legacy::configuration(send, "pushNotification") });
    if let Some(metadata) = &send.metadata {
        body["metadata"] = json!(AsJson(metadata));
    }
    body
}

fn part(part: &Part) -> Value {
    let file = |key: &str, content: &str| json!({ "file": { key: content, "mimeType": part.media_type, "name": part.filename } });
    let mut written = match &part.content {
        Some(Content::Raw(bytes)) => file("fileWithBytes", &encode_base64(bytes)),
        Some(Content::Url(url)) => file("fileWithUri", url),
        Some(Content::Data(data)) => json!({ "data": { "data": legacy::data_object(data) } }),
        _ => json!({ "text": part.as_text().unwrap_or_default() }),
    };
    if let Some(metadata) = &part.metadata {
        written["metadata"] = json!(AsJson(metadata));
    }
    written
}

/// A data part holds its object one level further down than in any other dialect.
pub fn unwrap_data(event: &mut Event) {
    let (messages, artifacts) = match event {
        Event::Task(task) => {
            (task.history.iter_mut().chain(task.status.message.as_deref_mut()).collect(), &mut task.artifacts[..])
        }
        Event::Message(message) => (vec![message], &mut [][..]),
        Event::StatusUpdate(update) => (Vec::from_iter(update.status.message.as_deref_mut()), &mut [][..]),
        Event::ArtifactUpdate(update) => (Vec::new(), std::slice::from_mut(&mut update.artifact)),
    };
    let in_messages = messages.into_iter().flat_map(|message| &mut message.parts);
    for part in in_messages.chain(artifacts.iter_mut().flat_map(|artifact| &mut artifact.parts)) {
        if let Some(Content::Data(outer)) = &mut part.content
            && let Some(Kind::StructValue(members)) = &mut outer.kind
            && let Some(inner) = members.fields.remove("data")
        {
            *outer = inner;
        }
    }
}
