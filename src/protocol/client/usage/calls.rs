//! Tells a report of a new model call from one that continues or repeats an earlier call.

use rustc_hash::FxHashMap;

use super::report::Report;
use crate::base::{limits, usage::Usage};

/// What a report came on. Ids are hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Carrier {
    Message(u64),
    Artifact(u64),
    /// The metadata of a status update or a task, which has no id of its own.
    Status,
}

/// By author, the model call whose pieces may still be coming.
#[derive(Default)]
pub struct OpenCalls {
    by_author: FxHashMap<Option<u64>, OpenCall>,
    /// Calls of just two pieces, joined only because their prompts were equally long. Each may have been two calls.
    guesses: u32,
}

#[derive(Clone, Copy)]
struct OpenCall {
    usage: Usage,
    carrier: Carrier,
    event: Option<u64>,
    pieces: u32,
    is_guess: bool,
}

/// Which model call a report is of.
#[derive(PartialEq, Eq)]
enum Relation {
    New,
    Same,
    LikelySame,
}

impl OpenCall {
    /// A streamed call repeats its usage so far on each piece: the same prompt, and no less output.
    fn relation_of(&self, report: &Report, carrier: Carrier) -> Relation {
        let (before, now) = (self.usage, report.usage);
        if report.event.is_some() && report.event == self.event {
            return Relation::Same;
        }
        if now.input != before.input || now.output < before.output {
            return Relation::New;
        }
        let is_another_event = report.event.is_some() && self.event.is_some();
        let is_same_carrier = carrier == self.carrier && carrier != Carrier::Status;
        if is_same_carrier || self.pieces > 1 || before.output == 0 && (now.output > 0 || report.author.is_some()) {
            return Relation::Same;
        }
        match (now.output > before.output, report.author) {
            (_, Some(_)) if !is_another_event => Relation::Same,
            (true, _) => Relation::LikelySame,
            (false, _) => Relation::New,
        }
    }
}

impl OpenCalls {
    /// Returns the tokens that no earlier report held.
    pub fn add(&mut self, report: &Report, carrier: Carrier) -> Usage {
        let mut call = OpenCall { usage: report.usage, carrier, event: report.event, pieces: 1, is_guess: false };
        let mut before = Usage::default();
        if let Some(open) = self.by_author.get(&report.author) {
            let relation = open.relation_of(report, carrier);
            if relation != Relation::New {
                before = open.usage;
                call.usage = report.usage.max(before);
                // A call whose pieces share an event's id has ended when another id comes.
                call.pieces = if call.event.is_some() && call.event == open.event { 1 } else { open.pieces + 1 };
                call.is_guess = relation == Relation::LikelySame;
                self.guesses = self.guesses + u32::from(call.is_guess) - u32::from(open.is_guess);
            }
        }
        if self.by_author.len() < limits::COUNT as usize {
            self.by_author.insert(report.author, call);
        }
        report.usage.since(before)
    }

    /// After a tool's result, the model is called anew.
    pub fn close_all(&mut self) {
        self.by_author.clear();
    }

    pub fn has_guessed(&self) -> bool {
        self.guesses > 0
    }
}
