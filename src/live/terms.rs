//! What travels between mocks only where a policy or a model needs it, as text in metadata.

use crate::{
    a2a::{Kind, Struct, Value},
    base::{random::Key, units::Nanos},
    engine::{Remarks, Terms},
};

const KEY: &str = "hopmeter.terms";

fn write<const N: usize>(metadata: &mut Option<Struct>, numbers: [Option<u64>; N]) {
    let text = numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default()).join(",");
    metadata.get_or_insert_default().fields.insert(KEY.to_owned(), Value { kind: Some(Kind::StringValue(text)) });
}

fn read<const N: usize>(metadata: Option<&Struct>) -> Option<[Option<u64>; N]> {
    let Some(Kind::StringValue(text)) = &metadata?.fields.get(KEY)?.kind else { return None };
    let mut fields = text.split(',');
    Some([(); N].map(|()| fields.next()?.parse().ok()))
}

pub fn write_terms(metadata: &mut Option<Struct>, terms: &Terms) {
    write(metadata, [terms.deadline, Some(terms.context), terms.message.map(|key| key.0)]);
}

pub fn read_terms(metadata: Option<&Struct>) -> Option<Terms> {
    read(metadata).map(|[deadline, context, message]| Terms {
        deadline,
        context: context.unwrap_or(0),
        message: message.map(Key),
    })
}

/// Moves a deadline from the clock of a caller, which read `theirs` as it sent it, to ours.
pub fn move_deadline(metadata: &mut Option<Struct>, theirs: Nanos, ours: Nanos) {
    if let Some(terms @ Terms { deadline: Some(deadline), .. }) = read_terms(metadata.as_ref()) {
        let deadline = Some(ours.saturating_add(deadline.saturating_sub(theirs)));
        write_terms(metadata, &Terms { deadline, ..terms });
    }
}

pub fn write_remarks(metadata: &mut Option<Struct>, remarks: Remarks) {
    if remarks != Remarks::default() {
        write(metadata, [remarks.answer_tokens, remarks.retry_after].map(|number| Some(number.into())));
    }
}

pub fn read_remarks(metadata: Option<&Struct>) -> Remarks {
    let [answer_tokens, retry_after] = read(metadata).unwrap_or_default().map(|number| number.unwrap_or(0) as u32);
    Remarks { answer_tokens, retry_after }
}
