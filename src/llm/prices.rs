//! What a model call costs: by the scenario's price, or else by the list price in `genai-prices`.

use genai_prices::{Calculator, PriceRequest, ProviderInfo, UsageKey};
use rustc_hash::FxHashMap;

use super::Reading;
use crate::{
    base::{
        units::{Picos, picos, usd},
        usage::Usage,
    },
    engine::ModelBill,
    record::PriceUsed,
    scenario::Price,
};

/// The id of the known provider that has this address.
pub fn provider_of(url: &url::Url) -> Option<&'static str> {
    Calculator::bundled().find_provider(None, Some(url.as_str())).ok().flatten().map(ProviderInfo::id)
}

/// By the provider and by thousands of input tokens, since long prompts may cost more.
type Tiers = FxHashMap<(Option<&'static str>, u64), Option<Price>>;

/// Looking a model up takes longer than the rest of a call, so its prices are remembered for a minute.
#[derive(Default)]
pub struct PriceList {
    /// By the model's name.
    known: FxHashMap<String, Tiers>,
    minute: u64,
}

/// A gateway's `openai/gpt-5` is tried as it is, and then by its last part.
fn list_price(provider: Option<&str>, reading: &Reading, usage: Usage, extras: &[(&'static str, f64)]) -> Option<f64> {
    let counts = [
        (UsageKey::INPUT_TOKENS, usage.input),
        (UsageKey::OUTPUT_TOKENS, usage.output),
        (UsageKey::CACHE_READ_TOKENS, usage.cached),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write),
    ];
    let mut listed = genai_prices::Usage::from(counts.map(|(key, count)| (key, count as f64)));
    for (key, count) in extras {
        listed.insert(UsageKey::from_static(key), *count);
    }
    let name = reading.model.as_str();
    let price = |(provider, name): (Option<&str>, &str)| {
        let mut request = PriceRequest::new(name, &listed);
        request.provider_id = provider;
        request.price_context.extend(reading.tier.as_deref().map(|tier| ("service_tier", tier)));
        genai_prices::calculate(&request).ok().map(|price| price.total_price)
    };
    let last = name.rsplit('/').next().unwrap_or(name);
    // The list can't tell whose an embedding model is from its name.
    let owners = if provider.is_none() && last.contains("embedding") { &["openai", "google"][..] } else { &[] };
    [(provider, name), (provider, last)].into_iter().chain(owners.iter().map(|id| (Some(*id), last))).find_map(price)
}

/// The price of each kind of token for a prompt of this length, from what one more of that kind adds.
fn list_prices(provider: Option<&str>, reading: &Reading, input: u64) -> Option<Price> {
    let of = |usage| list_price(provider, reading, usage, &[]);
    let (task, plain) = (of(Usage::default())?, Usage { input, ..Usage::default() });
    let each = |usage| Some(picos((of(usage)? - task) / input as f64));
    Some(Price {
        task: picos(task),
        input: each(plain)?,
        output: picos((of(Usage { output: 1000, ..plain })? - of(plain)?) / 1000.0),
        cached: each(Usage { cached: input, ..plain }),
        cache_write: each(Usage { cache_write: input, ..plain }),
    })
}

impl PriceList {
    fn listed(&mut self, provider: Option<&'static str>, reading: &Reading, input: u64, minute: u64) -> Option<Price> {
        const MOST_NAMES: usize = 1000;
        if std::mem::replace(&mut self.minute, minute) != minute || self.known.len() > MOST_NAMES {
            self.known.clear();
        }
        let input = input.max(1);
        // A dearer tier starts just above a round number.
        let key = (provider, (input - 1) / 1000);
        match self.known.get(&reading.model).and_then(|all| all.get(&key)) {
            _ if reading.tier.is_some() => list_prices(provider, reading, input),
            Some(price) => *price,
            None => *self
                .known
                .entry(reading.model.clone())
                .or_default()
                .entry(key)
                .or_insert(list_prices(provider, reading, input)),
        }
    }

    /// `stated` is the scenario's price. `minute` is any count that changes once a minute.
    pub fn bill<'r>(
        &mut self,
        reading: &'r Reading,
        stated: Option<Price>,
        provider: Option<&'static str>,
        minute: u64,
    ) -> ModelBill<'r> {
        let usage = reading.usage.unwrap_or_default();
        let tokens_at_most = usage.input + usage.output;
        let mut bill = ModelBill { usage, name: &reading.model, tokens_at_most, ..ModelBill::default() };
        let Some(price) = stated.or_else(|| self.listed(provider, reading, usage.input, minute)) else {
            return ModelBill { lacks_price: true, ..bill };
        };
        (bill.picos, bill.picos_at_most) =
            (price.task.saturating_add(price.at_least(&usage)), price.task.saturating_add(price.at_most(&usage)));
        bill.lacks_price = stated.is_some() && price.gaps(&usage).next().is_some();
        if stated.is_none() && !reading.extras.is_empty() {
            match list_price(provider, reading, usage, &reading.extras) {
                Some(whole) => (bill.picos, bill.picos_at_most) = (picos(whole), picos(whole)),
                None => bill.lacks_price = true,
            }
        }
        let of_a_million = |price: Picos| usd(u128::from(price) * 1_000_000);
        bill.price = Some(PriceUsed {
            task: usd(price.task.into()),
            input: of_a_million(price.input),
            output: of_a_million(price.output),
            cached: price.cached.map(of_a_million),
            cache_write: price.cache_write.map(of_a_million),
            listed: stated.is_none(),
        });
        bill
    }
}
