//! A closed loop on the official A2A Rust client, which parses every reply and fails unless its task completed.
//!
//! Usage: `client URL USERS REQUESTS_EACH TEXT`. A text that starts with `stream` is sent as a stream.

use a2a::{Message, Part, Role, SendMessageRequest, SendMessageResponse, StreamResponse, TaskState};
use a2a_client::{A2AClient, jsonrpc::JsonRpcTransport};
use futures::StreamExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn user(url: String, requests: u64, text: String) {
    let client = A2AClient::new(JsonRpcTransport::new(reqwest::Client::new(), url));
    for _ in 0..requests {
        let message = Message::new(Role::User, vec![Part::text(text.clone())]);
        let request = SendMessageRequest { message, configuration: None, metadata: None, tenant: None };
        let mut state = None;
        if text.starts_with("stream") {
            let mut events = client.send_streaming_message(&request).await.expect("the stream opens");
            while let Some(event) = events.next().await {
                if let StreamResponse::StatusUpdate(update) = event.expect("the event is valid") {
                    state = Some(update.status.state);
                }
            }
        } else if let SendMessageResponse::Task(task) = client.send_message(&request).await.expect("the send succeeds")
        {
            state = Some(task.status.state);
        }
        assert_eq!(state, Some(TaskState::Completed));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, url, users, requests, text] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: client URL USERS REQUESTS_EACH TEXT");
    };
    let start = |_| tokio::spawn(user(url.clone(), requests.parse().expect("a count"), text.clone()));
    for user in (0..users.parse::<u32>().expect("a count")).map(start).collect::<Vec<_>>() {
        user.await.expect("every task completes");
    }
}
