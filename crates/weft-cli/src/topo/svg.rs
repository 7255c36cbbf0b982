//! A node as a picture: boxes within boxes, and the matrix below them.

use weft_machine::Nearness;

use super::matrix::{Matrix, Way};
use super::node::Node;
use super::parts::{Kind, Part};

/// Monospace fonts of 12 pixels are at most this wide, so text can be measured without a font.
const LETTER: f64 = 7.3;
const LINE: f64 = 16.0;
/// Inside a box, and between boxes.
const GAP: f64 = 6.0;
/// A row of boxes wraps here.
const PAGE: f64 = 1180.0;
const CORES_IN_A_ROW: usize = 16;

/// Elements whose top left corner is at the origin.
#[derive(Default)]
struct Drawing {
    width: f64,
    height: f64,
    elements: String,
}

pub fn svg(node: &Node) -> String {
    let mut page = Drawing::default();
    page.put(GAP, GAP, boxed(&node.parts(), PAGE));
    if let Some(matrix) = node.matrix() {
        page.put(GAP, page.height + LINE, grid(&matrix));
    }
    let (width, height) = ((page.width + GAP).ceil(), (page.height + GAP).ceil());
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"12\" fill=\"#1f2328\">\n\
         <title>{}</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>",
        html_escape::encode_text(&node.host),
        page.elements
    )
}

impl Drawing {
    fn text(text: &str, weight: &str) -> Self {
        let elements =
            format!("<text y=\"12\" font-weight=\"{weight}\">{}</text>", html_escape::encode_text(text));
        Self { width: text.chars().count() as f64 * LETTER, height: LINE, elements }
    }

    fn rectangle(width: f64, height: f64, fill: &str) -> Self {
        let elements = format!(
            "<rect width=\"{width:.1}\" height=\"{height:.1}\" rx=\"3\" fill=\"{fill}\" stroke=\"#8c959f\"/>"
        );
        Self { width, height, elements }
    }

    fn put(&mut self, x: f64, y: f64, other: Self) {
        (self.width, self.height) = (self.width.max(x + other.width), self.height.max(y + other.height));
        self.elements += &format!("<g transform=\"translate({x:.1} {y:.1})\">{}</g>\n", other.elements);
    }

    fn centre(mut self, other: Self) -> Self {
        self.put((self.width - other.width) / 2.0, (self.height - other.height) / 2.0, other);
        self
    }
}

fn boxed(part: &Part, room: f64) -> Drawing {
    let is_core = |part: &Part| matches!(part.kind, Kind::Core | Kind::ForbiddenCore);
    let mut inside = Drawing::default();
    inside.put(0.0, 0.0, Drawing::text(&part.title, if is_core(part) { "normal" } else { "bold" }));
    if matches!(part.kind, Kind::Node | Kind::Package | Kind::Numa) {
        inside.put(inside.width + 2.0 * LETTER, 0.0, Drawing::text(&part.details.join(", "), "normal"));
    } else if part.kind != Kind::Cache {
        part.details.iter().for_each(|line| inside.put(0.0, inside.height, Drawing::text(line, "normal")));
    }
    // Processors and devices each start a row of their own.
    let is_processor = |part: &Part| is_core(part) || part.kind == Kind::Cache;
    for run in part.children.chunk_by(|a, b| is_processor(a) == is_processor(b)) {
        let (mut x, mut y) = (0.0, inside.height + GAP);
        let digits = run.iter().map(|child| child.title.len()).max().unwrap_or(0);
        for (index, child) in run.iter().enumerate() {
            let (drawing, is_full) = if is_core(child) {
                let cell =
                    Drawing::rectangle(digits as f64 * LETTER + 2.0 * GAP, LINE + GAP, fill(child.kind));
                (cell.centre(Drawing::text(&child.title, "normal")), index % CORES_IN_A_ROW == 0)
            } else {
                (boxed(child, room - 2.0 * GAP), false)
            };
            if index > 0 && (is_full || x + drawing.width > room - 2.0 * GAP) {
                (x, y) = (0.0, inside.height + GAP);
            }
            let width = drawing.width;
            inside.put(x, y, drawing);
            x += width + GAP;
        }
    }
    Drawing::rectangle(inside.width + 2.0 * GAP, inside.height + 2.0 * GAP, fill(part.kind)).centre(inside)
}

fn fill(kind: Kind) -> &'static str {
    match kind {
        Kind::Node | Kind::Core | Kind::Bridge => "#ffffff",
        Kind::Package => "#eaeef2",
        Kind::Numa => "#ddf4ff",
        Kind::Cache => "#fff8c5",
        Kind::ForbiddenCore => "#afb8c1",
        Kind::Gpu => "#aceebb",
        Kind::Rdma => "#ffd8b5",
        Kind::Interface => "#ecd8ff",
    }
}

fn grid(Matrix { columns, rows, legend }: &Matrix) -> Drawing {
    let letters = columns.iter().map(String::len).max().unwrap_or(0).max(6);
    let (width, height) = (letters as f64 * LETTER + 2.0 * GAP, LINE + 2.0 * GAP);
    let heading = |name| Drawing { width, height, ..Drawing::default() }.centre(Drawing::text(name, "bold"));
    let mut grid = Drawing::default();
    (1..).zip(columns).for_each(|(column, name)| grid.put(f64::from(column) * width, 0.0, heading(name)));
    for (name, cells) in columns.iter().zip(rows) {
        let y = grid.height;
        grid.put(0.0, y, heading(name));
        for (column, cell) in (1..).zip(cells) {
            let fill = match cell.way {
                Way::NvLink => "#6fdd8b",
                Way::Pci(Nearness::Switch | Nearness::Switches) => "#c6f0cf",
                Way::Pci(Nearness::HostBridge | Nearness::Numa) => "#fff8c5",
                Way::Pci(Nearness::System) => "#ffcecb",
                Way::Unknown | Way::Itself => "#f6f8fa",
            };
            let drawing =
                Drawing::rectangle(width, height, fill).centre(Drawing::text(&cell.label, "normal"));
            grid.put(f64::from(column) * width, y, drawing);
        }
    }
    grid.height += GAP;
    for (label, meaning) in legend {
        let y = grid.height;
        grid.put(GAP, y, Drawing::text(label, "bold"));
        grid.put(width, y, Drawing::text(meaning, "normal"));
    }
    grid
}
