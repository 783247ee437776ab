//! A scenario as written: a tree of values that remember where they came from.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value as Json;
use toml::{Spanned, de::DeTable, de::DeValue};

use crate::{
    base::{
        diagnostic::{Diagnostic, Origin, Problem, Problems},
        limits,
    },
    import::{read_text, unfenced},
};

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Table(IndexMap<String, Node>),
}

/// A scenario that is parsed but not yet checked, so that keys can still be set.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) root: Node,
    /// What problems call the file.
    pub(super) name: String,
    /// Paths in the scenario are relative to this.
    pub(super) folder: PathBuf,
}

impl Source {
    /// Reads a scenario file.
    pub fn open(path: &Path) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let text =
            read_text(path, limits::SCENARIO_BYTES).map_err(|diagnostic| Problems::one(&name, "", diagnostic))?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Ok(Self { folder, ..Self::parse(&name, &unfenced(text))? })
    }

    /// Parses scenario text. `name` stands for the file in problems.
    pub fn parse(name: &str, text: &str) -> Result<Self, Problems> {
        let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let origin = |offset| Origin::Line(line_ends.partition_point(|&end| end < offset) + 1);
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut syntax: Vec<_> = errors.iter().map(|e| (origin(e.span().map_or(0, |span| span.start)), e)).collect();
        syntax.sort_by(|a, b| a.0.cmp(&b.0));
        syntax.dedup_by(|a, b| a.0 == b.0);
        if !syntax.is_empty() {
            let hint = |error: &toml::de::Error| {
                let rest = error.span().and_then(|span| text.get(span.start..)).unwrap_or_default();
                if rest.lines().next().is_some_and(|line| line.contains('\u{a0}')) {
                    "the line has a no-break space: type it again as a plain one"
                } else {
                    r#"this is TOML: times and names need straight quotes, as in work = "200ms""#
                }
            };
            let problem = |(origin, error): (Origin, &toml::de::Error)| Problem {
                place: origin.place(name),
                key: String::new(),
                diagnostic: Diagnostic::new(error.message(), hint(error)),
            };
            return Err(Problems(syntax.into_iter().map(problem).collect()));
        }
        let root = Node::from_toml(&Spanned::new(0..0, DeValue::Table(table.into_inner())), &origin);
        Ok(Self { root, name: name.to_owned(), folder: PathBuf::new() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Applies `key=value`, as `--set` does. The value is TOML; anything else is taken as text.
    pub fn assign(&mut self, assignment: &str) -> Result<(), Problems> {
        let Some((path, text)) = assignment.split_once('=') else {
            let diagnostic = Diagnostic::new("there is no `=`", "write key=value, as in --set load.rate=100/s");
            return Err(Problems::one("--set", assignment, diagnostic));
        };
        self.set("--set", path.trim(), text.trim())
    }

    /// Sets the key at a dotted path to a TOML value, or else to text. `flag` is blamed for its problems.
    pub fn set(&mut self, flag: &str, path: &str, text: &str) -> Result<(), Problems> {
        if let Some((key, parent)) = split_path(path).split_last().filter(|_| ["--set", "--vary"].contains(&flag)) {
            let is_key = |name: &&str| name.eq_ignore_ascii_case(key);
            if text.eq_ignore_ascii_case("off") && self.policies_at(parent).iter().any(is_key) {
                self.remove(parent, key);
                return Ok(());
            }
            if matches!(parent, [table] if table.eq_ignore_ascii_case("load")) {
                self.make_way_for_load(key);
            }
        }
        let origin = Origin::Flag(flag.into());
        let node = match DeValue::parse(text) {
            Ok(value) => Node::from_toml(&value, &|_| origin.clone()),
            Err(_) => Node { value: Value::Text(text.to_owned()), origin },
        };
        self.put(&split_path(path), node).map_err(|diagnostic| Problems::one(flag, path, diagnostic))
    }

    /// The keys of a table that the value `off` removes. Any other key gets the usual complaint.
    fn policies_at(&self, path: &[&str]) -> Vec<&'static str> {
        const OF_A_CALL: [&str; 7] = ["timeout", "deadline", "retries", "retry_budget", "hedge", "breaker", "fallback"];
        let has = |key| self.get(&[path, &[key]].concat()).is_some();
        match (path.first().map(|table| table.to_ascii_lowercase()).as_deref(), path.len()) {
            _ if self.get(path).is_none() => Vec::new(),
            (None, _) => vec!["faults"],
            (Some("load"), 1) => [&OF_A_CALL[..], &["budget", "max_in_flight", "slo"]].concat(),
            (Some("agents"), 2) => vec!["slots", "queue", "rate_limit", "cold_start", "dedupe", "autoscale"],
            (Some("models"), 2) => vec!["limits", "budget"],
            (Some("models"), 3) if has("step") => vec!["autoscale"],
            _ if has("call") => OF_A_CALL.into(),
            _ if has("model") => vec!["timeout", "retries", "fallback"],
            _ => Vec::new(),
        }
    }

    /// Takes out the keys of the other kind of load.
    fn make_way_for_load(&mut self, key: &str) {
        let others: &[&str] = match key.to_ascii_lowercase().as_str() {
            "users" => &["rate", "arrivals", "burst", "stages", "trace", "speed", "max_in_flight"],
            "rate" if self.get(&["load", "users"]).is_some() && self.get(&["load", "turns"]).is_none() => {
                &["users", "think"]
            }
            "rate" => &["users"],
            _ => &[],
        };
        for other in others {
            self.remove(&["load"], other);
        }
    }

    /// Sets a key to exactly this value.
    pub fn set_json(&mut self, flag: &str, path: &[&str], value: &Json) -> Result<(), Problems> {
        let node = Node::from_json(value, &Origin::Flag(flag.into()));
        self.put(path, node).map_err(|diagnostic| Problems::one(flag, &path.join("."), diagnostic))
    }

    /// Adds a value to the list at a path, making the list if need be.
    pub fn append(&mut self, flag: &str, path: &[&str], value: &Json) -> Result<(), Problems> {
        let origin = Origin::Flag(flag.into());
        let is_new = self.get(path).is_none();
        let list = self.reach(path, &origin).map_err(|diagnostic| Problems::one(flag, &path.join("."), diagnostic))?;
        let mut items = match &list.value {
            _ if is_new => Vec::new(),
            Value::List(items) => items.clone(),
            _ => vec![list.clone()],
        };
        items.push(Node::from_json(value, &origin));
        list.value = Value::List(items);
        Ok(())
    }

    /// The value at a path, as written.
    pub fn get(&self, path: &[&str]) -> Option<Json> {
        let child = |node, key: &&str| Node::child(node, key);
        path.iter().try_fold(&self.root, child).map(Node::to_json)
    }

    /// Removes a key, if it is there.
    pub fn remove(&mut self, parent: &[&str], key: &str) {
        if self.get(parent).is_some()
            && let Ok(Node { value: Value::Table(entries), .. }) = self.reach(parent, &Origin::Line(1))
        {
            entries.retain(|name, _| !name.eq_ignore_ascii_case(key));
        }
    }

    fn put(&mut self, path: &[&str], node: Node) -> Result<(), Diagnostic> {
        let origin = node.origin.clone();
        *self.reach(path, &origin)? = node;
        Ok(())
    }

    /// The node at a path, with any missing tables made on the way.
    fn reach(&mut self, path: &[&str], origin: &Origin) -> Result<&mut Node, Diagnostic> {
        const DEEPEST: usize = 64;
        if path.len() > DEEPEST {
            return Err(Diagnostic::new("the path is too deep", format!("use at most {DEEPEST} parts")));
        }
        let mut node = &mut self.root;
        for &key in path {
            if !matches!(node.value, Value::List(_) | Value::Table(_)) {
                node.value = Value::Table(IndexMap::new());
            }
            node = match &mut node.value {
                Value::List(items) => {
                    let hint = format!("the list has {} items, counted from 0", items.len());
                    let item = key.parse().ok().and_then(|index: usize| items.get_mut(index));
                    item.ok_or_else(|| Diagnostic::new(format!("there is no item `{key}`"), hint))?
                }
                Value::Table(entries) => {
                    let fresh = || Node { value: Value::Table(IndexMap::new()), origin: origin.clone() };
                    let index = find(entries, key).unwrap_or_else(|| entries.insert_full(key.to_owned(), fresh()).0);
                    &mut entries[index]
                }
                _ => unreachable!("plain values were just replaced by a table"),
            };
        }
        Ok(node)
    }
}

/// Takes `a.steps.0.work` and `a.steps[0].work` alike.
fn split_path(path: &str) -> Vec<&str> {
    path.split(['.', '[', ']']).map(|part| part.trim_matches('"')).filter(|part| !part.is_empty()).collect()
}

/// The entry with this key, or else with it in another letter case.
pub(super) fn find(entries: &IndexMap<String, Node>, key: &str) -> Option<usize> {
    entries.get_index_of(key).or_else(|| entries.keys().position(|name| name.eq_ignore_ascii_case(key)))
}

impl Node {
    fn child(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Table(entries) => Some(&entries[find(entries, key)?]),
            Value::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    fn from_toml(value: &Spanned<DeValue<'_>>, origin: &dyn Fn(usize) -> Origin) -> Self {
        let converted = match value.get_ref() {
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Integer(digits) => i128::from_str_radix(digits.as_str(), digits.radix())
                .map_or(Value::Float(f64::INFINITY), Value::Integer),
            DeValue::Float(digits) => Value::Float(digits.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(date) => Value::Text(date.to_string()),
            DeValue::Array(items) => Value::List(items.iter().map(|item| Self::from_toml(item, origin)).collect()),
            DeValue::Table(entries) => {
                let entry = |(key, value): (&Spanned<toml::de::DeString<'_>>, _)| {
                    let node = Self { origin: origin(key.span().start), ..Self::from_toml(value, origin) };
                    (key.get_ref().to_string(), node)
                };
                Value::Table(entries.iter().map(entry).collect())
            }
        };
        Self { value: converted, origin: origin(value.span().start) }
    }

    fn from_json(json: &Json, origin: &Origin) -> Self {
        let value = match json {
            Json::Null => Value::Text(String::new()),
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => {
                number.as_i128().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Integer)
            }
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => Value::List(items.iter().map(|item| Self::from_json(item, origin)).collect()),
            Json::Object(entries) => {
                Value::Table(entries.iter().map(|(key, value)| (key.clone(), Self::from_json(value, origin))).collect())
            }
        };
        Self { value, origin: origin.clone() }
    }

    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Bool(flag) => Json::from(*flag),
            Value::Integer(number) => serde_json::Number::from_i128(*number).map_or(Json::Null, Json::Number),
            Value::Float(number) => Json::from(*number),
            Value::Text(text) => Json::from(text.as_str()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}
