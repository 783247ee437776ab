//! A run as CSV. What is unknown is an empty cell.

use crate::{
    base::text::printable,
    record::{ModelCalls, Outcome, Outcomes, Percentiles},
    result::{Bill, RunResult},
};

/// Anybody's text, with an apostrophe before what a spreadsheet would take for a formula.
pub(super) fn text(text: &str) -> String {
    let shown = printable(text);
    if shown.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{shown}") } else { shown }
}

pub(super) fn known(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A partial result has one more column, which says so.
pub(super) fn document(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>, partial: bool) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let marked =
        |row: Vec<String>, mark: &str| row.into_iter().chain(partial.then(|| mark.to_owned())).collect::<Vec<_>>();
    let (header, rows) = (marked(header, "partial"), rows.map(|row| marked(row, "true")));
    for row in [header].into_iter().chain(rows) {
        writer.write_record(row).expect("all rows are as long");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("writing to memory can't fail")).into_owned()
}

fn run_row(
    scope: &str,
    name: &str,
    outcomes: &Outcomes,
    latency: &Percentiles,
    bill: &Bill,
    slots: [Option<f64>; 2],
) -> Vec<String> {
    let mut row = vec![scope.to_owned(), text(name), outcomes.total().to_string()];
    row.extend(outcomes.iter().map(|(_, count)| count.to_string()));
    row.extend(
        [latency.mean, latency.p50, latency.p90, latency.p95, latency.p99, latency.p999, latency.max].map(known),
    );
    row.extend([known(bill.usd), known(bill.tokens_in), known(bill.tokens_out)]);
    row.extend([bill.usd_partial, bill.tokens_partial].map(|flag| flag.to_string()));
    row.extend(slots.map(known));
    row
}

/// A row for the requests, for each depth, for each agent, and for each model that was called.
pub fn run(result: &RunResult) -> String {
    let header = [
        &["scope", "name", "count"][..],
        &Outcome::NAMES.map(|(name, _)| name),
        &["mean_ms", "p50_ms", "p90_ms", "p95_ms", "p99_ms", "p999_ms", "max_ms"],
        &["usd", "tokens_in", "tokens_out", "usd_partial", "tokens_partial", "queue_p99_ms", "utilization"],
    ];
    let requests = run_row("requests", "", &result.requests.outcomes, &result.latency_ms, &result.cost.bill, [None; 2]);
    let depths = result.depths.iter().map(|depth| ("depth", known(depth.depth), &depth.row, [None; 2]));
    let agents = result
        .agents
        .iter()
        .map(|(name, agent)| ("agent", name.clone(), &agent.row, [agent.queue_ms.p99, agent.utilization]));
    let rows = depths
        .chain(agents)
        .map(|(scope, name, row, slots)| run_row(scope, &name, &row.outcomes, &row.latency_ms, &row.bill, slots));
    let models = result.models.iter().filter(|(_, model)| model.counts.attempts > 0).map(|(name, model)| {
        let ModelCalls { attempts, calls: completed, rate_limited: rejected, errored, cut: canceled, .. } =
            model.counts;
        let mut outcomes = Outcomes { completed, rejected, errored, canceled, ..Outcomes::default() };
        outcomes.count_rest_as_unfinished(attempts);
        let used = model.utilization();
        run_row("model", name, &outcomes, &model.latency_ms, &model.bill, [None, used])
    });
    document(
        header.concat().into_iter().map(str::to_owned).collect(),
        [requests].into_iter().chain(rows).chain(models),
        result.partial,
    )
}
