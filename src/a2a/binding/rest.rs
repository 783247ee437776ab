//! The routes of HTTP+JSON.

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{self, JsonSource, JsonTarget};
use crate::a2a::{Error, ErrorKind, Operation, Request, error::grpc_name, operation::Source};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const CONFIGS: &str = "pushNotificationConfigs";

/// Text as one segment of a path.
pub fn escape(segment: &str) -> impl std::fmt::Display {
    utf8_percent_encode(segment, ESCAPED)
}

/// An operation, with the task and the configuration that its path names.
fn route<'a>(method: &Method, path: &'a str) -> Option<(Operation, &'a str, &'a str)> {
    let mut segments = path.trim_matches('/').split('/');
    let segments = [(); 5].map(|()| segments.next());
    Some(match (method.as_str(), segments) {
        ("POST", [Some("message:send"), None, ..]) => (Operation::Send, "", ""),
        ("POST", [Some("message:stream"), None, ..]) => (Operation::Stream, "", ""),
        ("GET", [Some("extendedAgentCard"), None, ..]) => (Operation::ExtendedCard, "", ""),
        ("GET", [Some("tasks"), None, ..]) => (Operation::ListTasks, "", ""),
        (method, [Some("tasks"), Some(task), None, ..]) => match (method, task.rsplit_once(':')) {
            ("POST", Some((task, "cancel"))) => (Operation::Cancel, task, ""),
            ("POST" | "GET", Some((task, "subscribe"))) => (Operation::Subscribe, task, ""),
            ("GET", _) => (Operation::GetTask, task, ""),
            _ => return None,
        },
        ("POST", [Some("tasks"), Some(task), Some(CONFIGS), None, _]) => (Operation::CreatePush, task, ""),
        ("GET", [Some("tasks"), Some(task), Some(CONFIGS), None, _]) => (Operation::ListPush, task, ""),
        ("GET", [Some("tasks"), Some(task), Some(CONFIGS), Some(config), None]) => (Operation::GetPush, task, config),
        ("DELETE", [Some("tasks"), Some(task), Some(CONFIGS), Some(config), None]) => {
            (Operation::DeletePush, task, config)
        }
        _ => return None,
    })
}

struct QuerySource<'a>(&'a str);

impl Source for QuerySource<'_> {
    type Error = serde_urlencoded::de::Error;

    fn read<T: DeserializeOwned>(self) -> Result<T, Self::Error> {
        serde_urlencoded::from_str(self.0)
    }
}

/// `path` is what follows the interface's address. It may start with a tenant.
pub fn read_request(method: &Method, path: &str, query: &str, body: &[u8]) -> Result<Request, Error> {
    let after_tenant =
        || path.trim_start_matches('/').split_once('/').and_then(|(tenant, rest)| Some((tenant, route(method, rest)?)));
    let Some((tenant, (operation, task, config))) = route(method, path).map(|route| ("", route)).or_else(after_tenant)
    else {
        return Err(ErrorKind::MethodNotFound.because(format_args!("there is no route {method} {path}")));
    };
    let mut request = if body.is_empty() {
        operation.read_request(QuerySource(query)).map_err(|error| ErrorKind::InvalidParams.because(error))?
    } else {
        let text = json::text(body).ok().filter(|text| text.trim_start().starts_with('{'));
        let text = text.ok_or_else(|| ErrorKind::Parse.because("the body must be one JSON object"))?;
        operation.read_request(JsonSource(text)).map_err(|error| ErrorKind::InvalidParams.because(error))?
    };
    let decoded = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    if !tenant.is_empty() {
        *request.tenant_mut() = decoded(tenant);
    }
    match &mut request {
        Request::GetTask(get) => get.id = decoded(task),
        Request::Cancel(named) | Request::Subscribe(named) => named.id = decoded(task),
        Request::CreatePush(create) => create.task_id = decoded(task),
        Request::ListPush(list) => list.task_id = decoded(task),
        Request::GetPush(named) | Request::DeletePush(named) => {
            (named.task_id, named.id) = (decoded(task), decoded(config))
        }
        _ => {}
    }
    Ok(request)
}

pub fn route_of(request: &Request) -> (Method, String) {
    let configs = |task: &str| format!("/tasks/{}/{CONFIGS}", escape(task));
    match request {
        Request::Send(_) => (Method::POST, "/message:send".to_owned()),
        Request::Stream(_) => (Method::POST, "/message:stream".to_owned()),
        Request::GetTask(get) => (Method::GET, format!("/tasks/{}", escape(&get.id))),
        Request::ListTasks(_) => (Method::GET, "/tasks".to_owned()),
        Request::Cancel(task) => (Method::POST, format!("/tasks/{}:cancel", escape(&task.id))),
        Request::Subscribe(task) => (Method::POST, format!("/tasks/{}:subscribe", escape(&task.id))),
        Request::CreatePush(config) => (Method::POST, configs(&config.task_id)),
        Request::ListPush(list) => (Method::GET, configs(&list.task_id)),
        Request::GetPush(named) => (Method::GET, format!("{}/{}", configs(&named.task_id), escape(&named.id))),
        Request::DeletePush(named) => (Method::DELETE, format!("{}/{}", configs(&named.task_id), escape(&named.id))),
        Request::ExtendedCard(_) => (Method::GET, "/extendedAgentCard".to_owned()),
    }
}

/// Returns the method and the path with its query, and writes any body.
pub fn write_request(out: &mut Vec<u8>, request: &Request) -> (Method, String) {
    let (method, mut path) = route_of(request);
    if !request.tenant().is_empty() {
        path = format!("/{}{path}", escape(request.tenant()));
    }
    request.write(JsonTarget(out));
    if method != Method::POST {
        let mut fields: serde_json::Map<String, Value> =
            serde_json::from_slice(&std::mem::take(out)).unwrap_or_default();
        fields.retain(|name, _| !["tenant", "id", "taskId"].contains(&name.as_str()));
        if !fields.is_empty() {
            path = format!("{path}?{}", serde_urlencoded::to_string(fields).unwrap_or_default());
        }
    }
    (method, path)
}

pub fn write_error(out: &mut Vec<u8>, error: &Error, original: bool) {
    let (status, grpc) = error.kind.statuses(original);
    let details = error.kind.details().unwrap_or(json!([]));
    json::write(
        out,
        &json!({ "error": { "code": status.as_u16(), "status": grpc_name(grpc), "message": error.message, "details": details } }),
    );
}
