//! The A2A protocol: one model, and a codec for each binding. It knows no scenario and opens no socket.
//!
//! A server turns HTTP into a [`Request`] with [`decode_request`], and answers through the [`Responder`]
//! that comes with it. A client uses [`encode_request`], [`decode_reply`] and an [`EventReader`].
//! Everything is read leniently and written strictly.

mod binding;
mod error;
mod model;
mod operation;
mod signature;

pub use binding::*;
pub use error::{Error, ErrorKind, Fault};
pub use model::*;
pub use operation::{Operation, Reply, Request};
pub use signature::{CardSigner, CardVerifier};
