//! A node as text: a tree, and the matrix.

use super::matrix::Matrix;
use super::node::Node;
use super::parts::{Kind, Part};

pub fn text(node: &Node) -> String {
    let mut lines = Vec::new();
    tree(&node.parts(), ["", ""], &mut lines);
    lines.extend(node.matrix().iter().map(table));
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

fn table(Matrix { columns, rows, legend }: &Matrix) -> String {
    let line = |name: &str, cells: Vec<String>| [vec![name.to_owned()], cells].concat();
    let labels = rows.iter().map(|row| row.iter().map(|cell| cell.label.clone()).collect());
    let mut lines = vec![line("", columns.clone())];
    lines.extend(columns.iter().zip(labels).map(|(name, labels)| line(name, labels)));
    let legend: String = legend.iter().map(|(label, meaning)| format!("\n{label:5}  {meaning}")).collect();
    format!("\n{}{legend}", weft_report::text::table(&"<".repeat(1 + columns.len()), &lines))
}
