//! What travels between hopmeter's own callers and mocks in A2A's metadata.
//!
//! Each item is a label and some numbers in one string, because protobuf turns numbers in metadata into floats.

use crate::{
    a2a::{Kind, Struct, Value},
    base::{
        random::Key,
        units::{Nanos, Picos},
    },
    engine::{RequestMetadata, ResponseMetadata},
};

/// The key of a request's lineage and of a reply's receipt.
pub(super) const KEY: &str = "hopmeter";
/// The key of what only some policies and models need.
const POLICY_KEY: &str = "hopmeter.terms";

pub(super) fn join(label: &str, numbers: &[u64]) -> String {
    let mut text = String::with_capacity(label.len() + 21 * numbers.len());
    text.push_str(label);
    let mut digits = itoa::Buffer::new();
    for number in numbers {
        text.push('-');
        text.push_str(digits.format(*number));
    }
    text
}

pub(super) fn split<const N: usize>(text: &str) -> Option<(&str, [u64; N])> {
    let mut fields = text.split('-');
    let label = fields.next()?;
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = fields.next()?.parse().ok()?;
    }
    Some((label, numbers))
}

pub(super) fn put(metadata: &mut Option<Struct>, key: &str, text: String) {
    metadata.get_or_insert_default().fields.insert(key.to_owned(), Value { kind: Some(Kind::StringValue(text)) });
}

pub(super) fn get<'a>(metadata: Option<&'a Struct>, key: &str) -> Option<&'a str> {
    if let Some(Kind::StringValue(text)) = &metadata?.fields.get(key)?.kind { Some(text) } else { None }
}

pub fn write_request(metadata: &mut Option<Struct>, request: &RequestMetadata) {
    let RequestMetadata { deadline, context, message } = *request;
    let numbers = [deadline.unwrap_or(Nanos::MAX), context, message.is_some().into(), message.unwrap_or_default().0];
    put(metadata, POLICY_KEY, join("q", &numbers));
}

pub fn read_request(metadata: Option<&Struct>) -> Option<RequestMetadata> {
    let (_, [deadline, context, has_message, message]) = split(get(metadata, POLICY_KEY)?)?;
    let (deadline, message) = ((deadline < Nanos::MAX).then_some(deadline), (has_message > 0).then_some(Key(message)));
    Some(RequestMetadata { deadline, context, message })
}

/// Moves a deadline from the clock of a caller, which read `theirs` as it sent it, to ours.
pub fn move_deadline(metadata: &mut Option<Struct>, theirs: Nanos, ours: Nanos) {
    if let Some(request @ RequestMetadata { deadline: Some(deadline), .. }) = read_request(metadata.as_ref()) {
        let deadline = Some(ours.saturating_add(deadline.saturating_sub(theirs)));
        write_request(metadata, &RequestMetadata { deadline, ..request });
    }
}

/// What goes up with the end of a mock's turn.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub spent: Picos,
    /// When the turn ended or, from another process, how long ago.
    pub time: Nanos,
    pub response: ResponseMetadata,
}

pub fn write_receipt(metadata: &mut Option<Struct>, Receipt { spent, time, response }: Receipt) {
    put(metadata, KEY, join("r", &[spent, time]));
    if response != ResponseMetadata::default() {
        put(metadata, POLICY_KEY, join("r", &[response.answer_tokens.into(), response.retry_after.into()]));
    }
}

pub fn read_receipt(metadata: Option<&Struct>) -> Option<Receipt> {
    let (_, [spent, time]) = split(get(metadata, KEY)?)?;
    let (_, [answer_tokens, retry_after]) = get(metadata, POLICY_KEY).and_then(split).unwrap_or_default();
    let response = ResponseMetadata { answer_tokens: answer_tokens as u32, retry_after: retry_after as u32 };
    Some(Receipt { spent, time, response })
}
