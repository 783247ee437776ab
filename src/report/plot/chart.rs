//! A plot with two axes.

use plotters::prelude::{ChartBuilder, Circle, Color, LineSeries, PathElement, RGBColor, Rectangle, TRANSPARENT, Text};

use super::{
    axis::Axis,
    canvas::{Canvas, GRID, HALF, PALE, PAPER, Pen, Point, QUIET, RED, Svg, fitted, legend_layout, units},
};

const HEIGHT: f64 = 250.0;
const LEFT: f64 = 62.0;
const RIGHT: f64 = 22.0;

pub enum Mark {
    /// A line, broken where a value is unknown.
    Line(Vec<Option<Point>>),
    Dots(Vec<Point>),
    /// Each from the axis up, between two offsets from its `x`.
    Columns(Vec<Point>, Point),
    /// Each at an `x`, from a low to a high value.
    Whiskers(Vec<(f64, Point)>),
}

/// A stretch of the x axis to point out. It may have no width.
pub struct Band {
    pub from: f64,
    pub to: f64,
    pub label: String,
    pub color: RGBColor,
}

pub struct Chart {
    x: Axis,
    y: Axis,
    x_title: String,
    legend: Vec<(String, RGBColor)>,
    marks: Vec<(Mark, RGBColor)>,
    pub bands: Vec<Band>,
    /// Drawn as red rings.
    pub failures: Vec<Point>,
}

impl Chart {
    pub fn new(x: Axis, x_title: &str, y: Axis) -> Self {
        let x_title = fitted(x_title, HALF - LEFT);
        Self { x, y, x_title, legend: Vec::new(), marks: Vec::new(), bands: Vec::new(), failures: Vec::new() }
    }

    /// A mark with no label is left out of the legend.
    pub fn add(&mut self, label: &str, color: RGBColor, mark: Mark) {
        self.legend.extend((!label.is_empty()).then(|| (label.to_owned(), color)));
        self.marks.push((mark, color));
    }

    pub fn draw(&self) -> Svg {
        const LABELLED_BANDS: usize = 4;
        let top = legend_layout(&self.legend, HALF).1 + 8.0;
        let stroke = |color: RGBColor, width| color.stroke_width(units(width) as u32);
        Canvas::draw(HALF, HEIGHT + top, |canvas| {
            canvas.legend(&self.legend)?;
            canvas.text(&self.x_title, ((LEFT + HALF - RIGHT) / 2.0, HEIGHT + top - 9.0), QUIET.centred())?;
            let mut chart = ChartBuilder::on(&canvas.area)
                .margin_top(units(top))
                .margin_right(units(RIGHT))
                .x_label_area_size(units(44.0))
                .y_label_area_size(units(LEFT))
                .build_cartesian_2d(self.x.clone(), self.y.clone())?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .bold_line_style(stroke(GRID, 1.0))
                .axis_style(TRANSPARENT)
                .set_all_tick_mark_size(units(4.0))
                .label_style(QUIET.style())
                .draw()?;
            let (floor, ceiling) = (self.y.range.start, self.y.range.end);
            chart.draw_series(LineSeries::new(
                [(self.x.range.start, floor), (self.x.range.end, floor)],
                stroke(PALE, 1.0),
            ))?;
            for band in &self.bands {
                chart.draw_series([Rectangle::new(
                    [(band.from, floor), (band.to, ceiling)],
                    band.color.mix(0.1).filled(),
                )])?;
                chart.draw_series(LineSeries::new(
                    [(band.from, floor), (band.from, ceiling)],
                    stroke(band.color, 1.0),
                ))?;
            }
            for (mark, color) in &self.marks {
                let dot = |point: Point, size| Circle::new(point, units(size), color.filled());
                match mark {
                    Mark::Line(points) => {
                        for stretch in points.split(Option::is_none) {
                            match *stretch {
                                [] => continue,
                                [Some(only)] => chart.draw_series([dot(only, 2.0)])?,
                                _ => chart.draw_series(LineSeries::new(
                                    stretch.iter().flatten().copied(),
                                    stroke(*color, 2.0),
                                ))?,
                            };
                        }
                    }
                    Mark::Dots(points) => drop(chart.draw_series(points.iter().map(|&point| dot(point, 3.5)))?),
                    Mark::Columns(points, (left, right)) => {
                        let column =
                            |&(x, y): &Point| Rectangle::new([(x + left, floor), (x + right, y)], color.filled());
                        chart.draw_series(points.iter().map(column))?;
                    }
                    Mark::Whiskers(intervals) => {
                        let style = color.mix(0.35).stroke_width(units(5.0) as u32);
                        chart.draw_series(
                            intervals.iter().map(|&(x, (low, high))| PathElement::new([(x, low), (x, high)], style)),
                        )?;
                    }
                }
            }
            for (size, color) in [(5.0, RED), (3.0, PAPER)] {
                chart
                    .draw_series(self.failures.iter().map(|&point| Circle::new(point, units(size), color.filled())))?;
            }
            for (row, band) in self.bands.iter().take(LABELLED_BANDS).enumerate() {
                let (pen, nudge) =
                    (Pen { color: band.color, ..QUIET }, (self.x.range.end - self.x.range.start) * 0.012);
                let (x, pen) = if self.x.share(band.from) > 0.6 {
                    (band.from - nudge, pen.right())
                } else {
                    (band.from + nudge, pen)
                };
                // A lone line marks a point on a curve, which seldom runs along the floor.
                let drop = if band.from == band.to { 0.94 } else { 0.04 + 0.08 * row as f64 };
                let y = ceiling - (ceiling - floor) * drop;
                chart.draw_series([Text::new(fitted(&band.label, HALF * 0.36), (x, y), pen.style())])?;
            }
            Ok(())
        })
    }
}
