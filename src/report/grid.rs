//! A result's tables, before any format has escaped them.

use indexmap::IndexSet;

use super::{
    figures::{self, UNKNOWN, share, time, times},
    overview::Tone,
};
use crate::{
    base::{
        text::{bytes, count, dollars, number, percent},
        units::ratio,
    },
    record::{Causes, UsageSource},
    result::{AgentRow, Bill, Estimate, RunResult, StudyResult, TaskRow},
};

pub struct Grid {
    pub header: Vec<String>,
    /// How many columns, from the left, hold words and not figures.
    pub words: usize,
    pub rows: Vec<Vec<Cell>>,
}

pub struct Cell {
    pub text: String,
    /// What it sorts by, if not by its text.
    pub value: Option<f64>,
    pub tone: Tone,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), value: None, tone: Tone::Plain }
    }
}

impl Cell {
    pub fn figure(text: String, value: Option<f64>) -> Self {
        Self { value, ..text.into() }
    }

    pub fn count(number: u64) -> Self {
        Self::figure(count(number), Some(number as f64))
    }

    pub fn time(ms: Option<f64>) -> Self {
        Self::figure(time(ms), ms)
    }

    fn bill(bill: &Bill) -> Self {
        Self::figure(figures::usd(bill.usd, bill), bill.usd)
    }

    pub fn toned(text: impl Into<String>, tone: Tone) -> Self {
        Self { tone, ..text.into().into() }
    }

    fn mark(passed: bool) -> Self {
        Self::toned(if passed { "pass" } else { "FAIL" }, Tone::of(passed))
    }
}

impl Grid {
    pub fn new(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { header: header.iter().map(|&name| name.to_owned()).collect(), words, rows: rows.into_iter().collect() }
    }
}

pub fn thresholds(result: &RunResult) -> Grid {
    let rows = result.thresholds.iter().map(|verdict| {
        vec![Cell::mark(verdict.passed), verdict.threshold.as_str().into(), figures::measured(verdict).into()]
    });
    Grid::new(&["Result", "Threshold", "Measured"], 2, rows)
}

fn completed_share(row: &TaskRow) -> Option<f64> {
    (row.tasks > 0).then(|| row.outcomes.completed as f64 / row.tasks as f64)
}

fn task_cells(row: &TaskRow) -> [Cell; 5] {
    [
        Cell::count(row.tasks),
        Cell::figure(share(row.outcomes.completed, row.tasks), completed_share(row)),
        Cell::time(row.latency_ms.p50),
        Cell::time(row.latency_ms.p99),
        Cell::bill(&row.bill),
    ]
}

pub fn depths(result: &RunResult, most: usize) -> Grid {
    let rows = result.depths.iter().take(most).map(|depth| {
        let mut cells = vec![depth.depth.map_or(UNKNOWN.to_owned(), |depth| depth.to_string()).into()];
        cells.extend(task_cells(&depth.row));
        cells.push(times(depth.calls_multiplier, false).into());
        cells.push(times(depth.cost_multiplier, result.cost.bill.usd_partial).into());
        cells
    });
    Grid::new(&["Depth", "Tasks", "Completed", "p50", "p99", "Cost", "Calls so far", "Cost so far"], 1, rows)
}

/// The places of at most `most` agents, taken in turn from the worst of each column, so that a table which is cut
/// short still has its extremes.
fn notable_agents(result: &RunResult, most: usize) -> Vec<usize> {
    let ranks: [fn(&AgentRow) -> Option<f64>; 7] = [
        |agent| agent.row.bill.usd,
        |agent| agent.row.latency_ms.p99,
        |agent| agent.utilization,
        |agent| completed_share(&agent.row).map(|share| 1.0 - share),
        |agent| Some(agent.row.tasks as f64),
        |agent| agent.queue_ms.p99,
        |agent| agent.row.latency_ms.p50,
    ];
    let orders = ranks.map(|rank| {
        let value = |place: &usize| rank(&result.agents[*place]).unwrap_or(-1.0);
        let mut order: Vec<_> = (0..result.agents.len()).collect();
        order.sort_by(|a, b| value(b).total_cmp(&value(a)));
        order
    });
    let in_turn = (0..result.agents.len().min(most)).flat_map(|rank| orders.iter().map(move |order| order[rank]));
    let mut places: Vec<_> = in_turn.collect::<IndexSet<_>>().into_iter().take(most).collect();
    if result.agents.len() <= most {
        places.sort_unstable();
    }
    places
}

