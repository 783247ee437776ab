//! Splits a body into server-sent events or gRPC messages, however its bytes were split on the way.

use crate::{a2a::Fault, limits};

const DATA: &[u8] = b"data:";

#[derive(Default)]
pub struct SseFrames {
    /// The event's data lines so far, and then the start of a line whose end hasn't come. The data is JSON, so a
    /// line's field name is blanked where it stands, and nothing is copied twice.
    buffer: Vec<u8>,
    line_start: usize,
    /// `buffer` was handed out and is to be cleared.
    delivered: bool,
    after_cr: bool,
    past_first_line: bool,
}

/// The data of an event that is one whole line at the start of `input`, as most are, and what follows it.
#[inline]
fn one_line_event(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let value = input.strip_prefix(DATA)?;
    let (data, rest) = value.split_at(memchr::memchr2(b'\n', b'\r', value)?);
    let rest = rest.strip_prefix(b"\n\n").or_else(|| rest.strip_prefix(b"\r\n\r\n"))?;
    Some((data.trim_ascii(), rest)).filter(|(data, _)| (1..=limits::MESSAGE_BYTES).contains(&data.len()))
}

impl SseFrames {
    /// Takes bytes off `input` up to the end of the next event, and returns its data.
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<&'a [u8]>, Fault> {
        if std::mem::take(&mut self.delivered) {
            self.buffer.clear();
        }
        if self.buffer.is_empty()
            && let Some((data, rest)) = one_line_event(input)
        {
            (*input, self.after_cr, self.past_first_line) = (rest, false, true);
            return Ok(Some(data));
        }
        while !input.is_empty() {
            if std::mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
                continue;
            }
            let (piece, rest) = input.split_at(memchr::memchr2(b'\n', b'\r', input).unwrap_or(input.len()));
            if self.buffer.len() + piece.len() > limits::MESSAGE_BYTES {
                return Err(Fault::oversized());
            }
            self.buffer.extend_from_slice(piece);
            *input = rest.get(1..).unwrap_or_default();
            self.after_cr = rest.first() == Some(&b'\r');
            if !rest.is_empty() && self.end_line() {
                self.delivered = true;
                return Ok(Some(self.buffer.trim_ascii()));
            }
        }
        Ok(None)
    }

    /// Returns whether the line ends an event that has data.
    fn end_line(&mut self) -> bool {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        if !std::mem::replace(&mut self.past_first_line, true) && self.buffer.starts_with(MARK) {
            self.buffer.drain(..MARK.len());
        }
        let line = &mut self.buffer[self.line_start..];
        if line.is_empty() {
            self.line_start = 0;
            self.buffer.truncate(self.buffer.trim_ascii_end().len());
            return !self.buffer.is_empty();
        } else if line.starts_with(DATA) {
            line[..DATA.len()].fill(b' ');
            self.buffer.push(b'\n');
            self.line_start = self.buffer.len();
        }
        self.buffer.truncate(self.line_start);
        false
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
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<&'a [u8]>, Fault> {
        if std::mem::take(&mut self.delivered) {
            self.frame.clear();
        }
        if self.frame.is_empty()
            && input.len() >= GRPC_PREFIX
            && let Some((whole, rest)) = input.split_at_checked(GRPC_PREFIX + grpc_length(input)?)
        {
            *input = rest;
            return Ok(Some(&whole[GRPC_PREFIX..]));
        }
        if !self.fill(input, GRPC_PREFIX) {
            return Ok(None);
        }
        let whole = GRPC_PREFIX + grpc_length(&self.frame)?;
        self.frame.reserve(whole - self.frame.len());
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
