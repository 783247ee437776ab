//! The scenario's JSON Schema, found by asking the readers, so that the two can't drift apart.
//!
//! A sample of each type is put at a path, the scenario is read, and what the readers ask of that path is noted:
//! a whole number in a range, one of some words, a table with these keys. Then the same is done for each key.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};

use super::{
    field::{Ask, Findings},
    read_plan,
};
use crate::scenario::Source;

/// A place in a scenario.
#[derive(Clone)]
struct Place {
    scenario: Value,
    pointer: String,
}

impl Place {
    fn holding(&self, value: Value) -> Value {
        let mut scenario = self.scenario.clone();
        *scenario.pointer_mut(&self.pointer).expect("a place is made with its value") = value;
        scenario
    }

    /// The place of `key`, in the list or table that is put here.
    fn inside(&self, holder: Value, key: &str) -> Self {
        Self { scenario: self.holding(holder), pointer: format!("{}/{key}", self.pointer) }
    }

    fn asks_of(&self, value: Value) -> Vec<Ask> {
        let mut source = Source::parse("", "").expect("nothing is valid TOML");
        source.set_json("", &[], &self.holding(value)).expect("the root is always there");
        let findings = Findings::recording(&source);
        if let Some(root) = findings.root().table() {
            read_plan(&root, &source);
        }
        findings.asks_at(self.pointer.replace('/', ".").trim_start_matches('.'))
    }

    fn asks(&self) -> Vec<Ask> {
        let mut asks = Vec::new();
        let found = [json!(""), json!(1), json!(true), json!({})].map(|sample| self.asks_of(sample));
        // A reader that looks for itself shows what it takes only by not refusing it.
        let takes = |asks: &[Ask], how: Ask| asks.contains(&how) && !asks.contains(&Ask::Refusal);
        let [.., of_flag, of_table] = &found;
        let flag = (takes(of_flag, Ask::Look) || takes(of_flag, Ask::Json)).then_some(Ask::Flag);
        let anything = takes(of_table, Ask::Json).then_some(Ask::Json);
        let plain = found.into_iter().flatten().filter(|ask| !matches!(ask, Ask::Json | Ask::Refusal));
        for ask in plain.chain(flag).chain(anything) {
            if !asks.contains(&ask) {
                asks.push(ask);
            }
        }
        asks
    }

    /// The keys of the table here, each with those that must be there for it to be read, as `call` for `fanout`.
    fn keys(&self) -> IndexMap<&'static str, Vec<&'static str>> {
        let mut keys = IndexMap::<_, Vec<_>>::new();
        let (mut present, mut next) = (Vec::new(), 0);
        loop {
            for ask in self.asks_of(table_of(&present)) {
                if let Ask::Key(key) = ask {
                    keys.entry(key).or_insert_with(|| present.clone());
                }
            }
            let Some((key, needs)) = keys.get_index(next) else { return keys };
            (present, next) = ([needs, &[*key][..]].concat(), next + 1);
        }
    }
}

fn table_of(keys: &[&str]) -> Value {
    keys.iter().map(|&key| (key, "")).collect()
}

/// The forms that a value can take, other than a list or a table.
fn plain_forms(asks: &[Ask]) -> Vec<Value> {
    let has_words = asks.iter().any(|ask| matches!(ask, Ask::Choice(_)));
    let forms = asks.iter().filter_map(|ask| match ask {
        Ask::Text => Some(json!({ "type": "string" })),
        // A reader that looks for itself is after a word or a phrase.
        Ask::Look if !has_words => Some(json!({ "type": "string" })),
        Ask::Flag => Some(json!({ "type": "boolean" })),
        Ask::Json => Some(json!({})),
        Ask::Choice(words) => {
            let numbers = words.iter().filter_map(|word| word.parse::<f64>().ok()).map(Value::from);
            Some(json!({ "enum": words.iter().map(|word| json!(word)).chain(numbers).collect::<Vec<_>>() }))
        }
        Ask::Number(range) => Some(json!({ "type": "number", "minimum": range.start(), "maximum": range.end() })),
        Ask::Whole(range) => Some(json!({ "type": "integer", "minimum": range.start(), "maximum": range.end() })),
        Ask::Quantity(description) => Some(json!({ "type": ["string", "number"], "description": description })),
        _ => None,
    });
    forms.collect()
}

