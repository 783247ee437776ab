//! Passes a call to a real provider, and meters its reply.

use bytes::Bytes;
use hyper::Response;

use super::{
    model::{ModelCall, OpenCall},
    upstream::{self, Failed, Line, Watcher},
    wait_until,
};
use crate::{
    base::{limits, units::Nanos, usage::Usage},
    engine::{CallEnd, ModelBill, ModelRequest},
    http::{Body, Cut, shown},
    live::server::respond::HttpResult,
    llm::{Error, Format, Glance, Meter, Operation, Reading, tokens_in},
    scenario::ModelId,
};

pub async fn forward(call: ModelCall<'_>, model: ModelId, line: &Line, glance: &Glance<'_>) -> HttpResult {
    let (worker, route) = (&call.request.worker, call.route);
    if !line.serves(route.format) {
        let (name, owner) = (&worker.shared.plan.model(model).name, route.format.owner());
        return Ok(call.refuse(
            404,
            &format!("This call and its key are for {owner}, and `models.{name}` goes to {}. Add a table with a `match` and that provider's `url`.", shown(&line.url)),
        ));
    }
    let asks_for_usage = (route.format == Format::Chat).then(|| glance.asking_for_usage(&call.body)).flatten();
    let hides_usage = asks_for_usage.is_some();
    let Some(request) =
        line.request(&call.request.head, call.path, asks_for_usage.map_or(call.body.clone(), Bytes::from))
    else {
        return Ok(call.refuse(400, "The request's path is too long or malformed."));
    };
    let name = route.model.unwrap_or(&glance.model);
    let exchanged = if matches!(route.operation, Operation::Generate | Operation::Embed | Operation::Unknown) {
        // An upload or a batch costs money too, though its size says nothing of that and its model is not in JSON.
        let (name, tokens_in) =
            if name.is_empty() { (call.path, 0) } else { (name, tokens_in(&String::from_utf8_lossy(&call.body))) };
        let asked = ModelRequest { model, tokens_in, tokens_out: None, most_tokens_out: None };
        let open = match call.admit(call.request.caller(call.agent, &call.request.head.headers, None), asked).await {
            Ok(open) => open,
            Err(refusal) => return Ok(*refusal),
        };
        let until = open.admitted.first_token_at;
        let metered = Metered::new(open, name, hides_usage);
        wait_until(worker, until).await;
        upstream::exchange(line.pool(worker), request, metered).await
    } else {
        worker.engine(|engine, _| engine.count_other_request(model));
        upstream::exchange(line.pool(worker), request, Unwatched).await
    };
    exchanged
        .inspect(|response| note_status(&call, model, response))
        .or_else(|failed| bad_gateway(&call, model, &failed))
}

/// A provider's message may quote a prompt or a key, so only its status is kept.
fn note_status(call: &ModelCall<'_>, model: ModelId, response: &Response<Body>) {
    if !response.status().is_success() {
        let cause =
            format!("model `{}`: HTTP {}", call.request.shared().plan.model(model).name, response.status().as_u16());
        call.request
            .note_error(call.agent, &cause, || response.status().canonical_reason().unwrap_or_default().to_owned());
    }
}

fn bad_gateway(call: &ModelCall<'_>, model: ModelId, failed: &Failed) -> HttpResult {
    let cause = format!("model `{}`: {}", call.request.shared().plan.model(model).name, failed.cause());
    call.request.note_error(call.agent, &cause, String::new);
    match failed {
        Failed::Exchange(crate::http::Error::Exchange(_)) => Err(Cut),
        _ => Ok(call.error(&Error::new(502, format!("hopmeter's tap failed: {cause}.")))),
    }
}

pub struct Unwatched;

impl Watcher for Unwatched {
    fn on_head(&mut self, _: u16, _: bool) {}

    fn on_data(&mut self, bytes: Bytes) -> Bytes {
        bytes
    }

    fn on_end(&mut self) -> Bytes {
        Bytes::new()
    }
}

/// Ends its call when it is dropped.
struct Metered {
    open: OpenCall,
    asked_for: String,
    meter: Meter,
    was_sent: bool,
    status: Option<u16>,
    is_event_stream: bool,
    /// A reply that is no stream of events, so far.
    pieces: Vec<Bytes>,
    bytes: usize,
    first_token_at: Option<Nanos>,
    has_ended: bool,
}

impl Metered {
    fn new(open: OpenCall, asked_for: &str, hides_usage: bool) -> Self {
        Self {
            open,
            asked_for: asked_for.to_owned(),
            meter: Meter::new(hides_usage),
            was_sent: false,
            status: None,
            is_event_stream: false,
            pieces: Vec::new(),
            bytes: 0,
            first_token_at: None,
            has_ended: false,
        }
    }

    /// A budget counts a call whose usage never came by its size. An event with one token takes about this many bytes.
    fn estimate(&self, reading: &Reading) -> Reading {
        const BYTES_OF_AN_EVENT: usize = 100;
        let output =
            if self.is_event_stream { (self.bytes / BYTES_OF_AN_EVENT) as u64 } else { self.open.admitted.tokens_out };
        let by_size = Usage { input: self.open.admitted.tokens_in, output, ..Usage::default() };
        Reading { usage: Some(by_size.max(reading.usage.unwrap_or_default())), ..reading.clone() }
    }
}

impl Watcher for Metered {
    fn on_sent(&mut self) {
        self.was_sent = true;
    }

    fn on_head(&mut self, status: u16, is_event_stream: bool) {
        (self.status, self.is_event_stream) = (Some(status), is_event_stream);
    }

    fn on_data(&mut self, bytes: Bytes) -> Bytes {
        self.bytes += bytes.len();
        if self.is_event_stream {
            if self.first_token_at.is_none() && Meter::has_token(&bytes) {
                self.first_token_at = Some(self.open.worker.shared.now());
            }
            return self.meter.pass(bytes);
        }
        if self.bytes <= limits::MESSAGE_BYTES {
            self.pieces.push(bytes.clone());
        }
        bytes
    }

    fn on_end(&mut self) -> Bytes {
        self.has_ended = true;
        match &self.pieces[..] {
            [] => {}
            [whole] => self.meter.read_whole(whole),
            several => self.meter.read_whole(&several.concat()),
        }
        self.meter.flush()
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        let (is_final, is_ok) = (self.meter.is_final(), self.status.is_some_and(|status| (200..300).contains(&status)));
        let end = match self.status {
            Some(429) => CallEnd::RateLimited,
            _ if !is_ok || self.meter.has_error => CallEnd::Errored,
            _ if self.has_ended || is_final && self.meter.has_stopped() => CallEnd::Answered,
            _ => CallEnd::Cut,
        };
        // A request that the provider refused, or never got, costs nothing.
        if !self.was_sent || self.status.is_some() && !is_ok {
            return self.open.end(end, None, ModelBill::default());
        }
        let mut reading = std::mem::take(&mut self.meter).into_reading();
        if reading.model.is_empty() {
            reading.model = crate::base::text::shorten(&self.asked_for, 100);
        }
        let mut bill = self.open.bill(&reading);
        if !is_final || reading.usage.is_none() || end == CallEnd::Cut {
            let estimate = self.estimate(&reading);
            let ModelBill { picos_at_most, tokens_at_most, .. } = self.open.bill(&estimate);
            bill = ModelBill { is_short: true, picos_at_most, tokens_at_most, ..bill };
        }
        self.open.end(end, self.first_token_at, bill);
    }
}
