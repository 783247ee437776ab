//! Reads `[load]`.

use regex::Regex;

use super::{
    agents::Names,
    call::{self, Caller},
    dist,
    field::{Field, Table},
    steps::Code,
};
use crate::{
    base::{
        limits,
        text::duration,
        units::{Nanos, YEAR, picos},
    },
    import::{self, quantity},
    scenario::{AgentId, Budget, Expectation, Load, Shape, Stage, Turns, Weighted, tree::Value},
};

pub fn read(table: &Table<'_>, names: &Names, code: &mut Code<'_>, has_real_agents: bool) -> Option<Load> {
    let targets = table.require("target", "\"NAME\"", |field| read_targets(field, names));
    let shape = read_shape(table);
    let traced = matches!(&shape, Some(Shape::Trace(rows)) if rows.iter().any(|row| row.tokens_in > 0));
    let asked_turns = table.read("turns", read_turns);
    let longest = asked_turns.iter().flatten().copied().max();
    // Each row of a trace is one request, unless the user says otherwise.
    let most_turns = longest.unwrap_or(if table.has("trace") { 1 } else { limits::COUNT });
    let is_sampled = has_real_agents && table.has("budget");
    let (call, prompted_turns) = call::read(table, Caller::Load { traced, most_turns, is_sampled }, names);
    let call = code.add_call(call);

    let requests = table.read("requests", |field| field.whole(1..=1 << 48));
    let staged = match &shape {
        Some(Shape::Rate { stages, .. }) if table.has("stages") => {
            Some(stages.iter().fold(0, |sum: Nanos, stage| sum.saturating_add(stage.duration)))
        }
        _ => None,
    };
    let length = [table.read("duration", Field::positive_time), staged].into_iter().flatten().min();
    if !["duration", "requests", "stages", "trace"].iter().any(|key| table.has(key)) {
        table.field.complain("the load never ends", "add duration = \"1min\" or requests = 1000");
    }
    let warmup = table.read("warmup", |field| match (field.time()?, length) {
        (warmup, Some(length)) if warmup >= length => field.refuse(
            format!("the warm-up leaves nothing of the {} to measure", duration(length)),
            "shorten it: it is part of the duration",
        ),
        (warmup, _) => Some(warmup),
    });
    let turns = prompted_turns.unwrap_or_else(|| Turns::new(asked_turns.unwrap_or(vec![1])));
    if !table.has("users") && !table.has("turns") && turns.is_single() {
        table.forbid("think", "`users` or `turns`");
    }
    let think = table.read("think", dist::time).unwrap_or_default();
    let drain = table.read("drain", Field::time);
    let slo = table.read("slo", Field::positive_time);
    let max_in_flight = table.read("max_in_flight", |field| field.whole(1..=u64::from(u32::MAX)));
    if table.has("users") {
        table.forbid("max_in_flight", "an open loop (`rate`, `stages` or `trace`)");
    }
    let budget = table.read("budget", read_budget).unwrap_or_default();
    let expect = table.each("expect", read_expectation);
    let warmup = warmup.unwrap_or(0);
    Some(Load {
        targets: targets?,
        call,
        shape: shape?,
        turns,
        think,
        duration: length,
        requests,
        warmup,
        drain,
        slo,
        max_in_flight,
        budget,
        expect,
    })
}

/// The lengths of a cycle of conversations.
fn read_turns(field: &Field<'_>) -> Option<Vec<u64>> {
    const DRAWS: u64 = 20_000;
    if !field.is_table() {
        return field.whole(1..=limits::COUNT).map(|turns| vec![turns]);
    }
    let turns = dist::read(field, dist::Unit::Count(limits::COUNT))?;
    Some((0..DRAWS).map(|draw| turns.count(crate::base::random::Key(0).at(draw), limits::COUNT).max(1)).collect())
}

fn read_targets(field: &Field<'_>, names: &Names) -> Option<Weighted<AgentId>> {
    let targets = if field.is_table() {
        field.entries()?.iter().map(|(name, weight)| dist::weight(weight).zip(names.resolve(name, weight))).collect()
    } else {
        field.items().iter().map(|name| Some((1.0, names.resolve(name.text()?, name)?))).collect()
    };
    dist::some_weight(field, targets)
}

fn read_shape(table: &Table<'_>) -> Option<Shape> {
    // With stages, `rate` is where the first ramp starts.
    let open = if table.has("stages") { "stages" } else { "rate" };
    let (rate, _) = (table.get("rate"), table.get("stages"));
    let chosen = table.one_of(&[open, "users", "trace"]);
    if !table.has(open) {
        for key in ["arrivals", "burst"] {
            table.forbid(key, "`rate` or `stages`");
        }
    }
    if !table.has("trace") {
        table.forbid("speed", "`trace`");
    }
    let poisson =
        table.read("arrivals", |field| field.choice(&[("poisson", true), ("constant", false)])).unwrap_or(true);
    let burst = table.read("burst", |field| field.whole(1..=limits::COUNT)).unwrap_or(1);
    let speed = table.read("speed", |field| field.number(1e-6..=1e9)).unwrap_or(1.0);
    let Some((kind, field)) = chosen else {
        return table.field.refuse("the load has no pace", "add rate = \"40/s\", users = 10, stages or trace");
    };
    let stages = match kind {
        "users" => return field.whole(1..=limits::COUNT).map(Shape::Users),
        "trace" => return read_trace(&field, speed),
        "stages" => read_stages(&field, rate.and_then(|rate| rate.rate()).unwrap_or(0.0))?,
        _ => field.rate().map(|rate| vec![Stage { from: rate, to: rate, duration: 100 * YEAR }])?,
    };
    if stages.iter().all(|stage| stage.from == 0.0 && stage.to == 0.0) {
        return field.refuse("a rate of zero is out of range", "use a rate above zero");
    }
    Some(Shape::Rate { stages, poisson, burst })
}

