//! Splits a body into server-sent events or gRPC messages, however its bytes were split on the way.

use crate::{a2a::Fault, limits};

#[derive(Default)]
pub struct SseFrames {
    /// The start of a line whose end hasn't come.
    line: Vec<u8>,
    /// The event's data so far, each line followed by a line feed.
    data: Vec<u8>,
    /// `data` was handed out and is to be cleared.
    delivered: bool,
    after_cr: bool,
    past_first_line: bool,
}

impl SseFrames {
    /// Takes bytes off `input` up to the end of the next event, and returns its data.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Fault> {
        if std::mem::take(&mut self.delivered) {
            self.data.clear();
        }
        while !input.is_empty() {
            if std::mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', input);
            if self.line.len() + self.data.len() + end.unwrap_or(input.len()) > limits::MESSAGE_BYTES {
                return Err(Fault::oversized());
            }
            let Some(end) = end else {
                self.line.extend_from_slice(std::mem::take(input));
                break;
            };
            let mut line = &input[..end];
            self.after_cr = input[end] == b'\r';
            *input = &input[end + 1..];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            if !std::mem::replace(&mut self.past_first_line, true) {
                line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            }
            let ends_event = line.is_empty();
            if let Some(value) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            }
            self.line.clear();
            if ends_event && !self.data.trim_ascii().is_empty() {
                self.delivered = true;
                return Ok(Some(&self.data[..self.data.len() - 1]));
            } else if ends_event {
                self.data.clear();
            }
        }
        Ok(None)
    }
}

/// A flag byte and a four-byte length.
pub const GRPC_PREFIX: usize = 5;

#[derive(Default)]
pub struct GrpcFrames {
    frame: Vec<u8>,
    delivered: bool,
}

impl GrpcFrames {
    /// Takes bytes off `input` up to the end of the next message, and returns it.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Fault> {
        if std::mem::take(&mut self.delivered) {
            self.frame.clear();
        }
        if !self.fill(input, GRPC_PREFIX) {
            return Ok(None);
        }
        let whole = GRPC_PREFIX + grpc_length(&self.frame)?;
        self.delivered = self.fill(input, whole);
        Ok(self.delivered.then(|| &self.frame[GRPC_PREFIX..]))
    }

    fn fill(&mut self, input: &mut &[u8], wanted: usize) -> bool {
        let (taken, rest) = input.split_at(wanted.saturating_sub(self.frame.len()).min(input.len()));
        self.frame.extend_from_slice(taken);
        *input = rest;
        self.frame.len() >= wanted
    }
}

/// The length that a frame's prefix announces.
pub fn grpc_length(frame: &[u8]) -> Result<usize, Fault> {
    match *frame {
        [0, a, b, c, d, ..] => Some(u32::from_be_bytes([a, b, c, d]) as usize)
            .filter(|&length| length <= limits::MESSAGE_BYTES)
            .ok_or_else(Fault::oversized),
        [1, _, _, _, _, ..] => Err(Fault::malformed("the gRPC message is compressed, which was not offered")),
        _ => Err(Fault::malformed("this is not a gRPC frame")),
    }
}
