//! An echo agent on the official A2A Rust SDK, for use as a test peer.

use std::{error::Error, net::Ipv4Addr, process::ExitCode, sync::Arc};

use a2a::{
    A2AError, AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Artifact, Message, Part, StreamResponse,
    TRANSPORT_PROTOCOL_HTTP_JSON, TRANSPORT_PROTOCOL_JSONRPC, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard,
    agent_card::agent_card_router, jsonrpc::jsonrpc_router, rest::rest_router,
};
use axum::serve::ListenerExt;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::{net::TcpListener, runtime::Builder};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: agent [--port N] [--single-thread] [--keep-tasks N]";

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

#[derive(Default)]
struct Options {
    port: u16,
    single_thread: bool,
    keep_tasks: Option<usize>,
}

impl Options {
    fn parse(mut args: impl Iterator<Item = String>) -> Option<Self> {
        let mut options = Self::default();
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--port" => options.port = args.next()?.parse().ok()?,
                "--single-thread" => options.single_thread = true,
                "--keep-tasks" => options.keep_tasks = Some(args.next()?.parse().ok()?),
                _ => return None,
            }
        }
        Some(options)
    }
}

struct Echo;

impl AgentExecutor for Echo {
    fn execute(&self, ctx: ExecutorContext) -> Events {
        let text = ctx.message.as_ref().and_then(Message::text).unwrap_or("");
        let chunks = text.strip_prefix("stream ").and_then(|n| n.parse().ok());
        if let Some(chunks) = chunks {
            return stream_chunks(ctx, chunks);
        }
        let reply = artifact(a2a::new_artifact_id(), text);
        let done = task(ctx, TaskState::Completed, Some(vec![reply]));
        stream::iter([Ok(done)]).boxed()
    }

    fn cancel(&self, ctx: ExecutorContext) -> Events {
        stream::iter([Ok(status_update(&ctx, TaskState::Canceled))]).boxed()
    }
}

/// A working task, `count` chunks of one artifact, then the completed status.
fn stream_chunks(ctx: ExecutorContext, count: usize) -> Events {
    let (task_id, context_id) = ctx.task_info();
    let artifact_id = a2a::new_artifact_id();
    let chunks = (0..count).map(move |i| {
        StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
            task_id: task_id.clone(),
            context_id: context_id.clone(),
            artifact: artifact(artifact_id.clone(), format!("chunk {i} ")),
            append: Some(i > 0),
            last_chunk: Some(i + 1 == count),
            metadata: None,
        })
    });
    let last = status_update(&ctx, TaskState::Completed);
    let first = task(ctx, TaskState::Working, None);
    stream::iter([first].into_iter().chain(chunks).chain([last]))
        .then(|event| async {
            // The SDK buffers 32 events and fails the stream when its reader falls further
            // behind, so let the connection drain between events.
            tokio::task::yield_now().await;
            Ok(event)
        })
        .boxed()
}

fn task(ctx: ExecutorContext, state: TaskState, artifacts: Option<Vec<Artifact>>) -> StreamResponse {
    StreamResponse::Task(Task {
        id: ctx.task_id,
        context_id: ctx.context_id,
        status: status(state),
        artifacts,
        history: ctx.message.map(|message| vec![message]),
        metadata: None,
    })
}

fn status_update(ctx: &ExecutorContext, state: TaskState) -> StreamResponse {
    let (task_id, context_id) = ctx.task_info();
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status: status(state), metadata: None })
}

fn status(state: TaskState) -> TaskStatus {
    TaskStatus { state, message: None, timestamp: Some(chrono::Utc::now()) }
}

fn artifact(artifact_id: String, text: impl Into<String>) -> Artifact {
    Artifact {
        artifact_id,
        name: None,
        description: None,
        parts: vec![Part::text(text)],
        metadata: None,
        extensions: None,
    }
}

fn agent_card(base_url: &str) -> AgentCard {
    AgentCard {
        name: env!("CARGO_PKG_NAME").into(),
        description: env!("CARGO_PKG_DESCRIPTION").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        supported_interfaces: vec![
            AgentInterface::new(format!("{base_url}/"), TRANSPORT_PROTOCOL_JSONRPC),
            AgentInterface::new(format!("{base_url}/rest"), TRANSPORT_PROTOCOL_HTTP_JSON),
        ],
        capabilities: AgentCapabilities { streaming: Some(true), ..Default::default() },
        default_input_modes: vec!["text/plain".into()],
        default_output_modes: vec!["text/plain".into()],
        skills: vec![AgentSkill {
            id: "echo".into(),
            name: "Echo".into(),
            description: "Echoes the text; `stream N` gives N artifact chunks.".into(),
            tags: vec!["test".into()],
            examples: None,
            input_modes: None,
            output_modes: None,
            security_requirements: None,
        }],
        provider: None,
        documentation_url: None,
        icon_url: None,
        security_schemes: None,
        security_requirements: None,
        signatures: None,
    }
}

async fn serve(options: &Options) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
    let base_url = format!("http://{}", listener.local_addr()?);
    let card = agent_card(&base_url);

    let mut store = InMemoryTaskStore::new();
    if let Some(limit) = options.keep_tasks {
        store = store.with_terminal_task_limit(limit);
    }
    let handler = Arc::new(DefaultRequestHandler::new(Echo, store).with_capabilities(card.capabilities.clone()));
    let app = jsonrpc_router(handler.clone())
        .nest("/rest", rest_router(handler))
        .merge(agent_card_router(Arc::new(StaticAgentCard::new(card))));

    println!("listening on {base_url}");
    // Without TCP_NODELAY, small stream events wait on the client's delayed ACK.
    let listener = listener.tap_io(|tcp| {
        let _ = tcp.set_nodelay(true);
    });
    Ok(axum::serve(listener, app).await?)
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let mut builder = if options.single_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build()?.block_on(serve(options))
}

fn main() -> ExitCode {
    let Some(options) = Options::parse(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
