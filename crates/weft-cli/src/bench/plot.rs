//! Plots, as SVG. A library's colour is the class `lN` of the page's style sheet.

use std::collections::BTreeSet;

use html_escape::encode_text as escape;

use super::compare::{Comparison, Row};
use super::records::Placement;
use super::spelling;
use super::table::round;
use super::tables::LEVEL;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 56.0;
const BOTTOM: f64 = 26.0;
const MARGIN: f64 = 14.0;
const MOST_TICKS: usize = 7;

/// Maps values to pixels, between a first and a last tick.
struct Axis {
    ticks: Vec<f64>,
    is_logarithmic: bool,
    pixels: (f64, f64),
}

impl Axis {
    /// Its ticks are powers of `base`, and enclose the positive `values`.
    fn logarithmic(base: f64, values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let powers: BTreeSet<_> = values
            .filter(|&value| value > 0.0)
            .map(|value| value.log(base))
            .flat_map(|power| [power.floor() as i32, power.ceil() as i32])
            .collect();
        let (low, high) =
            powers.first().zip(powers.last()).map_or((0, 1), |(&low, &high)| (low, high.max(low + 1)));
        Self { ticks: (low..=high).map(|power| base.powi(power)).collect(), is_logarithmic: true, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.max(self.ticks[0]).ln() } else { value };
        let (low, high) = (scale(self.ticks[0]), scale(self.ticks[self.ticks.len() - 1]));
        self.pixels.0 + (scale(value) - low) / (high - low) * (self.pixels.1 - self.pixels.0)
    }

    fn labelled(&self) -> impl Iterator<Item = (f64, f64)> {
        self.ticks.iter().step_by(self.ticks.len().div_ceil(MOST_TICKS)).map(|&tick| (tick, self.at(tick)))
    }
}

const UPWARDS: (f64, f64) = (HEIGHT - BOTTOM, MARGIN);

fn sizes(rows: &[&Row], width: f64) -> Axis {
    Axis::logarithmic(4.0, rows.iter().map(|row| row.bytes as f64), (LEFT, width - 2.0 * MARGIN))
}

