//! A mark in a message's text that says which request it belongs to.
//!
//! Most agents pass no trace header to their model, but they all pass the text. A mock model finds the tag there, and
//! puts it in its tool calls, so that it reaches the next agent too. Real models never get one.

use std::sync::LazyLock;

use memchr::memmem::FinderRev;
use regex::Regex;

use super::Propagator;

static ANY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" ?\[hm[0-9a-f]{6}r[0-9]+\]").expect("it is a valid pattern"));

/// Writes and finds the tags of one run.
pub struct Tag {
    start: String,
    finder: FinderRev<'static>,
}

impl Tag {
    pub fn new(propagator: &Propagator) -> Self {
        let start = format!("hm{}r", &propagator.nonce()[10..]);
        Self { finder: FinderRev::new(&start).into_owned(), start }
    }

    pub fn of(&self, request: u64) -> String {
        format!("{}{request}", self.start)
    }

    /// The request of the last tag, since a conversation's history holds the earlier ones.
    pub fn find(&self, text: &[u8]) -> Option<u64> {
        let rest = &text[self.finder.rfind(text)? + self.start.len()..];
        let digits = rest.iter().take(20).take_while(|byte| byte.is_ascii_digit()).count();
        str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    }

    pub fn add_to(text: &str, tag: &str) -> String {
        format!("{text} [{tag}]")
    }

    pub fn remove_from(text: &str) -> String {
        ANY.replace_all(text, "").into_owned()
    }
}
