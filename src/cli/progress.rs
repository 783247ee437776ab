//! Shows a run while it goes, and stops it on Ctrl-C.

use std::{
    io::IsTerminal,
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::note;
pub use super::signals::interruption;
use crate::{
    base::{
        text::{count, dollars, duration, duration_ms, number},
        units::{Nanos, seconds},
    },
    report::figures,
    run::Progress,
};

const BAR_STEPS: f64 = 1000.0;
const REDRAW: Duration = Duration::from_millis(250);
const PLAIN_LINES: Duration = Duration::from_secs(2);

/// A bar on a terminal, and otherwise a plain line now and then. A short run shows neither.
pub struct Watcher {
    interrupted: Arc<AtomicBool>,
    bar: Option<ProgressBar>,
    has_end: bool,
    started: Instant,
    next: Duration,
    /// Two earlier readings of the run's time and its completions, for the recent rate.
    earlier: [(Nanos, u64); 2],
}

impl Watcher {
    /// Without `has_end`, as when serving, there is no bar to fill and a log gets no lines.
    pub fn new(has_end: bool) -> std::io::Result<Self> {
        let template =
            if has_end { "{bar:40.cyan/dim} {percent:>3}%  {prefix}\n{wide_msg}" } else { "{prefix}  {wide_msg}" };
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("━╸─");
            ProgressBar::new(BAR_STEPS as u64).with_style(style).with_finish(ProgressFinish::AndClear)
        });
        let next = if bar.is_some() { REDRAW } else { PLAIN_LINES };
        Ok(Self {
            interrupted: interruption()?,
            bar,
            has_end,
            started: Instant::now(),
            next,
            earlier: Default::default(),
        })
    }

    pub fn look(&mut self, progress: &dyn Fn() -> Progress) -> ControlFlow<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return ControlFlow::Break(());
        }
        let elapsed = self.started.elapsed();
        if elapsed >= self.next && (self.has_end || self.bar.is_some()) {
            // A log of a long run shouldn't be mostly these lines.
            self.next = elapsed + if self.bar.is_some() { REDRAW } else { PLAIN_LINES.max(elapsed / 10) };
            self.show(&progress());
        }
        ControlFlow::Continue(())
    }

    fn show(&mut self, progress: &Progress) {
        let latest = (progress.now, progress.ended.completed);
        if seconds(latest.0 - self.earlier[1].0) >= 1.0 {
            self.earlier = [self.earlier[1], latest];
        }
        let (since, before) = self.earlier[0];
        let rate = (latest.1 - before) as f64 / seconds(latest.0 - since).max(1e-9);
        let mut facts = vec![
            format!("{}/s", number(rate)),
            format!("{} in flight", count(progress.in_flight)),
            format!("{} completed", count(latest.1)),
        ];
        facts.extend(
            progress.p50_p99_ms.map(|(p50, p99)| format!("p50 {} · p99 {}", duration_ms(p50), duration_ms(p99))),
        );
        facts.extend(figures::unsuccessful(&progress.ended));
        facts.extend((progress.usd > 0.0).then(|| dollars(progress.usd)));
        let (time, facts) = (duration(progress.now), facts.join(" · "));
        match &self.bar {
            Some(bar) => {
                bar.set_position((progress.share * BAR_STEPS) as u64);
                bar.set_prefix(time);
                bar.set_message(facts);
            }
            None => note(format_args!("{:>3.0}% at {time}: {facts}", (progress.share * 100.0).floor())),
        }
    }
}
