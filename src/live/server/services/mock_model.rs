//! Plays a mock model: writes its answer at the times that the engine gives.

use futures_util::StreamExt;
use hyper::{Response, body::Frame};

use super::{
    json_response,
    model::{ModelCall, OpenCall, add_limit_headers},
    wait_until,
};
use crate::{
    base::{
        units::{MILLISECOND, Nanos, SECOND},
        usage::Usage,
    },
    engine::{Admitted, CallEnd, ModelBill, ModelRequest},
    http::Body,
    live::server::respond::{self, HttpResult},
    llm::{self, Answer, AnswerStream, Content, Embeddings, Format, Operation, PrefixCache, Prompt, Reading},
    scenario::{BYTES_PER_TOKEN, DEFAULT_MODEL, ModelId},
};

/// All that is due goes out in one write, up to about this size.
const LARGEST_FRAME: usize = 32 << 10;

/// Ends its call when it is dropped. One whose caller has hung up is billed for what was written, as in `sim`.
struct MockCall {
    open: OpenCall,
    reading: Reading,
    is_on_server: bool,
    is_answered: bool,
}

impl MockCall {
    /// On a server, a call's times change as others come and go.
    fn new(open: OpenCall, reading: Reading) -> Self {
        let (shared, usage) = (&open.worker.shared, reading.usage.unwrap_or_default());
        let is_on_server = shared.plan.model(open.model).server.is_some() && shared.origin.get().is_some();
        if is_on_server {
            let tokens = [usage.input - usage.cached, usage.output];
            open.worker.engine(|engine, now| engine.serve_model_call(now, open.admitted.id, open.model, tokens));
        }
        Self { open, reading, is_on_server, is_answered: false }
    }

    fn update_times(&mut self) {
        let OpenCall { worker, admitted, .. } = &mut self.open;
        if self.is_on_server
            && let Some(times) = worker.engine(|engine, now| engine.served_call_times(now, admitted.id))
        {
            [admitted.first_token_at, admitted.end_at] = times;
        }
    }

    /// Returns the time at which that was last checked, if it is on a server.
    async fn wait_until(&mut self, at: impl Fn(&Admitted) -> Nanos) -> Option<Nanos> {
        if !self.is_on_server {
            wait_until(&self.open.worker, at(&self.open.admitted)).await;
            return None;
        }
        loop {
            let now = self.open.worker.shared.now();
            self.update_times();
            let left = at(&self.open.admitted).saturating_sub(now);
            if left == 0 {
                return Some(now);
            }
            // Others may leave, so it looks again well before its time.
            wait_until(&self.open.worker, now + (left / 4).clamp(MILLISECOND, 50 * MILLISECOND)).await;
        }
    }
}

impl Drop for MockCall {
    fn drop(&mut self) {
        self.update_times();
        let Admitted { first_token_at, end_at, .. } = self.open.admitted;
        if let Some(usage) = self.reading.usage.as_mut().filter(|_| !self.is_answered) {
            let written = self.open.worker.shared.now().saturating_sub(first_token_at) as f64
                / (end_at - first_token_at).max(1) as f64;
            usage.output = (usage.output as f64 * written.min(1.0)).round() as u64;
        }
        let bill = self.open.bill(&self.reading);
        // A price that a mock's table leaves out is zero.
        let bill = ModelBill { lacks_price: bill.price.is_none(), picos_at_most: bill.picos, ..bill };
        self.open.end(if self.is_answered { CallEnd::Answered } else { CallEnd::Cut }, Some(first_token_at), bill);
    }
}

pub async fn answer(call: ModelCall<'_>) -> HttpResult {
    let answered = match call.route.operation {
        Operation::Generate => generate(call).await,
        Operation::Embed => Box::pin(embed(&call)).await,
        _ => describe(&call),
    };
    Ok(answered.unwrap_or_else(|refusal| *refusal))
}

type Answered = Result<Response<Body>, Box<Response<Body>>>;