fn any_of(forms: Vec<Value>) -> Value {
    let forms = forms.into_iter().flat_map(|mut form| match form.get_mut("anyOf").map(Value::take) {
        Some(Value::Array(inner)) => inner,
        _ => vec![form],
    });
    match &forms.collect::<IndexSet<_>>().into_iter().collect::<Vec<_>>()[..] {
        [] => json!({}),
        [only] => only.clone(),
        several => json!({ "anyOf": several }),
    }
}

#[derive(Default)]
struct Explorer {
    /// The tables being described, outermost first, each by what is asked of it and by its name.
    open: Vec<(Vec<Ask>, String)>,
    /// Those that were met again inside themselves, as steps are. They are described once.
    recursive: Vec<(Vec<Ask>, String)>,
    definitions: Map<String, Value>,
}

impl Explorer {
    fn describe(&mut self, place: &Place) -> Value {
        let mut asks = place.asks();
        let is_list = asks.contains(&Ask::Items);
        asks.retain(|ask| *ask != Ask::Items);
        let mut forms = self.single_forms(place, asks);
        if is_list {
            let items = self.describe(&place.inside(json!(["", ""]), "0"));
            forms.push(json!({ "type": "array", "items": items }));
        }
        any_of(forms)
    }

    fn single_forms(&mut self, place: &Place, asks: Vec<Ask>) -> Vec<Value> {
        let mut forms = plain_forms(&asks);
        if asks.iter().any(|ask| matches!(ask, Ask::Key(_))) {
            forms.push(self.table(place, asks));
        } else if asks.contains(&Ask::Entries) {
            let values = self.describe(&place.inside(table_of(&["NAME"]), "NAME"));
            forms.push(json!({ "type": "object", "additionalProperties": values }));
        }
        forms
    }

    fn table(&mut self, place: &Place, asks: Vec<Ask>) -> Value {
        let reference = |name: &str| json!({ "$ref": format!("#/definitions/{name}") });
        if let Some(known) = self.recursive.iter().chain(&self.open).find(|(known, _)| *known == asks).cloned() {
            let found = reference(&known.1);
            self.recursive.push(known);
            return found;
        }
        let name = place.pointer.trim_start_matches('/').replace('/', ".");
        self.open.push((asks, name.clone()));
        let keys = place.keys();
        let mut properties = Map::new();
        for (key, needs) in &keys {
            let beside = |other: &str| place.inside(table_of(&[needs, &[*key, other][..]].concat()), key);
            // Some keys are known alone but read only beside another, as `headers` is beside `url`.
            let read =
                [key].into_iter().chain(keys.keys()).map(|other| beside(other)).find(|place| !place.asks().is_empty());
            properties.insert((*key).to_owned(), read.map_or(json!({}), |place| self.describe(&place)));
        }
        self.open.pop();
        let table = json!({ "type": "object", "properties": properties, "additionalProperties": false });
        if !self.recursive.iter().any(|(_, known)| *known == name) {
            return table;
        }
        self.definitions.insert(name.clone(), table);
        reference(&name)
    }
}

impl Source {
    /// A JSON Schema of scenarios, in their usual spelling. It knows keys, types and ranges, but not which go together.
    pub fn json_schema() -> Value {
        let mut explorer = Explorer::default();
        let mut schema = explorer.describe(&Place { scenario: Value::Null, pointer: String::new() });
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = "hopmeter scenario".into();
        schema["definitions"] = explorer.definitions.into();
        schema
    }
}
