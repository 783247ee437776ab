//! Compiles lists of steps to ops.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{
    agents::Names,
    call::{self, Caller},
    dist::{self, Unit},
    field::{Field, Table},
    models::find_named,
};
use crate::{
    base::{
        limits,
        text::{nearest, suggest},
        units::{MILLISECOND, picos},
    },
    scenario::{
        Action, Break, Call, CallId, Delegate, Dist, Emit, Failure, Load, Model, ModelPolicy, ModelUse, Op, Pc,
        Program, Question, Reply, Shape, Target, Tokens, Tool, ToolUse, Work, tree::Value,
    },
};

const KINDS: [&str; 11] =
    ["tool", "model", "work", "cpu", "call", "interrupt", "emit", "reply", "fail", "choose", "repeat"];

/// What all agents' steps compile to.
#[derive(Default)]
pub struct Code<'a> {
    pub ops: Vec<Op>,
    pub calls: Vec<Call>,
    pub tools: IndexMap<String, Tool>,
    pub models: Vec<Model>,
    /// Token counts that need the load to have a trace, each with its key.
    traced: Vec<(&'static str, Field<'a>)>,
}

impl Code<'_> {
    pub fn add_call(&mut self, call: Call) -> CallId {
        self.calls.push(call);
        self.calls.len() as CallId - 1
    }

    pub fn check_traced_tokens(&self, load: Option<&Load>) {
        let rows = match load.map(|load| &load.shape) {
            Some(Shape::Trace(rows)) => &rows[..],
            _ => &[],
        };
        for (key, field) in &self.traced {
            if rows.iter().all(|row| if *key == "tokens_in" { row.tokens_in } else { row.tokens_out } == 0) {
                let hint = format!("give [load] a `trace` with a column {key}, or use a number");
                field.complain(format!("there is no trace with counts of {key}"), hint);
            }
        }
    }
}

/// Compiles the programs of one agent.
pub struct Compiler<'c, 'a> {
    code: &'c mut Code<'a>,
    names: &'c Names,
    layered: bool,
    first: Pc,
    may_send_message: bool,
    pub uses_cores: bool,
}

impl<'c, 'a> Compiler<'c, 'a> {
    pub fn new(code: &'c mut Code<'a>, names: &'c Names, layered: bool) -> Self {
        Self { first: code.ops.len() as Pc, code, names, layered, may_send_message: false, uses_cores: false }
    }

    pub fn program(&mut self, steps: Option<&Field<'a>>) -> Program {
        let start = self.block(steps, Action::End);
        Program { start, may_send_message: std::mem::take(&mut self.may_send_message) }
    }

    fn here(&self) -> Pc {
        self.code.ops.len() as Pc
    }

    fn push(&mut self, action: Action) -> Pc {
        let pc = self.here();
        self.code.ops.push(Op { action, chance: 1.0, next: pc + 1, salt: pc - self.first });
        pc
    }

    /// Compiles steps and the op that closes them, and returns where they start.
    fn block(&mut self, steps: Option<&Field<'a>>, close: Action) -> Pc {
        let start = self.here();
        for table in steps.map(Field::items).unwrap_or_default().iter().filter_map(Field::table) {
            self.step(table);
        }
        self.push(close);
        start
    }

    fn step(&mut self, table: Table<'a>) {
        let kinds: Vec<_> = KINDS
            .into_iter()
            .filter(|&kind| table.has(kind) && !(kind == "work" && (table.has("tool") || table.has("model"))))
            .collect();
        let [kind] = kinds[..] else {
            explain_kinds(&table.field, &kinds);
            return table.give_up();
        };
        let Some(field) = table.get(kind) else { return };
        // The op comes before the bodies that it leads to, so it is filled in after them.
        let pc = self.push(Action::Jump);
        let action = match kind {
            "model" => Some(Action::Work(self.model_step(&table, pc))),
            "tool" | "work" => Some(Action::Work(self.work(&table, kind, None))),
            "cpu" => {
                self.uses_cores = true;
                dist::time(&field).map(Action::Cpu)
            }
            "call" => self.delegate(&table, &field).map(Action::Delegate),
            "interrupt" => field.choice(&[("input", Question::Input), ("auth", Question::Auth)]).map(Action::Interrupt),
            "emit" => emit(&table, &field).map(Action::Emit),
            "reply" => self.reply(&field).map(|reply| Action::Reply(Arc::new(reply))),
            "fail" => failure(&field).map(Action::Fail),
            "choose" => self.choose(&field),
            _ => {
                let steps = table.require("steps", "[…]", |steps| Some(steps.clone()));
                self.block(steps.as_ref(), Action::Again(pc));
                dist::read(&field, Unit::Count(limits::COUNT)).map(Action::Repeat)
            }
        };
        let chance = table.read("chance", Field::share).unwrap_or(1.0);
        self.code.ops[pc as usize] =
            Op { action: action.unwrap_or(Action::Jump), chance, next: self.here(), salt: pc - self.first };
    }

