//! Reads the events of a stream as its bytes come, in whichever framing the server uses.

use bytes::Bytes;
use hyper::{body::Frame, http::response::Parts};

use super::{
    Dialect, EVENT_STREAM,
    frames::{EventName, GrpcFrames, JsonFrames, SseFrames},
    grpc, has_type, json, legacy_rest,
};
use crate::a2a::{Event, Fault, Operation};

/// Media types that say that a reply is a stream, even where none was asked for.
const STREAM_TYPES: [&str; 5] =
    [EVENT_STREAM, "application/x-ndjson", "application/ndjson", "application/jsonl", "application/json-seq"];

pub struct EventReader {
    dialect: Dialect,
    frames: Frames,
}

enum Frames {
    /// Gateways mislabel streams, so the first byte says which framing it is.
    Undecided,
    Sse(SseFrames),
    Json(JsonFrames),
    Grpc(GrpcFrames),
}

/// Gateways spell these in many ways, as bare words and in small objects.
fn is_heartbeat(data: &[u8]) -> bool {
    const LONGEST: usize = 128;
    let letters: Vec<_> =
        data.iter().take(LONGEST).filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect();
    let says = |word: &[u8]| memchr::memmem::find(&letters, word).is_some();
    data.len() <= LONGEST
        && (letters.is_empty() && data.len() <= 2
            || letters == b"done"
            || says(b"ping")
            || says(b"heartbeat")
            || says(b"keepalive"))
}

impl EventReader {
    pub fn new(dialect: Dialect) -> Self {
        let frames = if dialect == Dialect::Grpc { Frames::Grpc(GrpcFrames::default()) } else { Frames::Undecided };
        Self { dialect, frames }
    }

    /// `None` if the reply is no stream, and so is for [`super::decode_reply`].
    pub fn for_reply(dialect: Dialect, operation: Operation, head: &Parts) -> Option<Self> {
        let is_stream = if has_type(&head.headers, "text/html") {
            false
        } else if dialect == Dialect::Grpc {
            operation.is_streaming() && grpc::fault(&head.headers).is_none()
        } else {
            operation.is_streaming() || STREAM_TYPES.iter().any(|name| has_type(&head.headers, name))
        };
        (is_stream && head.status.is_success()).then(|| Self::new(dialect))
    }

    /// Takes bytes off `input` up to the end of the next event. `None` means that more are needed.
    #[inline]
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        loop {
            let (name, data) = match &mut self.frames {
                Frames::Grpc(frames) => return frames.next(input)?.map(grpc::read_event).transpose(),
                Frames::Sse(frames) => match frames.next(input)? {
                    Some(event) => event,
                    None => return Ok(None),
                },
                Frames::Json(frames) => match frames.next(input)? {
                    Some(data) => (EventName::Protocol, data),
                    None => return Ok(None),
                },
                Frames::Undecided => {
                    if !self.decide(input) {
                        return Ok(None);
                    }
                    continue;
                }
            };
            match json::read_event(data) {
                Ok(mut event) => {
                    if self.dialect == Dialect::Rest03 {
                        legacy_rest::unwrap_data(&mut event);
                    }
                    return Ok(Some(event));
                }
                Err(fault) if !fault.is_malformed() => return Err(fault),
                Err(_) if name == EventName::Error => return Err(json::stream_error(data)),
                // Heartbeats and end marks are no part of A2A.
                Err(_) if name == EventName::Other || is_heartbeat(data) => {}
                Err(fault) => return Err(fault),
            }
        }
    }

    /// Returns whether the first byte that matters has come.
    #[cold]
    fn decide(&mut self, input: &mut &[u8]) -> bool {
        let is_lead_in = |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
        *input = &input[input.iter().take_while(|byte| is_lead_in(byte)).count()..];
        self.frames = match input.first() {
            None => return false,
            Some(b'{' | b'[' | 0x1e) => Frames::Json(JsonFrames::default()),
            Some(_) => Frames::Sse(SseFrames::default()),
        };
        true
    }

    /// The last event of a body that has ended, if its server left off the end of the line.
    pub fn finish(&mut self) -> Result<Option<Event>, Fault> {
        if matches!(self.frames, Frames::Sse(_)) { self.next(&mut &b"\n"[..]) } else { Ok(None) }
    }

    /// Whether the body is bare JSON, which with one event is an ordinary reply.
    pub fn is_json(&self) -> bool {
        matches!(self.frames, Frames::Json(_))
    }

    /// Hands over the events of one frame of a body, until `each` says that it has had enough. `None` is the body's end.
    /// Returns whether to read on.
    #[inline]
    pub fn read_frame(
        &mut self,
        frame: Option<&Frame<Bytes>>,
        mut each: impl FnMut(Event) -> bool,
    ) -> Result<bool, Fault> {
        let Some(frame) = frame else {
            if let Some(last) = self.finish()? {
                each(last);
            }
            return Ok(false);
        };
        let Some(data) = frame.data_ref() else {
            return frame.trailers_ref().and_then(grpc::fault).map_or(Ok(false), Err);
        };
        let mut input = &data[..];
        while let Some(event) = self.next(&mut input)? {
            if !each(event) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
