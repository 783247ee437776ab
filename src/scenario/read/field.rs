//! A cursor over the scenario's tree that knows its path and collects problems.

use std::{cell::RefCell, ops::RangeInclusive, path::PathBuf};

use indexmap::IndexMap;
use regex::Regex;

use crate::{
    base::{
        diagnostic::{Diagnostic, Origin, Problem, Problems},
        text::{count, shorten, suggest},
        units::Nanos,
    },
    import::{could_group, quantity},
    scenario::{
        Source,
        tree::{Node, Value, find},
    },
};

/// What a reader wanted of a value. The JSON Schema is made from these.
#[derive(Clone, Debug, PartialEq)]
pub enum Ask {
    Key(&'static str),
    Entries,
    Items,
    Text,
    Flag,
    Choice(Vec<String>),
    Number(RangeInclusive<f64>),
    Whole(RangeInclusive<u64>),
    /// Such as a time or a rate, described.
    Quantity(String),
    /// The value as it is, and as JSON.
    Look,
    Json,
    /// It didn't take the value.
    Refusal,
}

pub struct Findings<'a> {
    source: &'a Source,
    problems: RefCell<Vec<(Origin, String, Diagnostic)>>,
    /// By path, if they are being recorded.
    asks: Option<RefCell<Vec<(String, Ask)>>>,
}

impl<'a> Findings<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, problems: RefCell::default(), asks: None }
    }

    pub fn recording(source: &'a Source) -> Self {
        Self { asks: Some(RefCell::default()), ..Self::new(source) }
    }

    pub fn asks_at(&self, path: &str) -> Vec<Ask> {
        self.asks.iter().flat_map(RefCell::take).filter(|(at, _)| at == path).map(|(_, ask)| ask).collect()
    }

    pub fn root(&'a self) -> Field<'a> {
        Field { node: &self.source.root, path: String::new(), findings: self }
    }

    pub fn verdict(&self) -> Result<(), Problems> {
        let mut found = self.problems.take();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let problem = |(origin, key, diagnostic): (Origin, _, _)| Problem {
            place: origin.place(&self.source.name),
            key,
            diagnostic,
        };
        if found.is_empty() { Ok(()) } else { Err(Problems(found.into_iter().map(problem).collect())) }
    }
}

/// One value. A reader that returns `None` has noted why.
#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    path: String,
    findings: &'a Findings<'a>,
}

impl<'a> Field<'a> {
    fn record(&self, ask: impl FnOnce() -> Ask) {
        if let Some(asks) = &self.findings.asks {
            asks.borrow_mut().push((self.path.clone(), ask()));
        }
    }

