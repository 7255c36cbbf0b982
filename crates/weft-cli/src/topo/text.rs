//! A node as text: a tree, and the matrix.

use super::matrix::Matrix;
use super::node::Node;
use super::parts::{Kind, Part};

pub fn text(node: &Node) -> String {
    let mut lines = Vec::new();
    tree(&node.parts(), ["", ""], &mut lines);
    lines.extend(node.matrix().iter().flat_map(table));
    lines.join("\n")
}

/// `margins` go before this part's own line, and before its children's.
fn tree(part: &Part, margins: [&str; 2], lines: &mut Vec<String>) {
    let colon = if part.details.is_empty() { "" } else { ": " };
    lines.push(format!("{}{}{colon}{}", margins[0], part.title, part.details.join(", ")));
    let is_listed = |part: &&Part| !matches!(part.kind, Kind::Core | Kind::ForbiddenCore);
    let mut children = part.children.iter().filter(is_listed).peekable();
    while let Some(child) = children.next() {
        let marks = if children.peek().is_some() { ["├─ ", "│  "] } else { ["└─ ", "   "] };
        let [own, below] = marks.map(|mark| format!("{}{mark}", margins[1]));
        tree(child, [&own, &below], lines);
    }
}

fn table(Matrix { columns, rows, legend }: &Matrix) -> Vec<String> {
    let line = |name: &str, cells: Vec<&String>| {
        let cells =
            cells.iter().zip(columns).map(|(cell, column)| format!("  {cell:0$}", column.len().max(5)));
        format!("{name:6}{}", cells.collect::<String>()).trim_end().to_owned()
    };
    let mut lines = vec![String::new(), line("", columns.iter().collect())];
    let labels = rows.iter().map(|row| row.iter().map(|cell| &cell.label).collect());
    lines.extend(columns.iter().zip(labels).map(|(name, labels)| line(name, labels)));
    lines.push(String::new());
    lines.extend(legend.iter().map(|(label, meaning)| format!("{label:6}  {meaning}")));
    lines
}
