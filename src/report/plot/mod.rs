//! Plots, as SVG. Each stands alone when saved; in a page, its colours follow the light or dark theme.

mod axis;
pub mod bars;
pub mod bench;
mod canvas;
mod chart;
pub mod graph;
pub mod run;
pub mod study;
pub mod waterfall;

pub use canvas::{Svg, theme_css};