fn svg(width: f64, height: f64, body: &str) -> String {
    format!(r#"<svg viewBox="0 0 {width} {height}" role="img">{body}</svg>"#)
}

fn grid(x: &Axis, y: &Axis, unit: &str) -> String {
    let (top, bottom, right) = (y.pixels.1, y.pixels.0, x.pixels.1);
    let column = |(bytes, at): (f64, f64)| {
        let scale = (bytes.log2() as usize / 10).min(2);
        let label = format!("{} {}", bytes / 1024f64.powi(scale as i32), ["B", "KiB", "MiB"][scale]);
        format!(
            r#"<path class="grid" d="M{at:.1} {top}V{bottom}"/><text x="{at:.1}" y="{}" text-anchor="middle">{label}</text>"#,
            bottom + 16.0
        )
    };
    let line = |(value, at): (f64, f64)| {
        let label = match value {
            1e3.. if unit == "µs" => format!("{} ms", value / 1e3),
            _ => format!("{} {}", value as f32, escape(unit)),
        };
        format!(
            r#"<path class="grid" d="M{LEFT} {at:.1}H{right}"/><text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#,
            LEFT - 5.0,
            at + 4.0
        )
    };
    x.labelled().map(column).chain(y.labelled().map(line)).collect()
}

fn dot(class: &str, (x, y): (f64, f64), hint: &str) -> String {
    format!(
        r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="2.6"><title>{}</title></circle>"#,
        escape(hint)
    )
}

fn class(library: usize, placement: Placement) -> String {
    format!("l{}{}", library % 8, if placement == Placement::Far { " far" } else { "" })
}

/// One case over its sizes, with a line for each library and placement.
pub fn lines(comparison: &Comparison, rows: &[Row]) -> String {
    let (rows, unit): (Vec<_>, _) = (rows.iter().collect(), &rows[0].case.unit);
    let x = sizes(&rows, WIDTH);
    let y = match unit.as_str() {
        "%" => Axis { ticks: vec![0.0, 25.0, 50.0, 75.0, 100.0], is_logarithmic: false, pixels: UPWARDS },
        _ => {
            Axis::logarithmic(10.0, rows.iter().flat_map(|row| row.values.iter().flatten().copied()), UPWARDS)
        }
    };
    let mut body = grid(&x, &y, unit);
    let placements: BTreeSet<_> = rows.iter().map(|row| row.placement).collect();
    // Weft comes last, to lie on top.
    for (library, name) in comparison.libraries.iter().enumerate().rev() {
        for &placement in &placements {
            let own = rows.iter().filter(|row| row.placement == placement);
            let points = own.filter_map(|row| Some((row.bytes, row.values[library]?)));
            let (class, mut path) = (class(library, placement), String::new());
            for (bytes, value) in points {
                let at = (x.at(bytes as f64), y.at(value));
                path += &format!("{:.1},{:.1} ", at.0, at.1);
                body += &dot(
                    &class,
                    at,
                    &format!("{name}, {bytes} bytes, {}: {} {unit}", spelling(placement), round(value)),
                );
            }
            body += &format!(r#"<polyline class="{class}" points="{path}"/>"#);
        }
    }
    svg(WIDTH, HEIGHT, &body)
}

/// One case with one size.
pub fn bars(comparison: &Comparison, rows: &[Row]) -> String {
    const NAMES: f64 = 150.0;
    const PITCH: f64 = 18.0;
    let longest =
        rows.iter().flat_map(|row| row.values.iter().flatten()).fold(f64::MIN_POSITIVE, |a, &b| a.max(b));
    let (mut body, mut y) = (String::new(), 4.0);
    for row in rows {
        let values = row.values.iter().enumerate().filter_map(|(library, value)| Some((library, (*value)?)));
        for (library, value) in values {
            let (class, length) =
                (class(library, row.placement), (value / longest).max(0.0) * (WIDTH - NAMES - 90.0));
            let name: String = comparison.libraries[library].chars().take(24).collect();
            let place = if row.placement <= Placement::Far { spelling(row.placement) } else { String::new() };
            let (name, unit, text) = (escape(&name), escape(&row.case.unit), y + 11.0);
            body += &format!(r#"<text x="{}" y="{text}" text-anchor="end">{name}</text>"#, NAMES - 6.0);
            body +=
                &format!(r#"<rect class="{class}" x="{NAMES}" y="{y}" width="{length:.1}" height="13"/>"#);
            body += &format!(
                r#"<text x="{:.1}" y="{text}">{} {unit} {place}</text>"#,
                NAMES + length + 5.0,
                round(value)
            );
            y += PITCH;
        }
        y += PITCH / 2.0;
    }
    svg(WIDTH, y, &body)
}

/// Every ratio, over the size.
pub fn ratios(comparison: &Comparison) -> String {
    const WIDE: f64 = 2.0 * WIDTH;
    let rows: Vec<_> = comparison.rows.iter().filter(|row| row.counted().is_some()).collect();
    let ratios = || rows.iter().filter_map(|row| row.counted());
    let (x, y) = (sizes(&rows, WIDE), Axis::logarithmic(2.0, ratios().chain([0.5, 2.0]), UPWARDS));
    let level = format!(r#"<path class="level" d="M{LEFT} {:.1}H{}"/>"#, y.at(1.0), x.pixels.1);
    let dots = rows.iter().zip(ratios()).map(|(row, ratio)| {
        let hint = format!("{}, {} bytes, {} ranks: {}", row.case.name, row.bytes, row.ranks, round(ratio));
        dot(if ratio < LEVEL { "behind" } else { "ahead" }, (x.at(row.bytes as f64), y.at(ratio)), &hint)
    });
    svg(WIDE, HEIGHT, &dots.fold(grid(&x, &y, "×") + &level, |body, dot| body + &dot))
}
