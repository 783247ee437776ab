//! Makes a small value that fits a JSON Schema, or Gemini's form of one.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

const DEEPEST: usize = 24;
/// Schemas visited and bytes written, so that no schema can make a huge value.
const MOST_WORK: usize = 200_000;

/// What to say where a schema leaves it open.
#[derive(Default)]
pub struct Hints<'a> {
    pub text: &'a str,
    pub address: Option<&'a str>,
}

pub fn sample(schema: &Value, hints: &Hints<'_>) -> Value {
    Sampler { root: schema, hints, work_left: MOST_WORK }.value(schema, Place::default())
}

struct Sampler<'a> {
    root: &'a Value,
    hints: &'a Hints<'a>,
    work_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Place<'a> {
    name: &'a str,
    depth: usize,
    /// In its list. Items differ by it, in case they must be unique.
    index: usize,
}

/// Gemini writes counts as strings. Anthropic's SDKs move bounds into the description, as in `{minimum: 2, maximum: 9}`.
fn number(schema: &Value, key: &str) -> Option<f64> {
    let value = member(schema, key);
    let described = || {
        let description = schema["description"].as_str()?.strip_suffix('}')?;
        let (_, bounds) = description.get(description.len().saturating_sub(300)..)?.rsplit_once('{')?;
        bounds.split(", ").find_map(|bound| bound.strip_prefix(key)?.strip_prefix(": "))
    };
    value.as_f64().or_else(|| value.as_str().or_else(described)?.parse().ok()).filter(|number| number.is_finite())
}

/// Google's Python SDK writes some names in snake case.
fn member<'v>(schema: &'v Value, key: &str) -> &'v Value {
    let is_it = |name: &String| name.replace('_', "").eq_ignore_ascii_case(key);
    let in_snake_case = || {
        schema.as_object()?.iter().take(32).find(|(name, _)| name.contains('_') && is_it(name)).map(|(_, value)| value)
    };
    schema.get(key).or_else(in_snake_case).unwrap_or(&Value::Null)
}

