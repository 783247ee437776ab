//! Splits a body into server-sent events, JSON objects or gRPC messages, however its bytes were split on the way.

use crate::{a2a::Fault, base::limits};

const DATA: &[u8] = b"data:";

/// What the `event:` line of a server-sent event says of its data.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum EventName {
    /// There is no name, or it is that of one of A2A's events.
    #[default]
    Protocol,
    Error,
    Other,
}

impl EventName {
    fn of(name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(name).to_lowercase();
        if name.contains("error") {
            Self::Error
        } else if ["message", "task", "update"].iter().any(|word| name.trim().ends_with(word)) {
            Self::Protocol
        } else {
            Self::Other
        }
    }
}

/// Finds the end of a JSON object that comes in pieces.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// How many of these bytes it takes to close the object, if they do.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            if std::mem::take(&mut self.escaped) {
                // Whatever follows a backslash means nothing here.
            } else if self.in_string {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
                (self.in_string, self.escaped) = (bytes[at] != b'"', bytes[at] != b'"');
            } else if bytes[at] == b'"' {
                self.in_string = true;
            } else if bytes[at] == b'{' {
                self.depth += 1;
            } else if bytes[at] == b'}' && self.depth > 0 {
                self.depth -= 1;
                if self.depth == 0 {
                    return Some(at + 1);
                }
            }
            at += 1;
        }
        None
    }
}

#[derive(Default)]
pub struct SseFrames {
    /// The event's data lines so far, and then the start of a line whose end hasn't come. The data is JSON, so a
    /// line's field name is blanked where it stands, and nothing is copied twice.
    buffer: Vec<u8>,
    line_start: usize,
    name: EventName,
    nesting: Nesting,
    /// `buffer` was handed out and is to be cleared.
    delivered: bool,
    after_cr: bool,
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
    /// Takes bytes off `input` up to the end of the next event, and returns its name and data.
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<(EventName, &'a [u8])>, Fault> {
        if std::mem::take(&mut self.delivered) {
            self.buffer.clear();
            (self.line_start, self.nesting) = (0, Nesting::default());
        }
        if self.buffer.is_empty()
            && let Some((data, rest)) = one_line_event(input)
        {
            (*input, self.after_cr) = (rest, false);
            return Ok(Some((std::mem::take(&mut self.name), data)));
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
                return Ok(Some((std::mem::take(&mut self.name), self.buffer.trim_ascii())));
            }
        }
        Ok(None)
    }

    /// Returns whether the line ends an event that has data. Some servers send no blank lines, so a whole object does.
    fn end_line(&mut self) -> bool {
        let line = &mut self.buffer[self.line_start..];
        if line.is_empty() {
            self.line_start = 0;
            self.buffer.truncate(self.buffer.trim_ascii_end().len());
            if self.buffer.is_empty() {
                self.name = EventName::default();
            }
            return !self.buffer.is_empty();
        } else if line.starts_with(DATA) {
            line[..DATA.len()].fill(b' ');
            if self.nesting.end_in(line).is_some() {
                return true;
            }
            self.buffer.push(b'\n');
            self.line_start = self.buffer.len();
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.name = EventName::of(name);
        }
        self.buffer.truncate(self.line_start);
        false
    }
}

/// JSON objects on lines of their own, in a list, or after RFC 7464's record separators.
#[derive(Default)]
pub struct JsonFrames {
    buffer: Vec<u8>,
    nesting: Nesting,
}

impl JsonFrames {
    /// Takes bytes off `input` up to the end of the next object, and returns it.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Fault> {
        if self.nesting.depth == 0 {
            self.buffer.clear();
            let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b"[],\x1e".contains(byte);
            *input = &input[input.iter().take_while(is_between).count()..];
            if input.first().is_some_and(|&byte| byte != b'{') {
                return Err(Fault::malformed("the stream holds something other than JSON objects"));
            }
        }
        let end = self.nesting.end_in(input);
        let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
        if self.buffer.len() + piece.len() > limits::MESSAGE_BYTES {
            return Err(Fault::oversized());
        }
        self.buffer.extend_from_slice(piece);
        *input = rest;
        Ok(end.map(|_| &self.buffer[..]))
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
