//! The surface that every plot is drawn on, and its colours.

use plotters::{
    coord::Shift,
    prelude::{
        Color, DrawingArea, DrawingAreaErrorKind, FontStyle, IntoDrawingArea, IntoFont, PathElement, Polygon, RGBColor,
        Rectangle, SVGBackend, TextStyle,
    },
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::base::text::{printable, shorten};

pub const INK: RGBColor = RGBColor(0x1b, 0x23, 0x30);
pub const MUTED: RGBColor = RGBColor(0x5f, 0x6b, 0x7e);
pub const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xef);
pub const PAPER: RGBColor = RGBColor(0xff, 0xff, 0xff);
pub const PANEL: RGBColor = RGBColor(0xf3, 0xf5, 0xf9);
pub const PALE: RGBColor = RGBColor(0xb9, 0xc3, 0xd3);
pub const BLUE: RGBColor = RGBColor(0x2f, 0x6f, 0xed);
pub const TEAL: RGBColor = RGBColor(0x12, 0xa5, 0x94);
pub const AMBER: RGBColor = RGBColor(0xe8, 0x93, 0x0c);
pub const RED: RGBColor = RGBColor(0xdc, 0x3e, 0x42);
pub const VIOLET: RGBColor = RGBColor(0x8e, 0x5b, 0xd9);
pub const SERIES: [RGBColor; 6] = [BLUE, AMBER, TEAL, VIOLET, RED, MUTED];

const IN_THE_DARK: [(RGBColor, &str); 9] = [
    (INK, "#e8ecf3"),
    (MUTED, "#98a3b5"),
    (GRID, "#2a3240"),
    (PAPER, "#171c26"),
    (PANEL, "#202735"),
    (PALE, "#525f75"),
    (BLUE, "#5b92ff"),
    (RED, "#f2666a"),
    (VIOLET, "#ab82ec"),
];

/// The widths of a plot that shares its row, and of one that doesn't.
pub const HALF: f64 = 500.0;
pub const FULL: f64 = 1060.0;
pub const LEGEND_ROW: f64 = 20.0;
/// Text isn't measured, since the reader's font isn't known. This is a generous mean.
pub const LETTER: f64 = 6.9;
/// plotters rounds to whole units, so there are several to a pixel.
const GRAIN: f64 = 4.0;
/// plotters divides a font's size by this.
const LINE_HEIGHT: f64 = 1.24;

pub type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;
pub type Point = (f64, f64);

pub struct Svg {
    pub markup: String,
    /// In pixels, at its natural size.
    pub width: f64,
}

/// The rules that recolour plots on a dark page.
pub fn theme_css() -> String {
    let rule = |(RGBColor(red, green, blue), dark): (RGBColor, &str)| {
        let light = format!("#{red:02X}{green:02X}{blue:02X}");
        format!("svg [fill=\"{light}\"]{{fill:{dark}}}svg [stroke=\"{light}\"]{{stroke:{dark}}}")
    };
    format!("@media screen and (prefers-color-scheme:dark){{{}}}", IN_THE_DARK.map(rule).concat())
}

pub fn units(pixels: f64) -> i32 {
    (pixels * GRAIN).round().clamp(-1e6, 1e6) as i32
}

fn at((x, y): Point) -> (i32, i32) {
    (units(x), units(y))
}

/// How text is set.
#[derive(Clone, Copy)]
pub struct Pen {
    pub color: RGBColor,
    pub bold: bool,
    pub anchor: HPos,
}

pub const PLAIN: Pen = Pen { color: INK, bold: false, anchor: HPos::Left };
pub const QUIET: Pen = Pen { color: MUTED, ..PLAIN };
pub const STRONG: Pen = Pen { bold: true, ..PLAIN };

impl Pen {
    pub fn right(self) -> Self {
        Self { anchor: HPos::Right, ..self }
    }

    pub fn centred(self) -> Self {
        Self { anchor: HPos::Center, ..self }
    }

    pub fn style(self) -> TextStyle<'static> {
        let font = ("sans-serif", 12.0 * LINE_HEIGHT * GRAIN).into_font();
        let font = if self.bold { font.style(FontStyle::Bold) } else { font };
        font.color(&self.color).pos(Pos::new(self.anchor, VPos::Center))
    }
}

/// Anybody's text, cut to a width.
pub fn fitted(text: &str, width: f64) -> String {
    shorten(&printable(text), (width / LETTER) as usize)
}

/// Where each entry of a legend goes, and the height of it all.
pub fn legend_layout(entries: &[(String, RGBColor)], width: f64) -> (Vec<Point>, f64) {
    let (mut x, mut y) = (0.0, LEGEND_ROW / 2.0);
    let places = entries.iter().map(|(label, _)| {
        let length = 30.0 + fitted(label, width - 30.0).chars().count() as f64 * LETTER * 0.9;
        if x > 0.0 && x + length > width {
            (x, y) = (0.0, y + LEGEND_ROW);
        }
        x += length;
        (x - length, y)
    });
    (places.collect(), if entries.is_empty() { 0.0 } else { y + LEGEND_ROW / 2.0 + 6.0 })
}

pub struct Canvas<'a> {
    pub area: DrawingArea<SVGBackend<'a>, Shift>,
    width: f64,
}

impl Canvas<'_> {
    pub fn draw(width: f64, height: f64, paint: impl FnOnce(&Canvas<'_>) -> Drawn) -> Svg {
        let mut markup = String::new();
        let size = (units(width) as u32, units(height) as u32);
        {
            let canvas = Canvas { area: SVGBackend::with_string(&mut markup, size).into_drawing_area(), width };
            let drawn = canvas.area.fill(&PAPER).and_then(|()| paint(&canvas)).and_then(|()| canvas.area.present());
            drawn.expect("drawing into memory can't fail");
        }
        let natural = format!("width=\"{width}\" height=\"{height}\"");
        Svg { markup: markup.replacen(&format!("width=\"{}\" height=\"{}\"", size.0, size.1), &natural, 1), width }
    }

    pub fn text(&self, text: &str, point: Point, pen: Pen) -> Drawn {
        self.area.draw_text(&printable(text), &pen.style(), at(point))
    }

    pub fn block(&self, corner: Point, (width, height): Point, color: impl Color) -> Drawn {
        self.area.draw(&Rectangle::new([at(corner), at((corner.0 + width, corner.1 + height))], color.filled()))
    }

    pub fn line(&self, points: impl IntoIterator<Item = Point>, width: f64, color: impl Color) -> Drawn {
        let points: Vec<_> = points.into_iter().map(at).collect();
        self.area.draw(&PathElement::new(points, color.stroke_width(units(width) as u32)))
    }

    pub fn shape(&self, corners: impl IntoIterator<Item = Point>, color: impl Color) -> Drawn {
        self.area.draw(&Polygon::new(corners.into_iter().map(at).collect::<Vec<_>>(), color.filled()))
    }

    pub fn legend(&self, entries: &[(String, RGBColor)]) -> Drawn {
        entries.iter().zip(legend_layout(entries, self.width).0).try_for_each(|((label, color), (x, y))| {
            self.block((x, y - 5.0), (10.0, 10.0), *color)?;
            self.text(&fitted(label, self.width - 30.0), (x + 15.0, y), QUIET)
        })
    }
}