pub fn agents(result: &RunResult, most: usize) -> Grid {
    let chosen = notable_agents(result, most).into_iter().filter_map(|place| result.agents.get_index(place));
    let rows = chosen.map(|(name, agent)| {
        let name = if agent.real { format!("{name} (real)") } else { name.clone() };
        let mut cells = vec![
            name.into(),
            Cell::count(agent.compute.map_or(agent.replicas, |compute| compute.peak_replicas).into()),
        ];
        cells.extend(task_cells(&agent.row));
        cells.push(Cell::time(agent.queue_ms.p99.filter(|_| !agent.real)));
        cells.push(Cell::figure(agent.utilization.map_or("–".to_owned(), percent), agent.utilization));
        cells
    });
    Grid::new(&["Agent", "Replicas", "Tasks", "Completed", "p50", "p99", "Cost", "Queue p99", "Slots used"], 1, rows)
}

/// Those that were called, the dearest first.
pub fn models(result: &RunResult, most: usize) -> Grid {
    let mut models: Vec<_> = result.models.iter().filter(|(_, model)| model.counts.attempts > 0).collect();
    models.sort_by(|a, b| b.1.bill.usd.unwrap_or(0.0).total_cmp(&a.1.bill.usd.unwrap_or(0.0)));
    let rows = models.into_iter().take(most).map(|(name, model)| {
        let (counts, tokens) = (model.counts, |tokens: Option<u64>| tokens.map_or(UNKNOWN.into(), Cell::count));
        let used = model.utilization();
        let mut cells = vec![if model.real { format!("{name} (real)") } else { name.clone() }.into()];
        cells.extend([counts.calls, counts.rate_limited, counts.errored + counts.cut].map(Cell::count));
        cells.extend(
            [model.first_token_ms.p50, model.latency_ms.p50, model.latency_ms.p99]
                .map(|ms| ms.map_or("–".into(), |_| Cell::time(ms))),
        );
        cells.extend([model.bill.tokens_in, model.bill.tokens_out].map(tokens));
        cells.extend([Cell::bill(&model.bill), Cell::figure(used.map_or("–".to_owned(), percent), used)]);
        cells
    });
    let header =
        ["Model", "Calls", "429s", "Failed", "First token", "p50", "p99", "Tokens in", "Out", "Cost", "Limit used"];
    Grid::new(&header, 1, rows)
}

/// The figures that size a deployment, as far as the run has them.
pub fn sizing(result: &RunResult) -> Grid {
    let lines = figures::service_levels(result).into_iter().chain(figures::whole_bill(result));
    Grid::new(&["Figure", "Value"], 2, lines.map(|(label, text)| vec![label.into(), text.into()]))
}

/// Of the agents and servers whose replicas have a price, scale, or are shared.
pub fn replicas(result: &RunResult, most: usize) -> Grid {
    let rows = result.computes().take(most).map(|(name, compute)| {
        vec![
            name.into(),
            Cell::figure(number(compute.mean_replicas), Some(compute.mean_replicas)),
            Cell::count(compute.peak_replicas.into()),
            Cell::figure(compute.utilization.map_or("–".to_owned(), percent), compute.utilization),
            Cell::figure(dollars(compute.usd), Some(compute.usd)),
        ]
    });
    Grid::new(&["Replicas of", "Mean", "Peak", "Cores or batch used", "Cost"], 1, rows)
}

