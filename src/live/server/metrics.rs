//! Answers Prometheus' scrapes on a thread of their own, so that no request waits for one.

use std::sync::Arc;

use super::respond::{self, HttpResult};
use crate::{
    http::{Body, Cut},
    live::shared::Shared,
    report::prometheus,
};

pub const METRICS_PATH: &str = "/metrics";

pub async fn scrape(shared: Arc<Shared>) -> HttpResult {
    let render = move || {
        let mut so_far = shared.snapshot()?;
        so_far.agents.retain(|name, _| shared.serves_named(name));
        Some(prometheus::metrics(&so_far, shared.has_load))
    };
    let page = tokio::task::spawn_blocking(render).await.ok().flatten().ok_or(Cut)?;
    Ok(respond::typed(prometheus::CONTENT_TYPE, Body::of(page)))
}
