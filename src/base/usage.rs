//! Reads one report of token usage, in any provider's or framework's names. The client, taps and `fit` all use it.
//!
//! Providers disagree on whether cached tokens and thinking are counted inside the main figures or beside them. The
//! names say which is usual, and a reported total overrules them.

use std::ops::{Add, AddAssign};

use super::limits;

/// Tokens, with one meaning whoever reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    /// All that the model read, cache reads and writes included.
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// All that it wrote, thinking included.
    pub output: u64,
    /// Only a total was given, and it stands in `input`.
    pub is_total: bool,
    /// Input or output was not given, and reads as zero.
    pub is_one_sided: bool,
}

impl Usage {
    /// Reads named counts. A nested name is joined to its parents by any punctuation, as in
    /// `prompt_tokens_details.cached_tokens`. Unknown names are passed over, and `None` means that all were.
    pub fn read<K: AsRef<str>>(counts: impl IntoIterator<Item = (K, f64)>) -> Option<Self> {
        let mut report = Report::default();
        for (name, number) in counts {
            if let Some(count) = token_count(number) {
                report.add(name.as_ref(), count);
            }
        }
        report.usage()
    }

    pub fn total(total: u64) -> Self {
        Self { input: total, is_total: true, ..Self::default() }
    }

    /// The input that was neither read from a cache nor written to one.
    pub fn uncached(&self) -> u64 {
        self.input.saturating_sub(self.cached + self.cache_write)
    }

    /// Whether input and output are equal, whatever is known of the cache.
    pub fn has_counts_of(&self, other: &Self) -> bool {
        (self.input, self.output) == (other.input, other.output)
    }

    /// Whether `other` could be a part of this.
    pub fn covers(&self, other: &Self) -> bool {
        self.input >= other.input && self.output >= other.output
    }

    /// The larger of each count.
    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    /// What has been added since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            input: how(self.input, other.input),
            cached: how(self.cached, other.cached),
            cache_write: how(self.cache_write, other.cache_write),
            output: how(self.output, other.output),
            is_total: self.is_total || other.is_total,
            is_one_sided: self.is_one_sided || other.is_one_sided,
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Why what a task is billed may be less than it spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    LastCallOnly,
    MissedEvents,
    BetweenPolls,
    /// Reports that were taken for one model call may have been of several.
    MaybeRepeats,
    /// It ran an agent as a tool, whose usage it doesn't pass on.
    AgentTool,
    Canceled,
    /// Input or output was missing.
    OneSided,
    /// Input and output were not told apart.
    TotalOnly,
    NoInputPrice,
    NoOutputPrice,
    NoCachedPrice,
    NoCacheWritePrice,
}

/// Protobuf turns every number in metadata into a float.
pub fn token_count(number: f64) -> Option<u64> {
    (0.0..=limits::TOKENS as f64).contains(&number).then(|| number.round() as u64)
}

#[derive(Clone, Copy)]
enum Field {
    Input,
    /// Google counts what tools' results add beside the prompt.
    ToolInput,
    Output,
    Total,
    Cached,
    CacheWrite,
    Thinking,
}

/// Where a name's provider counts it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Convention {
    Plain,
    /// A detail that is counted beside the main figure.
    Beside,
    /// A main figure that holds all of its details, whatever they are called.
    Inclusive,
    /// A main figure that holds none of them, as in Langfuse.
    Exclusive,
}

/// Namespaces of span attributes. Their conventions count every detail inside the main figure.
const NAMESPACES: [&str; 5] = ["genaiusage", "genaiaggregatedusage", "llmtokencount", "llmusage", "aiusage"];

/// `name` is in lower case, with no punctuation.
fn field(name: &str) -> Option<(Field, Convention)> {
    use {Convention::*, Field::*};
    Some(match name {
        "prompttokens" | "prompttokencount" | "promptevalcount" | "prompt" => (Input, Inclusive),
        "inputtokens" | "inputtokencount" | "tokensin" | "requesttokens" | "totalinputtokens" => (Input, Plain),
        "input" => (Input, Exclusive),
        "tooluseprompttokencount" | "totaltoolusetokens" => (ToolInput, Plain),
        "outputtokens" | "outputtokencount" | "tokensout" | "responsetokens" | "totaloutputtokens" => (Output, Plain),
        "completiontokens" | "completion" | "candidatestokencount" => (Output, Plain),
        "generatedtokencount" | "generationtokencount" | "evalcount" => (Output, Plain),
        "output" => (Output, Exclusive),
        "totaltokens" | "totaltokencount" | "total" => (Total, Plain),
        "cachereadinputtokens" => (Cached, Beside),
        "cachecreationinputtokens" | "cachewriteinputtokens" => (CacheWrite, Beside),
        "thoughtstokencount" | "totalthoughttokens" => (Thinking, Beside),
        _ => (detail(name)?, Plain),
    })
}

