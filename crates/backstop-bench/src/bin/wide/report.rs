//! The Markdown tables.

use crate::{interface::Interface, measure::Cost, tables::Table};

const TIMES: [(f64, &str); 3] = [(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms")];
const SIZES: [(f64, &str); 2] = [(1e3, " KB"), (1e6, " MB")];

pub(crate) fn print(table: &Table, rows: &[Vec<Cost>]) {
    let unit = table.unit;
    let is_timed = rows.iter().flatten().any(|cost| cost.seconds.is_some());
    let memory = if is_timed { "peak memory".into() } else { format!("memory per {unit}") };
    grid(table, rows, &format!("CPU per {unit}"), |cost| Some(scaled(cost.seconds?, &TIMES)));
    grid(table, rows, "allocations per call", |cost| Some(cost.allocations?.to_string()));
    grid(table, rows, &memory, |cost| Some(scaled(cost.bytes, &SIZES)));

    let place = |wanted| table.columns.iter().position(|&column| column == wanted);
    let Some((relay, gateway)) = place(Interface::Relay).zip(place(Interface::Gateway)) else {
        return;
    };
    let compared = rows.iter().map(|row| match row[gateway].seconds.zip(row[relay].seconds) {
        Some((ours, floor)) => format!("{:.2} times", ours / floor),
        None => format!("{} more", scaled(row[gateway].bytes - row[relay].bytes, &SIZES)),
    });
    println!("\nThe gateway against the relay: {}.", compared.collect::<Vec<_>>().join(", "));
}

/// Prints the columns that `cell` has something for.
fn grid(table: &Table, rows: &[Vec<Cost>], title: &str, cell: impl Fn(&Cost) -> Option<String>) {
    let Some(first) = rows.first() else { return };
    let shown = table.columns.iter().zip(first).filter(|(_, cost)| cell(cost).is_some());
    let headings: Vec<_> = shown.map(|(column, _)| column.heading()).collect();
    if headings.is_empty() {
        return;
    }
    println!("\n| {title} | {} |\n|---|{}", headings.join(" | "), "--:|".repeat(headings.len()));
    for (job, row) in table.jobs.iter().zip(rows) {
        let cells: Vec<_> = row.iter().filter_map(&cell).collect();
        println!("| {} | {} |", job.heading, cells.join(" | "));
    }
}

fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) = units.iter().rfind(|(size, _)| value >= *size).unwrap_or(&units[0]);
    let value = value / size;
    format!("{value:.*}{unit}", usize::from(value < 10.))
}