/// What is no model call: lists of models, and counts of tokens.
fn describe(call: &ModelCall<'_>) -> Answered {
    let (plan, format) = (&call.request.shared().plan, call.route.format);
    let (model, reply) = match call.route.operation {
        Operation::CountTokens => {
            let prompt = read_prompt(call)?;
            (Some(call.table_for(&prompt.model)?), format.token_count(prompt.tokens()))
        }
        Operation::GetModel => {
            let name = call.route.model.unwrap_or_default();
            (Some(call.table_for(name)?), format.model(name))
        }
        Operation::ListModels => {
            let names: Vec<_> = plan.models.iter().map(|model| model.name.as_str()).collect();
            (plan.model_for(DEFAULT_MODEL), format.model_list(&names))
        }
        _ => {
            let what = "A mock model serves Chat Completions, Responses, Messages, Gemini, embeddings, token counts and lists of models.";
            return Err(Box::new(call.refuse(404, what)));
        }
    };
    if let Some(model) = model {
        call.request.worker.engine(|engine, _| engine.count_other_request(model));
    }
    Ok(json_response(200, &reply))
}

fn read_prompt<'c>(call: &'c ModelCall<'_>) -> Result<Prompt<'c>, Box<Response<Body>>> {
    let mut prompt = call.route.format.read(&call.body).map_err(|error| Box::new(call.refuse_malformed(&error)))?;
    if let Some(model) = call.route.model {
        (prompt.model, prompt.streams) = (model.into(), call.route.streams);
    }
    Ok(prompt)
}

async fn embed(call: &ModelCall<'_>) -> Answered {
    let asked =
        Embeddings::read(call.route.format, &call.body).map_err(|error| Box::new(call.refuse_malformed(&error)))?;
    let name = call.route.model.unwrap_or(&asked.model);
    let request = ModelRequest {
        model: call.table_for(name)?,
        tokens_in: asked.tokens,
        tokens_out: Some(0),
        most_tokens_out: None,
    };
    let open = call.admit(call.request.caller(call.agent, &call.request.head.headers, None), request).await?;
    let usage = Usage { input: open.admitted.tokens_in, ..Usage::default() };
    let mut mock = MockCall::new(open, Reading::of(name, usage));
    mock.wait_until(|times| times.end_at).await;
    mock.is_answered = true;
    Ok(json_response(200, &asked.reply(usage.input)))
}

/// Only a model with a price for cached tokens has a cache.
fn usage_of(call: &ModelCall<'_>, model: ModelId, prompt: &Prompt<'_>, admitted: &Admitted) -> Usage {
    let shared = call.request.shared();
    let (table, price) =
        (shared.plan.model(model), shared.plan.stated_price(Some(model), call.agent).unwrap_or_default());
    let by_prefix = || {
        let prefixes = PrefixCache::prefixes(&prompt.model, &prompt.pieces);
        let sent = shared.services.cache.lock().read(&prefixes, shared.now(), table.cache_ttl);
        sent.max(prompt.stored_tokens as f64 / prompt.tokens() as f64)
    };
    let share = table.cached.or_else(|| price.cached.map(|_| by_prefix())).unwrap_or(0.0);
    let (input, cached) = (admitted.tokens_in, (admitted.tokens_in as f64 * share).round() as u64);
    let writes = call.route.format == Format::Messages && price.cache_write.is_some();
    Usage {
        input,
        cached,
        cache_write: if writes { input - cached } else { 0 },
        output: admitted.tokens_out,
        ..Usage::default()
    }
}