    pub fn value(&self) -> &'a Value {
        self.record(|| Ask::Look);
        &self.node.value
    }

    pub fn json(&self) -> serde_json::Value {
        self.record(|| Ask::Json);
        self.node.to_json()
    }

    pub fn complain(&self, what: impl Into<String>, hint: impl Into<String>) {
        self.record(|| Ask::Refusal);
        self.findings.problems.borrow_mut().push((
            self.node.origin.clone(),
            self.path.clone(),
            Diagnostic::new(what, hint),
        ));
    }

    pub fn refuse<T>(&self, what: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.complain(what, hint);
        None
    }

    pub fn accept<T>(&self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.complain(diagnostic.what, diagnostic.hint)).ok()
    }

    pub fn expected<T>(&self, wanted: &str, example: &str) -> Option<T> {
        let found = match &self.node.value {
            Value::Bool(_) => "true or false",
            Value::Integer(_) | Value::Float(_) => "a number",
            Value::Text(_) => "text",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        };
        self.refuse(format!("expected {wanted}, found {found}"), format!("write it as in {example}"))
    }

    pub fn is_table(&self) -> bool {
        matches!(&self.node.value, Value::Table(_))
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { node, path, findings: self.findings }
    }

    /// A table of known keys.
    pub fn table(&self) -> Option<Table<'a>> {
        match &self.node.value {
            Value::Table(entries) => Some(Table { field: self.clone(), entries, known: RefCell::default() }),
            _ => self.expected("a table", "{ key = value }"),
        }
    }

    /// A table whose keys are the user's.
    pub fn entries(&self) -> Option<Vec<(&'a str, Self)>> {
        self.record(|| Ask::Entries);
        match &self.node.value {
            Value::Table(entries) => {
                Some(entries.iter().map(|(key, node)| (key.as_str(), self.child(key, node))).collect())
            }
            _ => self.expected("a table", "{ name = value }"),
        }
    }

    /// The items of a list. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        self.record(|| Ask::Items);
        match &self.node.value {
            Value::List(items) => items.iter().enumerate().map(|(i, node)| self.child(&i.to_string(), node)).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        self.record(|| Ask::Text);
        match &self.node.value {
            Value::Text(text) => Some(text),
            _ => self.expected("text", "\"quotes\""),
        }
    }

    pub fn string(&self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    /// A number or text, as text, for the readers of quantities.
    pub fn spelling(&self, wanted: &str, example: &str) -> Option<String> {
        self.record(|| Ask::Quantity(format!("{wanted}, as in {example}")));
        self.spelled(wanted, example)
    }

    fn spelled(&self, wanted: &str, example: &str) -> Option<String> {
        match &self.node.value {
            Value::Integer(number) => Some(number.to_string()),
            Value::Float(number) => Some(number.to_string()),
            Value::Text(text) => Some(text.trim().to_owned()),
            _ => self.expected(wanted, example),
        }
    }

    pub fn flag(&self) -> Option<bool> {
        self.record(|| Ask::Flag);
        match &self.node.value {
            Value::Bool(flag) => Some(*flag),
            Value::Text(_) => self.pick(&[("true", true), ("false", false)]),
            _ => self.expected("true or false", "true"),
        }
    }

    /// One of some words, in any letter case and with or without dashes.
    pub fn choice<T: Copy>(&self, options: &[(&str, T)]) -> Option<T> {
        self.record(|| Ask::Choice(options.iter().map(|(name, _)| (*name).to_owned()).collect()));
        self.pick(options)
    }

    fn pick<T: Copy>(&self, options: &[(&str, T)]) -> Option<T> {
        let word = self.spelled("a word", &format!("\"{}\"", options[0].0))?;
        let plain = |word: &str| word.trim_end_matches(".0").to_lowercase().replace(['-', '_', ' '], "");
        let found = options.iter().find(|(name, _)| plain(name) == plain(&word)).map(|(_, value)| *value);
        let names = options.iter().map(|(name, _)| *name);
        found.or_else(|| self.refuse(format!("`{}` is not an option", shorten(&word, 60)), suggest(&word, names)))
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        self.record(|| Ask::Number(range.clone()));
        let number = self.accept(quantity::parse_number(&self.spelled("a number", "2.5")?))?;
        self.within(number, range)
    }

    pub fn within(&self, number: f64, range: RangeInclusive<f64>) -> Option<f64> {
        if range.contains(&number) {
            return Some(number);
        }
        self.refuse(
            format!("{number} is out of range"),
            format!("use a value from {} to {}", range.start(), range.end()),
        )
    }

    pub fn whole<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Option<T> {
        self.record(|| Ask::Whole(range.clone()));
        let spelling = self.spelled("a whole number", "3")?;
        let exact =
            if could_group(&spelling, ',') { spelling.replace(',', "").parse() } else { spelling.parse::<u64>() }.ok();
        let number =
            exact.or_else(|| spelling.parse::<f64>().ok().filter(|n| n.fract() == 0.0 && *n >= 0.0).map(|n| n as u64));
        let hint = format!("use a whole number from {} to {}", count(*range.start()), count(*range.end()));
        let fitting = number.filter(|number| range.contains(number)).and_then(|number| T::try_from(number).ok());
        fitting.or_else(|| self.refuse(format!("{} is out of range", shorten(&spelling, 40)), hint))
    }

    pub fn time(&self) -> Option<Nanos> {
        self.accept(quantity::parse_time(&self.spelling("a time", "\"200ms\"")?))
    }

    pub fn positive_time(&self) -> Option<Nanos> {
        match self.time()? {
            0 => self.refuse("a time of zero is out of range", "use a time above zero, or leave the key out"),
            time => Some(time),
        }
    }

    pub fn rate(&self) -> Option<f64> {
        self.accept(quantity::parse_rate(&self.spelling("a rate", "\"40/s\"")?))
    }

    /// From 0 to 1, or a percentage.
    pub fn share(&self) -> Option<f64> {
        self.accept(quantity::parse_share(&self.spelling("a share", "0.05 or \"5%\"")?))
    }

    pub fn usd(&self) -> Option<f64> {
        let number = quantity::parse_number(self.spelling("US dollars", "0.002")?.trim_start_matches('$'));
        self.within(self.accept(number)?, 0.0..=crate::base::limits::USD)
    }

    pub fn pattern(&self) -> Option<Regex> {
        let diagnostic = |error: regex::Error| {
            let reason = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
            Diagnostic::new(
                format!("not a regular expression: {reason}"),
                r"escape a literal ( or [ with \, in 'single quotes'",
            )
        };
        self.accept(Regex::new(self.text()?).map_err(diagnostic))
    }

    /// Relative to the scenario, or to the working folder if a flag gave it.
    pub fn file(&self) -> Option<PathBuf> {
        Some(self.folder().join(self.text()?))
    }

    /// The scenario's folder or, if a flag gave the value, the empty path.
    pub fn folder(&self) -> PathBuf {
        match self.node.origin {
            Origin::Line(_) => self.findings.source.folder.clone(),
            Origin::Flag(_) => PathBuf::new(),
        }
    }
}

