//! The delegation graph, with each agent's load, latency and cost.

use super::canvas::{
    AMBER, BLUE, Canvas, Drawn, FULL, GRID, PALE, PANEL, PLAIN, Pen, Point, QUIET, RED, STRONG, Svg, fitted,
};
use crate::{
    base::text::{count, counted, percent},
    report::{
        delegation::{Delegation, Place},
        figures::{self, share, time},
    },
    result::{AgentRow, Bill, RunResult},
};

const LOAD: Point = (84.0, 48.0);
const HEIGHT: f64 = 126.0;
const ROW_GAP: f64 = 16.0;
/// How far a call that can't go straight to the next column bows out.
const BOW: f64 = 30.0;

/// What a node says, of one agent or of several.
struct Card {
    name: String,
    aside: String,
    lines: [(&'static str, String); 4],
    is_group: bool,
    has_failures: bool,
    utilization: Option<f64>,
}

fn card(result: &RunResult, members: &[usize]) -> Card {
    let agents = || members.iter().map(|&place| &result.agents[place]);
    let sum = |part: fn(&AgentRow) -> u64| agents().map(part).fold(0, u64::saturating_add);
    let most = |part: fn(&AgentRow) -> Option<f64>| agents().filter_map(part).reduce(f64::max);
    let (tasks, completed) = (sum(|agent| agent.row.tasks), sum(|agent| agent.row.outcomes.completed));
    let usd = agents().filter_map(|agent| agent.row.bill.usd).reduce(|sum, usd| sum + usd);
    let bill = Bill { usd_partial: agents().any(|agent| agent.row.bill.usd_partial), ..Bill::default() };
    let (name, aside, tail) = match members.first().and_then(|&place| result.agents.get_index(place)) {
        Some((name, agent)) if members.len() == 1 => {
            let copies = (agent.replicas > 1).then(|| format!("×{}", count(agent.replicas.into())));
            (name.clone(), if agent.real { "real".to_owned() } else { copies.unwrap_or_default() }, "p99")
        }
        _ => (counted(members.len() as u64, "other agent"), String::new(), "worst p99"),
    };
    let lines = [
        ("tasks", count(tasks)),
        ("completed", share(completed, tasks)),
        (tail, time(most(|agent| agent.row.latency_ms.p99))),
        ("cost", figures::usd(usd, &bill)),
    ];
    Card {
        name,
        aside,
        lines,
        is_group: members.len() > 1,
        has_failures: (completed as f64) < 0.9 * tasks as f64,
        utilization: most(|agent| agent.utilization),
    }
}

fn draw_card(canvas: &Canvas<'_>, card: &Card, (x, y): Point, width: f64) -> Drawn {
    let (left, right) = (x + 12.0, x + width - 12.0);
    canvas.block((x, y), (width, HEIGHT), PANEL)?;
    canvas.block((x, y), (width, 2.0), if card.has_failures { RED } else { BLUE })?;
    let room = right - left - 7.5 * card.aside.chars().count() as f64 - 8.0;
    canvas.text(&fitted(&card.name, room), (left, y + 19.0), STRONG)?;
    canvas.text(&card.aside, (right, y + 19.0), QUIET.right())?;
    let slots =
        (if card.is_group { "fullest slots" } else { "slots" }, card.utilization.map_or("–".to_owned(), percent));
    for (row, (label, figure)) in card.lines.iter().chain([&slots]).enumerate() {
        let y = y + 41.0 + 17.5 * row as f64;
        canvas.text(label, (left, y), QUIET)?;
        let pen = if card.has_failures && *label == "completed" { Pen { color: RED, ..STRONG } } else { PLAIN };
        canvas.text(figure, (right, y), pen.right())?;
        if let Some(used) = card.utilization.filter(|_| row == card.lines.len() && !card.is_group) {
            let (corner, track) = ((left + 36.0, y - 2.0), right - left - 82.0);
            canvas.block(corner, (track, 5.0), GRID)?;
            canvas.block(corner, (track * used.clamp(0.0, 1.0), 5.0), if used < 0.85 { BLUE } else { AMBER })?;
        }
    }
    Ok(())
}

/// A cubic Bézier curve that ends in an arrowhead.
fn arrow(canvas: &Canvas<'_>, [from, out, back, to]: [Point; 4], weight: f64) -> Drawn {
    const STEPS: u32 = 24;
    let length = (to.0 - back.0).hypot(to.1 - back.1).max(1e-9);
    let (dx, dy, head) = ((to.0 - back.0) / length, (to.1 - back.1) / length, 5.0 + weight);
    let neck = (to.0 - dx * head, to.1 - dy * head);
    let point = |step: u32| {
        let (t, u) = (f64::from(step) / f64::from(STEPS), 1.0 - f64::from(step) / f64::from(STEPS));
        let pulls = [(from, u * u * u), (out, 3.0 * u * u * t), (back, 3.0 * u * t * t), (neck, t * t * t)];
        pulls.into_iter().fold((0.0, 0.0), |sum, ((x, y), pull)| (sum.0 + x * pull, sum.1 + y * pull))
    };
    canvas.line((0..=STEPS).map(point), weight, PALE)?;
    let side = |sign: f64| (neck.0 - dy * head * 0.6 * sign, neck.1 + dx * head * 0.6 * sign);
    canvas.shape([to, side(1.0), side(-1.0)], PALE)
}

pub fn graph(result: &RunResult) -> Option<Svg> {
    let Delegation { columns, edges } = Delegation::of(result);
    let tall = |rows: usize| rows as f64 * (HEIGHT + ROW_GAP) - ROW_GAP;
    let inner = tall(columns.iter().map(Vec::len).max()?);
    let is_straight = |from: Option<Place>, to: Place| from.map_or(0, |from| from.0 + 1) == to.0;
    let margin = if edges.iter().all(|&(from, to)| is_straight(from, to)) { 2.0 } else { BOW + 2.0 };
    let pitch = ((FULL - LOAD.0) / columns.len() as f64).clamp(190.0, 310.0);
    let width = (pitch * 0.7).max(160.0);
    let start = if result.requests.offered > 0 { LOAD.0 + pitch - width } else { 0.0 };
    let corner = |(column, row): Place| {
        let top = margin + (inner - tall(columns[column].len())) / 2.0;
        (start + column as f64 * pitch, top + row as f64 * (HEIGHT + ROW_GAP))
    };
    let tasks = |(column, row): Place| {
        columns[column][row].iter().map(|&place| result.agents[place].row.tasks as f64).sum::<f64>()
    };
    let busiest = edges.iter().map(|&(_, to)| tasks(to)).fold(1.0, f64::max);
    let (middle, right) = (margin + inner / 2.0, start + (columns.len() - 1) as f64 * pitch + width);
    Some(Canvas::draw(right, inner + 2.0 * margin, |canvas| {
        for &(from, to) in &edges {
            let (x, y) = corner(to);
            let (caller, size) =
                from.map_or(((0.0, middle - LOAD.1 / 2.0), LOAD), |from| (corner(from), (width, HEIGHT)));
            let path = if is_straight(from, to) {
                let (from, to) = ((caller.0 + size.0, caller.1 + size.1 / 2.0), (x, y + HEIGHT / 2.0));
                [from, ((from.0 + x) / 2.0, from.1), ((from.0 + x) / 2.0 - 6.0, to.1), to]
            } else if caller.0 < x {
                let (from, to) = ((caller.0 + size.0 * 0.7, caller.1), (x + width * 0.3, y));
                [from, (from.0 + BOW, from.1.min(y) - BOW * 1.2), (to.0 - BOW, from.1.min(y) - BOW * 1.2), to]
            } else {
                let (from, to) = ((caller.0 + size.0 * 0.7, caller.1 + size.1), (x + width * 0.3, y + HEIGHT));
                let low = from.1.max(to.1) + BOW * 1.2;
                [from, (from.0, low), (to.0, low), to]
            };
            arrow(canvas, path, 1.25 + 2.5 * (tasks(to) / busiest).sqrt())?;
        }
        if result.requests.offered > 0 {
            canvas.block((0.0, middle - LOAD.1 / 2.0), LOAD, PANEL)?;
            canvas.text("requests", (LOAD.0 / 2.0, middle - 9.0), STRONG.centred())?;
            canvas.text(&count(result.requests.offered), (LOAD.0 / 2.0, middle + 9.0), QUIET.centred())?;
        }
        for (column, nodes) in columns.iter().enumerate() {
            for (row, members) in nodes.iter().enumerate() {
                draw_card(canvas, &card(result, members), corner((column, row)), width)?;
            }
        }
        Ok(())
    }))
}
