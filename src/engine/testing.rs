//! What the tests of single components share.

use std::rc::Rc;

use super::{ClientCommand, Ending, Limits, Settings, Sink, TaskInfo, Timer, Update, context::Context};
use crate::{Plan, Source, base::units::Nanos};

/// Keeps every effect.
#[derive(Default)]
pub struct Effects {
    pub timers: Vec<Timer>,
    pub commands: Vec<ClientCommand<()>>,
    /// Each task's handle, with when and how it ended.
    pub ends: Vec<(u32, Nanos, Ending)>,
}

impl Sink for Effects {
    type Plan = Rc<Plan>;
    type ClientHandle = ();
    type ServerHandle = u32;

    fn set_timer(&mut self, timer: Timer) {
        self.timers.push(timer);
    }

    fn send(&mut self, command: ClientCommand<()>) {
        self.commands.push(command);
    }

    fn update(&mut self, now: Nanos, task: TaskInfo<'_, u32>, update: Update<'_>) {
        if let Update::Ended { ending, .. } = update {
            self.ends.push((*task.handle, now, ending));
        }
    }
}

pub fn plan(scenario: &str) -> Plan {
    Source::parse("test.toml", scenario).unwrap().compile().unwrap()
}

pub fn settings() -> Settings {
    let limits = Limits { in_flight: usize::MAX, bytes: usize::MAX, bytes_per_exchange: 0, requests: None };
    Settings { uses_stand_ins: false, drain: 0, span_delay: 0, reserved_entries: 0, traced_share: 0.0, limits }
}

pub(super) fn context(scenario: &str) -> Context<Effects> {
    Context::new(Rc::new(plan(scenario)), settings(), Effects::default())
}