    /// A fallback is a second op, which only a failure leads to. It has the step's own draws.
    fn model_step(&mut self, table: &Table<'a>, pc: Pc) -> Work {
        let policy = ModelPolicy {
            timeout: table.read("timeout", Field::positive_time),
            retries: table.read("retries", |field| field.whole(0..=1000)).unwrap_or(0),
            backoff: table.read("backoff", Field::time).unwrap_or(500 * MILLISECOND),
            has_fallback: table.has("fallback"),
        };
        let has_policy = policy.timeout.is_some() || policy.retries > 0 || policy.has_fallback;
        let used = self.model(table, "model", has_policy.then_some(policy));
        let work = self.work(table, "model", used);
        if let Some(used) =
            self.model(table, "fallback", Some(ModelPolicy { retries: 0, has_fallback: false, ..policy }))
        {
            let fallback = self.work(table, "model", Some(used));
            let place = self.push(Action::Work(fallback));
            self.code.ops[place as usize].salt = pc - self.first;
        }
        work
    }

    fn model(&self, table: &Table<'a>, key: &'static str, policy: Option<ModelPolicy>) -> Option<ModelUse> {
        let (context, cached) = (table.flag("context", false), table.read("cached", Field::share));
        let id = find_named(&table.get(key)?, "model", self.code.models.iter().map(|model| model.name.as_str()))?;
        let model = &self.code.models[id as usize];
        if let Some(field) = table.get("work").filter(|_| model.server.is_some()) {
            field.complain("the model's `server` sets this step's time", "make `work` a step of its own");
        }
        Some(ModelUse { model: id, context, cached: cached.or(model.cached).unwrap_or(0.0), policy })
    }

    fn tool(&mut self, table: &Table<'a>) -> ToolUse {
        let name = table.read("tool", Field::string).unwrap_or_default();
        let entry = self.code.tools.entry(name.clone());
        let (place, tool) = (entry.index(), entry.or_insert_with(|| Tool { name, ..Tool::default() }));
        ToolUse {
            tool: place as u32,
            price: table.read("usd", Field::usd).map_or(tool.price, picos),
            returns: Tokens::Drawn(Dist::default()),
        }
    }

    /// What the step doesn't say comes from the table of its model or tool.
    fn work(&mut self, table: &Table<'a>, kind: &str, model: Option<ModelUse>) -> Work {
        let mut tool = (kind == "tool").then(|| self.tool(table));
        let of_model = model.as_ref().map(|used| &self.code.models[used.model as usize]);
        let usual = [
            ("tokens_in", of_model.and_then(|model| model.tokens_in.clone())),
            ("tokens_out", of_model.and_then(|model| model.tokens_out.clone())),
        ];
        let [tokens_in, mut tokens_out] = usual.map(|(key, usual)| match table.get(key) {
            Some(field) if matches!(field.value(), Value::Text(text) if text.eq_ignore_ascii_case("trace")) => {
                self.code.traced.push((key, field));
                Tokens::Traced
            }
            field => Tokens::Drawn(
                field.and_then(|field| dist::read(&field, Unit::Count(limits::TOKENS))).or(usual).unwrap_or_default(),
            ),
        });
        let usual_time = || tool.as_ref().map(|used| self.code.tools[used.tool as usize].work.clone());
        let time = table.read("work", dist::time).or_else(usual_time).unwrap_or_default();
        if let Some(tool) = &mut tool {
            std::mem::swap(&mut tool.returns, &mut tokens_out);
        }
        Work { time, tokens_in, tokens_out, tool, model }
    }