fn is_null(schema: &Value) -> bool {
    schema["type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("null"))
}

impl Sampler<'_> {
    fn spend(&mut self, work: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(work);
        self.work_left > 0
    }

    fn literal(&mut self, value: &Value) -> Value {
        if self.spend(value.to_string().len()) { value.clone() } else { Value::Null }
    }

    fn value(&mut self, schema: &Value, place: Place<'_>) -> Value {
        if place.depth > DEEPEST || !self.spend(10) {
            return Value::Null;
        }
        let deeper = Place { depth: place.depth + 1, ..place };
        if let Some(pointer) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#')) {
            return self.value(self.root.pointer(pointer).unwrap_or(&Value::Null), deeper);
        }
        let listed = schema["enum"].as_array().filter(|all| !all.is_empty()).map(|all| &all[place.index % all.len()]);
        if let Some(fixed) = schema.get("const").or(listed).or(schema.get("default").filter(|usual| !usual.is_null())) {
            return self.literal(fixed);
        }
        if let Some(options) = member(schema, "anyOf").as_array().or(member(schema, "oneOf").as_array()) {
            // A type that holds itself ends in null.
            let wants_null = place.depth > DEEPEST / 4;
            let option = options.iter().take(100).find(|option| is_null(option) == wants_null).or(options.first());
            let value = self.value(option.unwrap_or(&Value::Null), deeper);
            return if schema.get("properties").is_some() { self.object(schema, deeper, value) } else { value };
        }
        if let Some(all) = schema["allOf"].as_array() {
            let mut whole = Value::Null;
            for part in all.iter().take(100) {
                match (&mut whole, self.value(part, deeper)) {
                    (Value::Object(members), Value::Object(more)) => members.extend(more),
                    (Value::Null, first) => whole = first,
                    _ => {}
                }
            }
            return if schema.get("properties").is_some() { self.object(schema, deeper, whole) } else { whole };
        }
        let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let kind = kinds
            .iter()
            .take(8)
            .filter_map(Value::as_str)
            .min_by_key(|kind| (*kind == "null") != (place.depth > DEEPEST / 4));
        match kind.filter(|kind| kind.len() < 10).map(str::to_ascii_lowercase).as_deref() {
            Some("null") => Value::Null,
            Some("boolean") => true.into(),
            Some("integer") => sample_number(schema, place.index, true),
            Some("number") => sample_number(schema, place.index, false),
            Some("array") => self.array(schema, deeper),
            Some("object") => self.object(schema, deeper, Value::Null),
            None if schema.get("properties").is_some() || place.depth == 0 => self.object(schema, deeper, Value::Null),
            _ => self.string(schema, place).into(),
        }
    }

    /// Adds the required members to `start`. With none required, the outermost object gets them all.
    fn object(&mut self, schema: &Value, place: Place<'_>, start: Value) -> Value {
        let mut members = if let Value::Object(members) = start { members } else { Map::new() };
        let names: Box<dyn Iterator<Item = &str>> =
            match (schema["required"].as_array(), schema["properties"].as_object()) {
                (Some(required), _) => Box::new(required.iter().map(|name| name.as_str().unwrap_or_default())),
                (None, Some(all)) if place.depth == 1 => Box::new(all.keys().map(String::as_str)),
                _ => return members.into(),
            };
        for name in names {
            if !self.spend(name.len() + 1) {
                break;
            }
            let of_member = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            members.insert(name.to_owned(), self.value(of_member, Place { name, ..place }));
        }
        members.into()
    }

    fn array(&mut self, schema: &Value, place: Place<'_>) -> Value {
        let leading =
            member(schema, "prefixItems").as_array().or(schema["items"].as_array()).map_or(&[][..], Vec::as_slice);
        let usual = if place.depth > DEEPEST / 4 { 0.0 } else { 1.0 };
        let count = number(schema, "minItems").unwrap_or(0.0).max(usual).max(leading.len() as f64);
        let mut items = Vec::new();
        for index in 0..count.min(number(schema, "maxItems").unwrap_or(f64::MAX)) as usize {
            if !self.spend(1) {
                break;
            }
            items.push(self.value(leading.get(index).unwrap_or(&schema["items"]), Place { index, ..place }));
        }
        items.into()
    }

    fn string(&mut self, schema: &Value, place: Place<'_>) -> String {
        let name = place.name.to_ascii_lowercase();
        let is_address = name.ends_with("url") || name.ends_with("uri");
        let mut text = match schema["format"].as_str() {
            Some("date-time") => "2000-01-01T00:00:00Z",
            Some("date") => "2000-01-01",
            Some("time") => "00:00:00Z",
            Some("duration") => "P1D",
            Some("uuid" | "uuid4") => "00000000-0000-4000-8000-000000000000",
            Some("ipv4") => "192.0.2.1",
            Some("ipv6") => "2001:db8::1",
            // These names are reserved, so a real tool that is given one reaches nobody.
            Some("email") => "nobody@example.com",
            Some("hostname") => "example.invalid",
            format if is_address || matches!(format, Some("uri" | "url")) => {
                self.hints.address.unwrap_or("http://example.invalid/")
            }
            _ => self.hints.text,
        }
        .to_owned();
        if place.index > 0 && text == self.hints.text {
            text = format!("{} {text}", place.index);
        }
        let fewest = number(schema, "minLength").unwrap_or(0.0).min(MOST_WORK as f64) as usize;
        let pattern = schema["pattern"].as_str().filter(|pattern| pattern.len() < 500 && self.spend(2000));
        if let Some(parsed) = pattern.and_then(|pattern| regex_syntax::parse(pattern).ok()) {
            text.clear();
            self.write_match(&parsed, fewest, &mut text);
        } else {
            text.extend(std::iter::repeat_n('x', fewest.saturating_sub(text.chars().count())));
        }
        self.spend(text.len());
        text.chars().take(number(schema, "maxLength").unwrap_or(f64::MAX) as usize).collect()
    }

    /// A repetition goes on while the text has fewer than `fewest` bytes.
    fn write_match(&mut self, pattern: &Hir, fewest: usize, out: &mut String) {
        match pattern.kind() {
            HirKind::Literal(bytes) => out.push_str(&String::from_utf8_lossy(&bytes.0)),
            HirKind::Class(Class::Unicode(class)) => {
                let holds = |letter: &char| class.iter().any(|range| (range.start()..=range.end()).contains(letter));
                out.extend(['a', 'A', '1'].into_iter().find(holds).or(class.iter().next().map(|range| range.start())));
            }
            HirKind::Repetition(repeated) => {
                for round in 0..repeated.max.unwrap_or(u32::MAX) {
                    if round >= repeated.min && out.len() >= fewest || !self.spend(10) {
                        break;
                    }
                    self.write_match(&repeated.sub, fewest, out);
                }
            }
            HirKind::Capture(group) => self.write_match(&group.sub, fewest, out),
            HirKind::Alternation(options) => self.write_match(&options[0], fewest, out),
            HirKind::Concat(parts) => {
                for part in parts {
                    self.write_match(part, fewest, out);
                }
            }
            _ => {}
        }
    }
}

/// The number nearest to one that the bounds allow.
fn sample_number(schema: &Value, index: usize, is_whole: bool) -> Value {
    let [above, below] = ["exclusiveMinimum", "exclusiveMaximum"].map(|key| number(schema, key));
    let low = number(schema, "minimum").into_iter().chain(above).fold(f64::MIN, f64::max);
    let high = number(schema, "maximum").into_iter().chain(below).fold(f64::MAX, f64::min);
    let multiple = number(schema, "multipleOf").filter(|step| *step > 0.0);
    let step = multiple.unwrap_or(1.0);
    let fits = |value: &f64| (low..=high).contains(value) && above != Some(*value) && below != Some(*value);
    let start = (1_f64.max(low).min(high) / step).ceil();
    let mut near = [index as f64, 0.0, 1.0, -1.0, -2.0].into_iter().map(|more| (start + more) * step);
    match near.find(fits).unwrap_or(f64::midpoint(low, high)) {
        value if is_whole || value.fract() == 0.0 && value.abs() < 1e15 => json!(value as i64),
        value => json!(value),
    }
}
