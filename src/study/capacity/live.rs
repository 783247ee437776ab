//! Runs a bounded search's trials on sockets.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use super::{Bounds, Step, bounded_capacity};
use crate::{
    Fleet, Options, RunResult, Source,
    result::{Stop, StopCause, StudyResult},
    study::RunOptions,
};

/// `trying` is told of each trial before it starts.
pub fn live_capacity(
    source: &Source,
    bounds: Bounds,
    serving: &Options,
    options: RunOptions<'_>,
    trying: impl Fn(&Step),
) -> anyhow::Result<StudyResult> {
    bounded_capacity(source, bounds, |step| {
        trying(&step);
        let asked = Instant::now();
        while asked.elapsed() < Duration::from_nanos(step.rest) && !options.is_interrupted() {
            std::thread::sleep(Duration::from_millis(20));
        }
        if options.is_interrupted() {
            let stopped = Some(Stop::new(StopCause::Interrupted, "Interrupted."));
            return Ok(RunResult { stopped, ..RunResult::default() });
        }
        let fleet = Fleet::run(step.plan, serving)?;
        Ok(fleet.wait(|_| if options.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }))
    })
}