    fn delegate(&mut self, table: &Table<'a>, names: &Field<'a>) -> Option<Delegate> {
        let targets: Vec<_> = names.items().iter().map(|field| self.target(field)).collect();
        if targets.is_empty() {
            names.complain("the list names no agent", "write call = \"NAME\"");
        }
        let fanout = table.read("fanout", |field| match dist::read(field, Unit::Count(limits::COUNT))? {
            Dist::Constant(0) => {
                field.refuse("0 is out of range", "use a fanout of 1 or more, or chance = 0 to skip the step")
            }
            fanout => Some(fanout),
        });
        let fanout = fanout.unwrap_or(Dist::Constant(1));
        let most_calls = fanout.max() * targets.len() as f64;
        let quorum = table.read("wait", |field| match field.value() {
            Value::Text(word) if word.parse::<f64>().is_err() => field.choice(&[("all", None), ("any", Some(1))])?,
            _ => match field.whole::<u32>(1..=limits::COUNT)? {
                wait if f64::from(wait) > most_calls => field.refuse(
                    format!("it waits for {wait} successes, but the step makes only {most_calls} calls"),
                    "lower `wait`, or raise `fanout`",
                ),
                wait => Some(wait),
            },
        });
        let tolerant =
            table.read("on_failure", |field| field.choice(&[("fail", false), ("continue", true)])).unwrap_or(false);
        let call = self.code.add_call(call::read(table, Caller::Agent, self.names).0);
        Some(Delegate { targets: targets.into_iter().collect::<Option<_>>()?, fanout, quorum, tolerant, call })
    }

    fn target(&self, field: &Field<'a>) -> Option<Target> {
        match field.text()? {
            "next" if self.layered => Some(Target::Next),
            "next" => field
                .refuse("`next` means the following layer, and this agent has none", "add `layers`, or name an agent"),
            name => self.names.resolve(name, field).map(Target::Agent),
        }
    }

    fn reply(&mut self, field: &Field<'a>) -> Option<Reply> {
        if field.is_table() {
            let table = field.table()?;
            if table.has("message") {
                self.may_send_message = true;
                return table.read("message", Field::string).map(Reply::Message);
            } else if table.has("status") {
                return table.read("status", Field::string).map(Reply::Status);
            }
        }
        call::read_part(field).map(Reply::Artifact)
    }

    fn choose(&mut self, field: &Field<'a>) -> Option<Action> {
        let mut exits = Vec::new();
        let branches = dist::weighted(field, |branch| {
            let start = self.block(branch.get("steps").as_ref(), Action::Jump);
            exits.push(self.here() - 1);
            Some(start)
        });
        let end = self.here();
        for exit in exits {
            self.code.ops[exit as usize].next = end;
        }
        branches.map(Action::Choose)
    }
}

fn explain_kinds(step: &Field<'_>, kinds: &[&str]) {
    if let [first, second, ..] = kinds {
        return step.complain(format!("one step can't be both `{first}` and `{second}`"), "make them two steps");
    }
    let keys = step.entries().unwrap_or_default();
    match keys.iter().find(|(key, _)| nearest(key, KINDS).is_some()).or(keys.first()) {
        Some((key, field)) => field.complain("unknown key for the kind of a step", suggest(key, KINDS)),
        None => step.complain("the step is empty", suggest("", KINDS)),
    }
}

fn emit(table: &Table<'_>, chunks: &Field<'_>) -> Option<Emit> {
    let every = table.read("every", dist::time).unwrap_or_default();
    let bytes = table.read("bytes", |field| dist::read(field, Unit::Bytes)).unwrap_or(Dist::Constant(64));
    Some(Emit { chunks: dist::read(chunks, Unit::Count(limits::COUNT))?, every, bytes })
}

fn failure(field: &Field<'_>) -> Option<Failure> {
    field.choice(&[
        ("failed", Failure::Failed),
        ("rejected", Failure::Rejected),
        ("error", Failure::Break(Break::Error)),
        ("drop", Failure::Break(Break::Drop)),
        ("hang", Failure::Hang),
        ("garbage", Failure::Break(Break::Garbage)),
    ])
}
