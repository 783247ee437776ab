//! The wire formats of model providers and of MCP, with no I/O: one model of a call, and a thin codec for each format.

mod answer;
mod cache;
mod embeddings;
mod error;
mod format;
pub mod mcp;
mod meter;
mod mock;
mod prices;
mod prompt;
mod route;
mod sample;

pub use self::{
    answer::{Answer, AnswerStream, Content},
    cache::PrefixCache,
    embeddings::Embeddings,
    error::Error,
    format::Format,
    meter::{Meter, Reading},
    mock::decide,
    prices::{PriceList, provider_of},
    prompt::{Glance, Prompt, check_depth, tokens_in},
    route::{Operation, Route},
    sample::{Hints, sample},
};
