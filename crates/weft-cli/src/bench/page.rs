//! The report as one HTML page, which has no script and loads nothing.

use html_escape::encode_text as escape;

use super::compare::{Comparison, Row};
use super::table::Table;
use super::{plot, tables};

const STYLE: &str = include_str!("page.css");

/// `shade` says, from 0 to 1, how dark the cell in a row and column is.
fn shaded(table: &Table, shade: impl Fn(usize, usize) -> Option<f64>) -> String {
    let line = |tag: &str, cells: &[String], row: Option<usize>| {
        let cell = |(column, text): (usize, &String)| {
            let class = if column < table.text_columns { r#" class="words""# } else { "" };
            let shade = row.and_then(|row| shade(row, column));
            let style =
                shade.map(|shade| format!(r#" style="background:rgba(0,114,178,{:.2})""#, 0.6 * shade));
            format!("<{tag}{class}{}>{}</{tag}>", style.unwrap_or_default(), escape(text))
        };
        format!("<tr>{}</tr>", cells.iter().enumerate().map(cell).collect::<String>())
    };
    let rows: String =
        table.rows.iter().enumerate().map(|(row, cells)| line("td", cells, Some(row))).collect();
    let notes: String = table.notes.iter().map(|note| format!("<p>{}</p>", escape(note))).collect();
    format!(r#"<div class="table"><table>{}{rows}</table></div>{notes}"#, line("th", &table.head, None))
}

fn html(table: &Table) -> String {
    shaded(table, |_, _| None)
}

fn figure(title: &str, body: &str) -> String {
    format!("<figure><figcaption>{}</figcaption>{body}</figure>\n", escape(title))
}

fn matrix(comparison: &Comparison, rows: &[Row], library: usize) -> String {
    let value = |row: usize, column: usize| {
        tables::pair_figure(rows, library, row as u32, column.checked_sub(1)? as u32)
    };
    let ranks = rows[0].ranks as usize;
    let most = (0..ranks)
        .flat_map(|row| (1..=ranks).filter_map(move |column| value(row, column)))
        .fold(0.0, f64::max);
    let table = tables::matrix(comparison, rows, library);
    figure(&table.title, &shaded(&table, |row, column| Some(value(row, column)? / most)))
}

fn case(comparison: &Comparison, rows: &[Row]) -> String {
    if rows[0].pair.is_some() {
        return (0..comparison.libraries.len()).map(|library| matrix(comparison, rows, library)).collect();
    }
    let has_sizes = rows.iter().any(|row| row.bytes != rows[0].bytes);
    let plot = if has_sizes { plot::lines(comparison, rows) } else { plot::bars(comparison, rows) };
    let numbers = html(&tables::figures(comparison, rows));
    figure(&tables::title(rows), &format!("{plot}<details><summary>Figures</summary>{numbers}</details>"))
}

pub fn render(comparison: &Comparison, worst_rows: usize) -> String {
    let mut body = String::new();
    if let Some(mean) = comparison.geometric_mean {
        body += &format!("<h2>{mean:.2} times the best other library, as a geometric mean</h2>");
        body += "<p>Each dot is one case at one size. Above the line Weft is ahead.</p>";
        body += &plot::ratios(comparison);
    }
    let summary = |table: Table| figure(&table.title, &html(&table));
    body += &format!(
        "<section>{}</section>",
        tables::summaries(comparison, worst_rows).rev().map(summary).collect::<String>()
    );

    let key = |(library, name): (usize, &&str)| {
        format!(r#"<span class="l{}">●</span> {} "#, library % 8, escape(name))
    };
    let keys: String = comparison.libraries.iter().enumerate().map(key).collect();
    body += &format!(
        r#"<p class="legend">{keys}<small>Dashed or pale: the two cores shared no cache.</small></p>"#
    );
    let series: Vec<_> = comparison.series().collect();
    for family in series.chunk_by(|a, b| a[0].case.family == b[0].case.family) {
        let figures: String = family.iter().map(|rows| case(comparison, rows)).collect();
        body += &format!("<h2>{}</h2><section>{figures}</section>", escape(&family[0][0].case.family));
    }
    let title = format!("Timings of {}", escape(comparison.libraries[0]));
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\"><title>{title}</title>\n\
         <style>{STYLE}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::super::compare::tests::record;
    use super::super::records::Placement::{Far, Near};
    use super::*;

    #[test]
    fn names_stay_text_and_every_figure_has_a_place() {
        let name = r#"<script>"&"#;
        for sizes in [&[0][..], &[8, 4096], &[0, 1]] {
            let both = |&bytes: &u64| {
                [
                    record("Weft", bytes, Near, 1.0),
                    record(name, bytes, Near, 2.0),
                    record(name, bytes, Far, 0.0),
                ]
            };
            let mut records: Vec<_> = sizes.iter().flat_map(both).collect();
            for case in records.iter_mut().map(|record| &mut record.case) {
                for text in [&mut case.name, &mut case.title, &mut case.family, &mut case.unit] {
                    *text = name.into();
                }
            }
            let page = render(&Comparison::new("Weft", records.iter()), 20);
            assert!(page.contains("&lt;script&gt;\"&amp;") && !page.contains("<script"), "{page}");
            assert!(
                page.contains("2.00 times the best") && !page.contains("NaN") && !page.contains("inf"),
                "{page}"
            );
        }
    }
}