/// A table of known keys. When it is dropped, the keys that nobody asked for are reported as unknown.
pub struct Table<'a> {
    pub field: Field<'a>,
    entries: &'a IndexMap<String, Node>,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &'static str) -> Option<Field<'a>> {
        self.field.record(|| Ask::Key(key));
        let mut known = self.known.borrow_mut();
        if !known.contains(&key) {
            known.push(key);
        }
        let (name, node) = self.entries.get_index(find(self.entries, key)?)?;
        Some(self.field.child(name, node))
    }

    /// Whether a key is there, without making it a known one.
    pub fn has(&self, key: &'static str) -> bool {
        self.field.record(|| Ask::Key(key));
        find(self.entries, key).is_some()
    }

    pub fn read<T>(&self, key: &'static str, reader: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        reader(&self.get(key)?)
    }

    pub fn require<T>(
        &self,
        key: &'static str,
        example: &str,
        reader: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        match self.get(key) {
            Some(field) => reader(&field),
            None => self.field.refuse(format!("`{key}` is missing"), format!("add {key} = {example}")),
        }
    }

    pub fn each<T>(&self, key: &'static str, reader: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        self.get(key).map(|field| field.items()).unwrap_or_default().iter().filter_map(reader).collect()
    }

    pub fn flag(&self, key: &'static str, default: bool) -> bool {
        self.read(key, Field::flag).unwrap_or(default)
    }

    /// The one key of these that is there, if any. More than one is a problem.
    pub fn one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
        let mut present = keys.iter().filter_map(|&key| Some((key, self.get(key)?))).collect::<Vec<_>>().into_iter();
        let first = present.next()?;
        for (key, field) in present {
            field.complain(format!("`{key}` can't go with `{}`", first.0), "keep one of them")
        }
        Some(first)
    }

    /// Refuses a key that would be ignored here.
    pub fn forbid(&self, key: &'static str, needs: &str) {
        if let Some(field) = self.get(key) {
            field.complain(format!("`{key}` has no effect without {needs}"), format!("add {needs}, or remove `{key}`"));
        }
    }

    /// Takes the remaining keys on trust, after a problem that makes it unclear which belong.
    pub fn give_up(mut self) {
        self.known = RefCell::default();
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let known = self.known.take();
        if known.is_empty() {
            return;
        }
        for (index, (name, node)) in self.entries.iter().enumerate() {
            let field = self.field.child(name, node);
            match known.iter().find(|key| name.eq_ignore_ascii_case(key)) {
                None => field.complain("unknown key", suggest(name, known.iter().copied())),
                Some(key) if find(self.entries, key) != Some(index) => {
                    field.complain(format!("`{key}` is given twice"), "keep one")
                }
                Some(_) => {}
            }
        }
    }
}