/// Returns the answer, whether it is to be streamed, and its open call.
async fn compose(call: &ModelCall<'_>) -> Result<(Answer, bool, MockCall), Box<Response<Body>>> {
    let (worker, prompt) = (&call.request.worker, read_prompt(call)?);
    let (shared, model) = (&worker.shared, call.table_for(&prompt.model)?);
    let find = |text: &[u8]| shared.services.tag.find(text).filter(|_| shared.has_load);
    let tagged = prompt.last_user_message.and_then(|text| find(text.get().as_bytes())).or_else(|| find(&call.body));
    let tag = tagged.map(|request| shared.services.tag.of(request));
    let content = llm::decide(shared.plan.model(model), call.agent, &prompt, tag.as_deref())
        .map_err(|error| Box::new(call.refuse_malformed(&error)))?;
    let fixed_size = match &content {
        Some(Content::Text(text)) => Some((text.len() as u64).div_ceil(BYTES_PER_TOKEN).max(1)),
        _ => None,
    };
    let asked =
        ModelRequest { model, tokens_in: prompt.tokens(), tokens_out: fixed_size, most_tokens_out: prompt.most_tokens };
    let open = call.admit(call.request.caller(call.agent, &call.request.head.headers, tagged), asked).await?;
    let (admitted, mut number) = (open.admitted, itoa::Buffer::new());
    let answer = Answer {
        format: call.route.format,
        model: prompt.model.clone().into_owned(),
        id: [&shared.propagator.nonce()[..6], number.format(worker.serial()), tag.as_deref().unwrap_or_default()]
            .concat(),
        created: (shared.unix_start() + admitted.first_token_at) / SECOND,
        content: content.unwrap_or(Content::Words(admitted.key.to(crate::base::random::Purpose::Words))),
        usage: usage_of(call, model, &prompt, &admitted),
        rounds: prompt.rounds,
        is_capped: admitted.is_capped,
        wants_usage: prompt.wants_usage,
    };
    let mock = MockCall::new(open, Reading::of(&prompt.model, answer.usage));
    Ok((answer, prompt.streams, mock))
}

async fn generate(call: ModelCall<'_>) -> Answered {
    let (answer, streams, mut mock) = compose(&call).await?;
    let (format, headroom) = (answer.format, mock.open.headroom);
    // Gemini streams a JSON list unless it is asked for events.
    let is_list = streams
        && format == Format::Gemini
        && !call.request.head.uri.query().is_some_and(|query| query.contains("alt=sse"));
    drop(call);
    let mut response = if streams && !is_list {
        mock.wait_until(|times| times.first_token_at).await;
        respond::typed("text/event-stream", stream(answer, mock))
    } else {
        mock.wait_until(|times| times.end_at).await;
        mock.is_answered = true;
        let body = if is_list { [b"[", &answer.whole()[..], b"]"].concat() } else { answer.whole() };
        respond::typed("application/json", Body::of(body))
    };
    add_limit_headers(response.headers_mut(), format, headroom);
    Ok(response)
}

/// The pieces are spread evenly from the first token's time to the end.
fn stream(answer: Answer, mock: MockCall) -> Body {
    let mut opening = Vec::new();
    let events = AnswerStream::open(answer, &mut opening);
    let next = async |state: Option<(AnswerStream, MockCall, Vec<u8>)>| {
        let (mut events, mut mock, mut out) = state?;
        let due_by = |&Admitted { first_token_at, end_at, .. }: &Admitted, (written, pieces): (u64, u64)| {
            let gap = (end_at - first_token_at) as f64 / pieces.max(1) as f64;
            if written == pieces { end_at } else { first_token_at + (gap * written as f64) as Nanos }
        };
        let (progress, mut checked) = (events.progress(), None);
        if out.is_empty() || mock.is_on_server {
            checked = mock.wait_until(|times| due_by(times, progress)).await;
        }
        let (times, shared) = (mock.open.admitted, &mock.open.worker.shared);
        let (end_at, due) = (times.end_at, |progress| due_by(&times, progress));
        let now = checked.unwrap_or_else(|| if shared.origin.get().is_some() { shared.now() } else { Nanos::MAX });
        if end_at <= now {
            out.reserve(LARGEST_FRAME);
        }
        while out.len() < LARGEST_FRAME - 1024 && due(events.progress()) <= now {
            if events.progress().0 == events.progress().1 {
                events.close(&mut out);
                mock.is_answered = true;
                return Some((Ok(Frame::data(out.into())), None));
            }
            events.write_piece(&mut out);
        }
        Some((Ok(Frame::data(out.into())), Some((events, mock, Vec::new()))))
    };
    Body::Stream(futures_util::stream::unfold(Some((events, mock, opening)), next).boxed_local())
}
