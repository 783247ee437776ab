//! Undoes a reply's content encoding as its bytes come, so that a compressed stream keeps its timing.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::{HeaderMap, StatusCode, header};

use crate::base::limits;

/// Stops a small body from growing without bound.
#[derive(Default)]
pub struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limits::MESSAGE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Decoder {
    Gzip(MultiGzDecoder<Bounded>),
    Deflate(ZlibDecoder<Bounded>),
    Unknown(String),
}

/// Undoes a whole request's encoding. It fails with the status to answer with.
pub fn decode_body(headers: &mut HeaderMap, body: Bytes) -> Result<Bytes, StatusCode> {
    let Some(mut decoder) = Decoder::take(headers) else { return Ok(body) };
    decoder.decode(&body).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    })
}

impl Decoder {
    /// Takes the encoding off the headers, which then describe the decoded body.
    #[inline]
    pub fn take(headers: &mut HeaderMap) -> Option<Box<Self>> {
        let encoding = headers.remove(header::CONTENT_ENCODING)?;
        let encoding = String::from_utf8_lossy(encoding.as_bytes());
        let decoder = match encoding.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => return None,
            "gzip" | "x-gzip" => Self::Gzip(MultiGzDecoder::new(Bounded::default())),
            "deflate" => Self::Deflate(ZlibDecoder::new(Bounded::default())),
            _ => Self::Unknown(encoding.into_owned()),
        };
        headers.remove(header::CONTENT_LENGTH);
        Some(Box::new(decoder))
    }

    /// Fails with `FileTooLarge` if the bytes come to more than a message may be.
    pub fn decode(&mut self, bytes: &[u8]) -> io::Result<Bytes> {
        let feed = |decoder: &mut dyn Write| decoder.write_all(bytes).and_then(|()| decoder.flush());
        let decoded = match self {
            Self::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Unknown(name) => {
                Err(io::Error::other(format!("`{name}` is not read; have the server use gzip or none")))
            }
        };
        Ok(std::mem::take(&mut decoded?.0).into())
    }
}
