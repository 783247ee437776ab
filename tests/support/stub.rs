//! A scripted HTTP/1.1 server on loopback that shares no code with hopmeter, and can misbehave in any way.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Heard {
    /// The request line, or a response's status line.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Heard {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.path().parse().unwrap()
    }

    pub fn method(&self) -> String {
        self.json()["method"].as_str().unwrap_or_default().to_owned()
    }

    pub fn message(&self) -> Value {
        self.json()["params"]["message"].clone()
    }

    fn read(reader: &mut impl BufRead) -> Option<Self> {
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let line = lines.next()?;
        let header =
            |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
        let headers: HashMap<_, _> = lines.map_while(header).collect();
        let mut body = Vec::new();
        let unstated = if line.starts_with("HTTP") { u64::MAX } else { 0 };
        reader
            .take(headers.get("content-length").map_or(unstated, |length| length.parse().unwrap()))
            .read_to_end(&mut body)
            .ok()?;
        Some(Self { line, headers, body: String::from_utf8_lossy(&body).into_owned() })
    }
}

/// Makes one request, and reads its response to the end. `None` if there is none.
pub fn try_http(url: &str, method: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<Heard> {
    let rest = url.strip_prefix("http://").unwrap();
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let mut socket = TcpStream::connect(host).ok()?;
    let length = if headers.iter().any(|(name, _)| *name == "content-length") {
        String::new()
    } else {
        format!("content-length: {}\r\n", body.len())
    };
    let headers: String = headers.iter().map(|(name, value)| [name, ": ", value, "\r\n"].concat()).collect();
    let head = format!("{method} /{} HTTP/1.0\r\nhost: {host}\r\n{length}{headers}\r\n", path.trim_start_matches('/'));
    socket.write_all(&[head.as_bytes(), body].concat()).ok()?;
    Heard::read(&mut BufReader::new(socket))
}

pub fn get(url: &str) -> Heard {
    try_http(url, "GET", &[], b"").unwrap()
}

pub const A2A: [(&str, &str); 2] = [("content-type", "application/json"), ("a2a-version", "1.0")];

/// Makes a JSON-RPC call of A2A 1.0.
pub fn rpc(url: &str, method: &str, params: &Value, headers: &[(&str, &str)]) -> Heard {
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    try_http(url, "POST", &[&A2A, headers].concat(), body.to_string().as_bytes()).unwrap()
}

/// The parameters of a send.
pub fn saying(text: &str) -> Value {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    json!({ "message": { "messageId": format!("m{}", SENT.fetch_add(1, SeqCst)), "role": "ROLE_USER", "parts": [{ "text": text }] } })
}

pub fn task(state: &str) -> Value {
    json!({ "task": { "id": "t1", "contextId": "c1", "status": { "state": format!("TASK_STATE_{state}") } } })
}

pub fn update(state: &str) -> Value {
    json!({ "statusUpdate": { "taskId": "t1", "contextId": "c1", "status": { "state": format!("TASK_STATE_{state}") } } })
}

pub fn chunk(text: &str, append: bool) -> Value {
    json!({ "artifactUpdate": { "taskId": "t1", "contextId": "c1", "append": append, "artifact": { "artifactId": "a", "parts": [{ "text": text }] } } })
}

/// A copy of `value` with something put at a dotted path.
pub fn with(mut value: Value, path: &str, put: Value) -> Value {
    *path.split('.').fold(&mut value, |at, key| &mut at[key]) = put;
    value
}

pub fn card(url: &str) -> Value {
    json!({
        "name": "stub", "description": "A stub.", "version": "1",
        "supportedInterfaces": [{ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }],
        "capabilities": { "streaming": true, "pushNotifications": true },
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"], "skills": [],
    })
}

pub fn pause(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

pub struct Exchange<'a> {
    pub heard: Heard,
    /// How many calls came before this one.
    pub number: usize,
    /// How long its connection had been silent.
    pub idled: Duration,
    pub url: &'a str,
    socket: &'a mut TcpStream,
}

impl Exchange<'_> {
    /// Returns whether the caller is still there.
    pub fn write(&mut self, bytes: &str) -> bool {
        self.socket.write_all(bytes.as_bytes()).is_ok()
    }

    pub fn respond(&mut self, status: u16, headers: &str, body: &str) {
        self.write(&format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()));
    }

    pub fn respond_with_bytes(&mut self, headers: &str, body: &[u8]) {
        self.write(&format!("HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n", body.len()));
        let _ = self.socket.write_all(body);
    }

    pub fn json(&mut self, body: &Value) {
        self.respond(200, "content-type: application/json\r\n", &body.to_string());
    }

    pub fn result(&mut self, result: &Value) {
        self.json(&json!({ "jsonrpc": "2.0", "id": self.heard.json()["id"], "result": result }));
    }

    pub fn error(&mut self, code: i32) {
        self.json(
            &json!({ "jsonrpc": "2.0", "id": self.heard.json()["id"], "error": { "code": code, "message": "no" } }),
        );
    }

    pub fn open_stream(&mut self) {
        self.write("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
    }

    /// The empty text ends the stream.
    pub fn stream_text(&mut self, text: &str) -> bool {
        self.write(&format!("{:x}\r\n{text}\r\n", text.len()))
    }

    pub fn event(&mut self, result: &Value) {
        self.stream_text(&format!(
            "data: {}\n\n",
            json!({ "jsonrpc": "2.0", "id": self.heard.json()["id"], "result": result })
        ));
    }

    pub fn stream(&mut self, events: &[Value]) {
        self.open_stream();
        events.iter().for_each(|event| self.event(event));
        self.stream_text("");
    }

    pub fn cut(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Waits for the caller to hang up.
    pub fn hold(&mut self) {
        let _ = self.socket.read(&mut [0]);
    }
}

pub struct Stub {
    pub url: String,
    heard: Arc<Mutex<Vec<Heard>>>,
    most_open: Arc<AtomicUsize>,
}

impl Stub {
    /// An agent with a valid card, whose calls go to `script`.
    pub fn agent(script: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static) -> Self {
        Self::with_card(card, script)
    }

    pub fn with_card(
        card: impl Fn(&str) -> Value + Send + Sync + 'static,
        script: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self::server(move |call| {
            if call.heard.path().contains("/agent-card.json") { call.json(&card(call.url)) } else { script(call) }
        })
    }

    pub fn server(script: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stub = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            heard: Arc::default(),
            most_open: Arc::default(),
        };
        let shared = Arc::new((
            script,
            stub.url.clone(),
            stub.heard.clone(),
            AtomicUsize::new(0),
            stub.most_open.clone(),
            AtomicUsize::new(0),
        ));
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (script, url, all, open, most_open, posts) = &*shared;
                    most_open.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
                    socket.set_nodelay(true).unwrap();
                    let mut reader = BufReader::new(socket.try_clone().unwrap());
                    let mut last = Instant::now();
                    while let Some(heard) = Heard::read(&mut reader) {
                        all.lock().unwrap().push(heard.clone());
                        let number = posts.fetch_add(heard.line.starts_with("POST").into(), SeqCst);
                        script(&mut Exchange { heard, number, idled: last.elapsed(), url, socket: &mut socket });
                        last = Instant::now();
                    }
                    open.fetch_sub(1, SeqCst);
                });
            }
        });
        stub
    }

    pub fn heard(&self) -> Vec<Heard> {
        self.heard.lock().unwrap().clone()
    }

    pub fn posts(&self) -> Vec<Heard> {
        self.heard().into_iter().filter(|heard| heard.line.starts_with("POST")).collect()
    }

    pub fn methods(&self) -> Vec<String> {
        self.posts().iter().map(Heard::method).collect()
    }

    pub fn most_open(&self) -> usize {
        self.most_open.load(SeqCst)
    }
}
