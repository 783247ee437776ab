//! What a run writes on the wire to know its own again: ids, lineage and trace context.

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};

use super::metadata::{KEY, get, join, put, split};
use crate::{
    a2a::{Message, Struct},
    base::random::Key,
    engine::{Attribution, InboundContext, Lineage},
    scenario::Via,
};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const LISTS: [HeaderName; 2] = [HeaderName::from_static("tracestate"), HeaderName::from_static("baggage")];
/// A receiver may drop the whole of a list that is longer, so the oldest members make room for ours.
const MOST_MEMBERS: [usize; 2] = [32, 180];

/// Gives each request of a run its trace id: the run's nonce, and then the request's number.
#[derive(Clone, Copy, Debug)]
pub struct TraceIds {
    nonce: u64,
}

impl TraceIds {
    pub fn random() -> Self {
        Self { nonce: rand::random::<u64>().max(1) }
    }

    /// Samplers go by the low half of a trace id, so it is spread out, in a way that can be undone.
    pub fn of(self, request: u64) -> u128 {
        u128::from(self.nonce) << 64 | u128::from(request.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.nonce)
    }

    fn request(self, low_half: u64) -> u64 {
        (low_half ^ self.nonce).wrapping_mul(0xf1de_83e1_9937_733d)
    }
}

/// Makes ids and carries lineage. It has the run's nonce, so that two runs with one seed never share an id.
pub struct Propagator {
    pub trace_ids: TraceIds,
    prefix: String,
}

impl Propagator {
    #[expect(clippy::new_without_default, reason = "no two are alike")]
    pub fn new() -> Self {
        let trace_ids = TraceIds::random();
        Self { trace_ids, prefix: format!("{:016x}", trace_ids.nonce) }
    }

    /// What tells this process from every other.
    pub fn nonce(&self) -> &str {
        &self.prefix
    }

    /// A number that differs from run to run.
    pub fn salt(&self) -> u64 {
        self.trace_ids.nonce
    }

    /// An id for a task, a context or a message.
    pub fn id(&self, numbers: &[u64]) -> String {
        join(&self.prefix, numbers)
    }

    pub fn task_number(&self, id: &str) -> Option<u64> {
        id.strip_prefix(&self.prefix)?.strip_prefix('-')?.parse().ok()
    }

    fn lineage_text(&self, lineage: &Lineage) -> String {
        let Lineage { key, request, context, depth, attribution, via } = *lineage;
        self.id(&[key.0, request, context.into(), depth.into(), attribution as u64, via as u64])
    }

    /// With whether it is this run's.
    fn parse_lineage(&self, text: &str) -> Option<(Lineage, bool)> {
        let (prefix, [key, request, context, depth, attribution, via]) = split(text)?;
        let lineage = Lineage {
            key: Key(key),
            request,
            context: context.try_into().ok()?,
            depth: depth.try_into().ok().filter(|_| (1..=crate::base::limits::HOPS + 1).contains(&depth))?,
            attribution: *Attribution::ALL.get(attribution as usize)?,
            via: Via::NAMES.get(via as usize)?.1,
        };
        Some((lineage, prefix == self.prefix))
    }

    pub fn write_lineage(&self, metadata: &mut Option<Struct>, lineage: &Lineage) {
        put(metadata, KEY, self.lineage_text(lineage));
    }

    pub fn read_lineage(&self, metadata: Option<&Struct>) -> Option<Lineage> {
        self.parse_lineage(get(metadata, KEY)?).map(|(lineage, _)| lineage)
    }

    /// One trace for each request, and a span for each task. Other vendors' entries are kept.
    pub fn write_trace_context(&self, headers: &mut HeaderMap, lineage: &Lineage) {
        let [request, span] = [self.trace_ids.of(lineage.request) as u64, lineage.key.0.max(1)]
            .map(|number| const_hex::const_encode::<8, false>(&number.to_be_bytes()));
        let parent = ["00-", &self.prefix, request.as_str(), "-", span.as_str(), "-01"].concat();
        set_once(headers, TRACEPARENT, parent);
        let ours = [KEY, "=", &self.lineage_text(lineage)].concat();
        for (name, most_members) in LISTS.into_iter().zip(MOST_MEMBERS) {
            let others = entries(headers, &name).filter(|(key, _)| *key != KEY).take(most_members - 1);
            let list = others.fold(ours.clone(), |list, (key, value)| format!("{list},{key}={value}"));
            set_once(headers, name, list);
        }
    }

    /// Whether a message was written by the process whose lineage it carries, and not only passed on by an agent.
    pub fn is_first_hand(message: &Message) -> bool {
        let nonce = get(message.metadata.as_ref(), KEY).and_then(|text| text.split('-').next());
        nonce.is_some_and(|nonce| message.message_id.starts_with(nonce))
    }

    /// Finds whatever of its caller's lineage a real agent has passed on.
    pub fn read_inbound_context(&self, headers: &HeaderMap, metadata: Option<&Struct>) -> InboundContext {
        let in_headers = || {
            LISTS.iter().find_map(|name| entries(headers, name).find(|(key, _)| *key == KEY)).map(|(_, value)| value)
        };
        let by_trace_id = || {
            let parent = headers.get(TRACEPARENT)?.to_str().ok()?.get(3..)?.strip_prefix(&self.prefix)?;
            let [half, span] =
                [parent.get(..16)?, parent.get(17..33)?].map(|digits| u64::from_str_radix(digits, 16).ok());
            Some(InboundContext::Trace { request: self.trace_ids.request(half?), span: Key(span?) })
        };
        match in_headers().or(get(metadata, KEY)).and_then(|text| self.parse_lineage(text)) {
            Some((lineage, true)) => InboundContext::Caller(lineage),
            Some((lineage, false)) => InboundContext::Foreign(lineage),
            None => by_trace_id().unwrap_or(InboundContext::None),
        }
    }
}

/// For a value that is sent once, which HTTP/2 shouldn't index.
fn set_once(headers: &mut HeaderMap, name: HeaderName, text: String) {
    if let Ok(mut value) = HeaderValue::try_from(text) {
        value.set_sensitive(true);
        headers.insert(name, value);
    }
}

fn entries<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).filter_map(|entry| entry.trim().split_once('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_found_again_from_any_one_header() {
        let propagator = Propagator::new();
        let lineage = Lineage { key: Key(7), request: 123_456, depth: 2, ..Lineage::default() };
        let mut all = HeaderMap::new();
        all.insert("baggage", HeaderValue::from_static("user=ada"));
        propagator.write_trace_context(&mut all, &lineage);
        assert!(all["baggage"].to_str().unwrap().ends_with(",user=ada"));
        let only = |name: HeaderName| {
            propagator.read_inbound_context(&HeaderMap::from_iter([(name.clone(), all[name].clone())]), None)
        };
        assert!(matches!(only(TRACEPARENT), InboundContext::Trace { request: 123_456, span: Key(7) }));
        assert!(LISTS.into_iter().all(|name| matches!(only(name), InboundContext::Caller(found) if found == lineage)));
        assert!(matches!(Propagator::new().read_inbound_context(&all, None), InboundContext::Foreign(_)));
    }
}
