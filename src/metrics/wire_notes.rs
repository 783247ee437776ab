//! Notes on what a run saw on the wire.

use super::{Observed, RunResult};
use crate::text::counted;

impl RunResult {
    pub(super) fn note_wire(&mut self, observed: &Observed, has_load: bool) {
        let counts = observed.counts;
        if counts.buffered * 2 > counts.streams {
            self.notes.push(
                "Most streams delivered all their events at once, at the end: a proxy seems to buffer them.".to_owned(),
            );
        }
        if counts.broken > 0 {
            let (broken, resumed) = (counted(counts.broken, "broken stream"), counts.resumed);
            self.notes.push(format!("{broken} ended before the task did; {resumed} resumed by task id."));
        }
        if counts.stale_connections > 0 {
            self.notes.push(format!(
                "{} went out again, having met a connection that the server was closing or a stream that it refused.",
                counted(counts.stale_connections, "send")
            ));
        }
        if counts.stray_appends > 0 {
            let chunks = counted(counts.stray_appends, "chunk");
            self.notes.push(format!(
                "Protocol violation: {chunks} appended to an artifact that was never started. The text was kept."
            ));
        }
        let untraced: Vec<_> = observed.lineage.iter().filter(|(_, count)| count.untraced > 0).collect();
        if has_load && !untraced.is_empty() {
            let places: Vec<_> = untraced
                .iter()
                .take(5)
                .map(|(agent, count)| format!("{agent} ({})", counted(count.untraced, "task")))
                .collect();
            self.notes.push(format!(
                "Trace context was dropped on the way to {}. Their depth is unknown and their cost unattributed; have the caller forward `traceparent`.",
                places.join(", ")
            ));
        }
    }
}