fn read_stages(list: &Field<'_>, mut level: f64) -> Option<Vec<Stage>> {
    if let Value::Text(phrases) = list.value() {
        let mut read_one = |phrase: &str| {
            let phrase = phrase.to_lowercase();
            let ((length, rate), ramps) = [(" to ", true), (" at ", false)]
                .into_iter()
                .find_map(|(word, ramps)| Some((phrase.split_once(word)?, ramps)))
                .or_else(|| {
                    list.refuse(
                        format!("`{}` is not a stage", phrase.trim()),
                        "write \"30s to 100/s\" for a ramp, or \"1min at 100/s\"",
                    )
                })?;
            let (duration, to) = (list.accept(quantity::parse_time(length))?, list.accept(quantity::parse_rate(rate))?);
            let before = std::mem::replace(&mut level, to);
            Some(Stage { from: if ramps { before } else { to }, to, duration })
        };
        return phrases.split(',').map(&mut read_one).collect();
    }
    let mut read_one = |field: &Field<'_>| {
        let table = field.table()?;
        let duration = table.require("duration", "\"30s\"", Field::positive_time);
        let (from, to) = match table.one_of(&["rate", "ramp_to"]) {
            Some(("rate", rate)) => rate.rate().map(|rate| (rate, rate))?,
            Some((_, rate)) => (level, rate.rate()?),
            None => (level, level),
        };
        level = to;
        Some(Stage { from, to, duration: duration? })
    };
    let stages: Vec<_> = list.items().iter().map(&mut read_one).collect();
    stages.into_iter().collect()
}

fn read_trace(field: &Field<'_>, speed: f64) -> Option<Shape> {
    let mut layout = import::TraceLayout::default();
    let path = if field.is_table() {
        let table = field.table()?;
        layout.unit = table.read("unit", dist::one_unit);
        [layout.time, layout.tokens_in, layout.tokens_out] =
            ["time", "tokens_in", "tokens_out"].map(|key| table.read(key, Field::text));
        table.require("file", "\"arrivals.csv\"", Field::file)?
    } else {
        field.file()?
    };
    let mut rows = field.accept(import::read_trace(&path, &layout))?;
    for row in &mut rows {
        row.at = (row.at as f64 / speed).round() as Nanos;
    }
    if rows.last().is_some_and(|row| row.at > YEAR) {
        return field.refuse("the trace lasts more than a year", "check its `unit`, or raise `speed`");
    }
    Some(Shape::Trace(rows))
}

/// `5`, `"$5"`, `"200000 tokens"`, or a table with `usd` and `tokens`.
pub fn read_budget(field: &Field<'_>) -> Option<Budget> {
    let tokens = |field: &Field<'_>| field.whole(1..=1 << 60);
    if field.is_table() {
        let table = field.table()?;
        return Some(Budget { picos: table.read("usd", Field::usd).map(picos), tokens: table.read("tokens", tokens) });
    }
    let spelling = field.spelling("a budget", "{ usd = 5 }")?.to_lowercase();
    let (amount, unit) = quantity::split_unit(spelling.trim_start_matches('$'));
    let amount = field.accept(quantity::parse_number(amount))?;
    match unit {
        "" | "usd" | "$" => Some(Budget { picos: Some(picos(field.within(amount, 0.0..=limits::USD)?)), tokens: None }),
        "tokens" | "token" => Some(Budget { picos: None, tokens: Some(field.within(amount, 1.0..=1e18)? as u64) }),
        _ => field.refuse(format!("`{unit}` is not a unit of a budget"), "write \"$5\" or \"200000 tokens\""),
    }
}

/// Text that the reply must contain, or a table with one of `contains`, `lacks` and `matches`.
fn read_expectation(field: &Field<'_>) -> Option<Expectation> {
    let (kind, value) = if field.is_table() {
        let found = field.table()?.one_of(&["contains", "lacks", "matches"]);
        found.or_else(|| field.refuse("the check is empty", "add one of contains, lacks and matches"))?
    } else {
        ("contains", field.clone())
    };
    let text = value.text()?;
    let literal = || {
        Regex::new(&regex::escape(text)).ok().or_else(|| value.refuse("the text is too long", "check for a part of it"))
    };
    let pattern = if kind == "matches" { value.pattern()? } else { literal()? };
    Some(Expectation { label: format!("{kind} {text}"), pattern, wanted: kind != "lacks" })
}
