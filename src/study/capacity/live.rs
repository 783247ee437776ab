//! Runs a bounded search's trials on sockets.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use super::{Bounds, Step, bounded_capacity};
use crate::{
    Fleet, Options, RunResult, Source,
    metrics::{Stop, StopCause, StudyResult},
    study::Effort,
};

/// `trying` is told of each trial before it starts.
pub fn live_capacity(
    source: &Source,
    bounds: Bounds,
    options: &Options,
    effort: Effort<'_>,
    trying: impl Fn(&Step),
) -> anyhow::Result<StudyResult> {
    bounded_capacity(source, bounds, |step| {
        trying(&step);
        let asked = Instant::now();
        while asked.elapsed() < Duration::from_nanos(step.rest) && !effort.is_interrupted() {
            std::thread::sleep(Duration::from_millis(20));
        }
        if effort.is_interrupted() {
            let stopped = Some(Stop::new(StopCause::Interrupted, "Interrupted."));
            return Ok(RunResult { stopped, ..RunResult::default() });
        }
        let fleet = Fleet::run(step.plan, options)?;
        Ok(fleet.wait(|_| if effort.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }))
    })
}