/// Details go by many names, which differ only in the words around these.
fn detail(name: &str) -> Option<Field> {
    const SURROUNDINGS: [&str; 11] =
        ["num", "input", "output", "prompt", "completion", "content", "details", "tokens", "token", "count", "total"];
    let mut core = name;
    while let Some(rest) = SURROUNDINGS.iter().find_map(|word| core.strip_prefix(word).or(core.strip_suffix(word))) {
        core = rest;
    }
    match core {
        "cached" | "cacheread" | "cachehit" => Some(Field::Cached),
        "cachewrite" | "cachecreation" => Some(Field::CacheWrite),
        "reasoning" | "thinking" => Some(Field::Thinking),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Count {
    tokens: u64,
    convention: Convention,
}

/// By [`Field`].
#[derive(Default)]
struct Report([Option<Count>; 7]);

impl Report {
    fn add(&mut self, name: &str, tokens: u64) {
        // Bedrock counts these beside the input. Microsoft's names differ only by underscores, and count them inside.
        let is_bedrocks = ["cacheReadInputTokenCount", "cacheWriteInputTokenCount"].contains(&name);
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
        let in_namespace = NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace));
        let Some((field, usual)) = field(in_namespace.unwrap_or(&name)) else { return };
        let convention = match in_namespace {
            Some(_) => Convention::Plain,
            None if is_bedrocks => Convention::Beside,
            None => usual,
        };
        // Synonyms often stand side by side. Of equal ones, the name that says the most is kept.
        let rank = |count: Count| (count.tokens, count.convention == Convention::Inclusive);
        let (count, known) = (Count { tokens, convention }, &mut self.0[field as usize]);
        if known.is_none_or(|known| rank(count) > rank(known)) {
            *known = Some(count);
        }
    }

    fn tokens(&self, field: Field) -> Option<u64> {
        self.0[field as usize].map(|count| count.tokens)
    }

    fn is(&self, field: Field, convention: Convention) -> bool {
        self.0[field as usize].is_some_and(|count| count.convention == convention)
    }

    /// What a side may come to with its details, the likeliest first.
    fn readings(&self, main: Field, details: &[Field]) -> [u64; 2] {
        let stated = self.tokens(main).unwrap_or(0);
        let detailed: u64 = details.iter().filter_map(|&detail| self.tokens(detail)).sum();
        let named_beside = details.iter().any(|&detail| self.is(detail, Convention::Beside));
        if detailed > stated {
            [stated + detailed; 2]
        } else if self.is(main, Convention::Exclusive) || named_beside && !self.is(main, Convention::Inclusive) {
            [stated + detailed, stated]
        } else {
            [stated, stated + detailed]
        }
    }

    fn usage(&self) -> Option<Usage> {
        let [cached, cache_write, tool_input] =
            [Field::Cached, Field::CacheWrite, Field::ToolInput].map(|field| self.tokens(field).unwrap_or(0));
        let has_input = self.tokens(Field::Input).or(self.tokens(Field::ToolInput)).is_some();
        let has_output = self.tokens(Field::Output).is_some();
        let total = self.tokens(Field::Total);
        if !has_input && !has_output {
            return total.map(|total| Usage { cached: cached.min(total), ..Usage::total(total) });
        }
        let inputs = self.readings(Field::Input, &[Field::Cached, Field::CacheWrite]).map(|input| input + tool_input);
        let outputs = self.readings(Field::Output, &[Field::Thinking]);
        let (mut input, mut output) = (inputs[0], outputs[0]);
        if let Some(total) = total {
            let mut pairs = inputs.into_iter().flat_map(|input| outputs.map(|output| (input, output)));
            if let Some(settled) = pairs.find(|(input, output)| input + output == total) {
                (input, output) = settled;
            } else if has_input {
                // Some providers show thinking only in the total.
                output = output.max(total.saturating_sub(input));
            } else {
                input = input.max(total.saturating_sub(output));
            }
        }
        let is_one_sided = total.is_none() && has_input != has_output;
        Some(Usage { input, cached, cache_write, output, is_total: false, is_one_sided })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As input, cached, written to the cache, and output.
    fn read(counts: &str) -> Option<[u64; 4]> {
        let pairs = counts.split(' ').map(|pair| pair.split_once('=').unwrap());
        let usage = Usage::read(pairs.map(|(name, count)| (name, count.parse().unwrap())))?;
        Some([usage.input, usage.cached, usage.cache_write, usage.output])
    }

    #[test]
    fn one_call_reads_the_same_in_every_providers_names() {
        // 1,000 tokens in, of which 300 were read from a cache, and 50 out, of which 20 were thinking.
        for counts in [
            "prompt_tokens=1000 prompt_tokens_details.cached_tokens=300 completion_tokens=50 completion_tokens_details.reasoning_tokens=20",
            "input_tokens=1000 input_tokens_details.cached_tokens=300 output_tokens=50 output_tokens_details.reasoning_tokens=20",
            "input_tokens=700 cache_read_input_tokens=300 output_tokens=50",
            "inputTokens=700 cacheReadInputTokens=300 outputTokens=50 totalTokens=1050",
            "promptTokenCount=1000 cachedContentTokenCount=300 candidatesTokenCount=30 thoughtsTokenCount=20",
            "promptTokenCount=900 toolUsePromptTokenCount=100 cachedContentTokenCount=300 candidatesTokenCount=50",
            "prompt_tokens=1000 prompt_cache_hit_tokens=300 prompt_cache_miss_tokens=700 completion_tokens=50",
            "prompt_tokens=1000 cache_read_input_tokens=300 completion_tokens=50",
            "input_tokens=1000 input_token_details.cache_read=300 output_tokens=50 output_token_details.reasoning=20",
            "inputTokens=1000 cachedInputTokens=300 outputTokens=50 reasoningTokens=20",
            "inputTokens=1000 inputTokenDetails.cacheReadTokens=300 inputTokenDetails.noCacheTokens=700 outputTokens=50",
            "input_token_count=1000 cache_read_input_token_count=300 output_token_count=50 reasoning_output_token_count=20",
            "gen_ai.usage.input_tokens=1000 gen_ai.usage.cache_read.input_tokens=300 gen_ai.usage.output_tokens=50",
            "llm.token_count.prompt=1000 llm.token_count.prompt_details.cache_read=300 llm.token_count.completion=50 llm.token_count.completion_details.reasoning=20",
            "inputTokens=700 cacheReadInputTokenCount=300 outputTokens=50",
            "prompt_tokens=1000 num_cached_tokens=300 completion_tokens=50",
            "input_token_count=1000 cached_tokens=300 generated_token_count=50",
            "input=700 input_cached_tokens=300 output=30 output_reasoning_tokens=20",
        ] {
            assert_eq!(read(counts), Some([1000, 300, 0, 50]), "{counts}");
        }
    }

    #[test]
    fn a_total_overrules_the_names() {
        for counts in [
            "promptTokenCount=1000 cachedContentTokenCount=300 candidatesTokenCount=50 thoughtsTokenCount=20 totalTokenCount=1050",
            "inputTokens=1000 cacheReadInputTokens=300 outputTokens=50 totalTokens=1050",
            "gen_ai.usage.input_tokens=700 gen_ai.usage.cache_read_input_tokens=300 gen_ai.usage.output_tokens=50 llm.usage.total_tokens=1050",
            "prompt_tokens=1000 cached_tokens=300 completion_tokens=30 completion_tokens_details.reasoning_tokens=20 total_tokens=1050",
            "prompt_tokens=1000 cached_tokens=300 completion_tokens=30 total_tokens=1050",
            "cached_tokens=300 completion_tokens=50 total_tokens=1050",
        ] {
            assert_eq!(read(counts), Some([1000, 300, 0, 50]), "{counts}");
        }
    }

    #[test]
    fn a_detail_larger_than_its_figure_is_beside_it() {
        let counts = "gen_ai.usage.input_tokens=8 gen_ai.usage.cache_read.input_tokens=900 gen_ai.usage.cache_creation.input_tokens=92 gen_ai.usage.output_tokens=50 gen_ai.usage.total_tokens=58";
        assert_eq!(read(counts), Some([1000, 900, 92, 50]));
    }

    #[test]
    fn what_counts_no_tokens_is_no_report() {
        for counts in ["retries=3", "cached=1", "max_tokens=4096", "input_tokens=-1", "input_tokens=1e300"] {
            assert_eq!(read(counts), None, "{counts}");
        }
    }
}
