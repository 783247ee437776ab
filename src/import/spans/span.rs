//! A span, cut down to what fitting needs, whichever format it came in.

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::base::{text::shorten, units::Nanos, usage::Usage};

#[derive(Clone, Default)]
pub struct Span {
    pub trace: u128,
    /// Zero is no id.
    pub id: u64,
    pub parent: u64,
    /// Since the Unix epoch.
    pub start: Nanos,
    pub end: Nanos,
    pub service: Name,
    /// A hash of the service's instance, which has a clock of its own.
    pub instance: u32,
    /// A hash of the span's own name.
    pub label: u32,
    pub role: Role,
    /// Of the agent, workflow or tool.
    pub name: Name,
    pub model: Name,
    pub usage: Option<Box<Usage>>,
    pub kind: Kind,
    pub failed: bool,
    /// It was exported before it ended.
    pub is_open: bool,
    /// In Zipkin, a server's span may share the id of the client's.
    pub is_shared: bool,
    /// Langfuse's spans may hang from their trace, which is no span.
    pub is_observation: bool,
    /// Its tracer may have called it an agent only because its name holds that word.
    pub is_doubtful: bool,
    /// A health check, a card fetch or a poll.
    pub is_probe: bool,
    pub serves_a2a: bool,
    pub by_hopmeter: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Other,
    Agent,
    Workflow,
    Tool,
    Model,
    /// One of hopmeter's own requests.
    Load,
    /// An agent's span, found to be a caller's view of the agent below it.
    Caller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Internal,
    Client,
    Server,
    /// A producer or a consumer. Neither waits for the other.
    Messaging,
}

impl Span {
    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }

    pub fn encloses(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// One end of a request between processes.
    pub fn is_transport(&self) -> bool {
        self.role == Role::Other && self.kind != Kind::Internal
    }

    /// hopmeter's view of a real agent, from outside.
    pub fn is_observer(&self) -> bool {
        self.by_hopmeter && self.role == Role::Agent && self.kind == Kind::Client
    }

    /// hopmeter names its services after the agents, so a name alone doesn't tell.
    pub fn same_service(&self, other: &Self) -> bool {
        self.service == other.service && self.by_hopmeter == other.by_hopmeter
    }

    pub fn tokens(&self) -> u64 {
        self.usage.as_ref().map_or(0, |usage| usage.input + usage.output)
    }
}

/// A place in [`Names`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

impl Name {
    pub const NONE: Self = Self(0);

    pub fn or(self, other: Self) -> Self {
        if self == Self::NONE { other } else { self }
    }
}

/// Each name, kept once.
#[derive(Default)]
pub struct Names(IndexSet<String, FxBuildHasher>);

impl Names {
    pub fn add(&mut self, text: &str) -> Name {
        const LONGEST: usize = 120;
        let text = text.trim();
        if text.is_empty() {
            return Name::NONE;
        }
        let place = self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(shorten(text, LONGEST)).0);
        Name(place as u32 + 1)
    }

    pub fn text(&self, name: Name) -> &str {
        name.0.checked_sub(1).map_or("", |place| &self.0[place as usize])
    }

    /// Equal but for case and punctuation, as `helm-agent` and `helm_agent` are.
    pub fn alike(&self, a: Name, b: Name) -> bool {
        let letters = |name| self.text(name).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase);
        a == b || letters(a).eq(letters(b))
    }

    /// Equal but for a provider and a version, as `openai/gpt-4o` and `gpt-4o-2024-08-06` are. No name is like any.
    pub fn same_model(&self, a: Name, b: Name) -> bool {
        let is_version = |rest: &str| {
            let mut words = rest.split(['-', '_', ':', '@', '.']);
            words.all(|word| word == "latest" || word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit()))
        };
        let holds = |long: &str, short: &str| {
            let short = short.rsplit('/').next().unwrap_or(short);
            long.rsplit_once(short).is_some_and(|(_, rest)| is_version(rest))
        };
        let (a, b) = (self.text(a), self.text(b));
        holds(a, b) || holds(b, a)
    }

    /// One holds the other, as a tool's name with its server's holds the plain one.
    pub fn related(&self, a: Name, b: Name) -> bool {
        let (a, b) = (self.text(a), self.text(b));
        a.contains(b) || b.contains(a)
    }
}

/// The same in every run.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
