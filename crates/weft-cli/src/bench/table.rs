//! A table of text, for a terminal or as Markdown.

pub struct Table {
    pub title: String,
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The first columns hold words and are aligned left; the others hold numbers.
    pub text_columns: usize,
    pub notes: Vec<String>,
}

impl Table {
    pub fn new(
        title: impl Into<String>,
        head: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let (head, rows) = (head.into_iter().map(Into::into).collect(), rows.into_iter().collect());
        Self { title: title.into(), head, rows, text_columns: 0, notes: Vec::new() }
    }

    pub fn text_columns(self, text_columns: usize) -> Self {
        Self { text_columns, ..self }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn plain(&self) -> String {
        let side = |column| if column < self.text_columns { '<' } else { '>' };
        let clean =
            |line: &Vec<String>| line.iter().map(|cell| cell.replace(char::is_control, " ")).collect();
        let cells: Vec<_> = [&self.head].into_iter().chain(&self.rows).map(clean).collect();
        let aligned = weft_report::text::table(&(0..self.head.len()).map(side).collect::<String>(), &cells);
        let lines = aligned.lines().map(|line| format!("  {line}"));
        let all = [self.title.clone()].into_iter().chain(lines).chain(self.notes.iter().cloned());
        all.map(|line| line.replace(char::is_control, " ")).collect::<Vec<_>>().join("\n")
    }

    pub fn markdown(&self) -> String {
        let escape = |text: &String| -> String {
            let guard = |c: char| "\\|<[`".contains(c).then_some('\\').into_iter().chain([c]);
            text.replace(char::is_control, " ").chars().flat_map(guard).collect()
        };
        let line =
            |cells: &Vec<String>| format!("| {} |", cells.iter().map(escape).collect::<Vec<_>>().join(" | "));
        let rule =
            (0..self.head.len()).map(|column| if column < self.text_columns { "|---" } else { "|--:" });
        let mut lines =
            vec![format!("### {}\n", escape(&self.title)), line(&self.head), rule.chain(["|"]).collect()];
        lines.extend(self.rows.iter().map(line));
        lines.extend(self.notes.iter().map(|note| format!("\n{}", escape(note))));
        lines.join("\n")
    }
}

/// About three significant digits.
pub fn round(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].into_iter().filter(|limit| value.abs() < *limit).count();
    format!("{value:.decimals$}")
}
