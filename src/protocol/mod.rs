//! A2A's task logic at both ends, as state machines with no I/O and no clock.
//!
//! [`server`] turns the engine's updates into the protocol's tasks and events, and [`client`] turns those back into
//! the engine's statuses. The live driver only moves their bytes.

pub mod client;
pub mod metadata;
mod propagator;
pub mod server;
mod tag;
#[cfg(test)]
mod tests;

pub use self::propagator::{Propagator, TraceIds};
use crate::{
    a2a::{self, Content, Dialect},
    scenario::{self, Binding, Body, Serving, Version},
};
pub use tag::Tag;

/// What a mock serves, in its card's order.
pub fn dialects(serving: &Serving) -> impl Iterator<Item = Dialect> {
    let current =
        serving.bindings.iter().filter(|_| serving.versions.contains(&Version::V1)).map(|binding| match binding {
            Binding::JsonRpc => Dialect::JsonRpc,
            Binding::Rest => Dialect::Rest,
            Binding::Grpc => Dialect::Grpc,
        });
    current.chain(serving.versions.contains(&Version::V03).then_some(Dialect::JsonRpc03))
}

/// A scenario's part, as the protocol has it.
pub fn wire_part(part: &scenario::Part) -> a2a::Part {
    let content = match &part.body {
        Body::Text(text) => Content::Text(text.clone()),
        Body::Data(json) => Content::Data(a2a::value_from_json(json)),
        Body::Raw(bytes) => Content::Raw(bytes.clone()),
        Body::Url(url) => Content::Url(url.clone()),
    };
    a2a::Part {
        content: Some(content),
        metadata: None,
        filename: part.filename.clone(),
        media_type: part.media_type.clone(),
    }
}
