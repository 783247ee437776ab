//! Why an exchange failed.

use std::{fmt, io, sync::Arc};

use crate::base::{limits, system};

#[derive(Debug)]
pub enum Error {
    /// No connection could be had, so nothing was sent.
    Connect(Arc<io::Error>),
    Exchange(hyper::Error),
    TooLarge,
    Encoding(io::Error),
}

impl Error {
    /// A few words, by which errors are counted.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Connect(error) => system::own_limit(error).unwrap_or(match error.kind() {
                io::ErrorKind::ConnectionRefused => "connection refused",
                io::ErrorKind::InvalidData => "TLS handshake failed",
                _ => "no connection",
            }),
            Self::Exchange(error) if error.is_parse() => "not HTTP",
            Self::Exchange(_) => "connection cut",
            Self::TooLarge => "reply too large",
            Self::Encoding(_) => "malformed reply",
        }
    }

    pub fn detail(&self) -> String {
        match self {
            Self::Connect(error) => error.to_string(),
            Self::Exchange(error) => anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": "),
            Self::TooLarge => format!("a reply may be at most {} MB", limits::MESSAGE_BYTES / limits::MEGABYTE),
            Self::Encoding(error) => format!("its Content-Encoding can't be undone: {error}"),
        }
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        Self::Exchange(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause(), self.detail())
    }
}

impl std::error::Error for Error {}