/// What is known of real agents from below: by their model calls, their spans or their processes.
pub fn real_agents(result: &RunResult, most: usize) -> Grid {
    let is_seen = |agent: &AgentRow| agent.usage_source > Some(UsageSource::Reported) || agent.process.is_some();
    let rows = result.agents.iter().filter(|(_, agent)| is_seen(agent)).take(most).map(|(name, agent)| {
        let source =
            agent.usage_source.map_or(UNKNOWN, |source| ["its replies", "its spans", "model calls"][source as usize]);
        let each = agent.model_calls.and_then(|calls| ratio(calls as f64, agent.row.tasks as f64));
        let (overhead, process) = (agent.overhead_ms.unwrap_or_default(), agent.process);
        vec![
            name.into(),
            source.into(),
            agent.model_calls.map_or(UNKNOWN.into(), Cell::count),
            Cell::figure(each.map_or(UNKNOWN.to_owned(), number), each),
            Cell::time(overhead.mean),
            Cell::time(overhead.p99),
            process.map_or("–".into(), |process| Cell::figure(number(process.cores), Some(process.cores))),
            process.map_or("–".into(), |process| {
                Cell::figure(bytes((process.peak_memory_mb * 1e6) as u64), Some(process.peak_memory_mb))
            }),
        ]
    });
    Grid::new(
        &["Real agent", "Tokens from", "Model calls", "A task", "Overhead, mean", "p99", "Cores", "Memory"],
        2,
        rows,
    )
}

pub fn tools(result: &RunResult, most: usize) -> Grid {
    let mut tools: Vec<_> = result.tools.iter().collect();
    tools.sort_by(|a, b| b.1.usd.total_cmp(&a.1.usd));
    let rows = tools.into_iter().take(most).map(|(name, tool)| {
        let [p50, p99] = [tool.latency_ms.p50, tool.latency_ms.p99].map(Cell::time);
        vec![
            name.as_str().into(),
            Cell::count(tool.calls),
            Cell::count(tool.errored),
            p50,
            p99,
            Cell::figure(dollars(tool.usd), Some(tool.usd)),
        ]
    });
    Grid::new(&["Tool", "Calls", "Failed", "p50", "p99", "Cost"], 1, rows)
}

pub fn causes(causes: &Causes, most: usize) -> Grid {
    let rows = causes.0.iter().take(most).map(|found| {
        let [cause, agent, example] = [&found.cause, &found.agent, &found.example].map(Cell::from);
        vec![cause, agent, example, Cell::count(found.count)]
    });
    Grid::new(&["Cause", "Agent", "Example", "Count"], 3, rows)
}

/// Every result key that any variant has.
pub fn metric_keys(study: &StudyResult) -> IndexSet<&str> {
    study.variants.iter().flat_map(|variant| variant.metrics.keys()).map(String::as_str).collect()
}

fn estimate(key: &str, estimate: Option<Estimate>) -> Cell {
    estimate.map_or(UNKNOWN.into(), |found| Cell::figure(figures::estimate(key, found), Some(found.mean)))
}

pub fn variants(study: &StudyResult, most: usize) -> Grid {
    let metrics = metric_keys(study);
    let varied = study.keys.iter().map(String::as_str);
    let header: Vec<_> = varied.chain(["Result"]).chain(metrics.iter().map(|key| figures::title(key))).collect();
    let rows = study.variants.iter().take(most).map(|variant| {
        let value = |key: &String| variant.values.get(key).map(figures::setting).unwrap_or_default().into();
        let mut cells: Vec<Cell> = study.keys.iter().map(value).collect();
        cells.push(match variant {
            _ if variant.unstable => Cell::toned("overloaded", Tone::Bad),
            _ if variant.undecided => "can’t tell".into(),
            _ if !variant.passed => Cell::toned(format!("FAIL {}", variant.failed.join(", ")), Tone::Bad),
            _ if study.thresholds.is_empty() => "–".into(),
            _ if variant.cheapest => Cell::toned("cheapest", Tone::Good),
            _ => Cell::mark(true),
        });
        cells.extend(metrics.iter().map(|&key| estimate(key, variant.metrics.get(key).copied().flatten())));
        cells
    });
    Grid::new(&header, study.keys.len() + 1, rows)
}
