//! The Markdown tables.

use std::fmt::Display;

use crate::{scenario::Scenario, score::Score, tune::Search};

/// A contender's score in each scenario.
pub(crate) struct Results {
    pub(crate) name: &'static str,
    pub(crate) scores: Vec<Score>,
    /// How a peer came by its settings.
    pub(crate) search: Option<Search>,
}

pub(crate) fn print(scenarios: &[Scenario], results: &[Results]) {
    let names = || scenarios.iter().map(|scenario| scenario.name);
    print_head("Lost requests", names().chain(["total"]));
    print_counts("(requests sent)", results[0].scores.iter().map(|score| score.requests));
    for Results { name, scores, .. } in results {
        print_counts(name, scores.iter().map(Score::lost));
    }

    print_head("Median / p99 wait, s", names());
    for Results { name, scores, .. } in results {
        print_row(name, scores.iter().map(waits));
    }

    let searches: Vec<_> = results.iter().filter_map(|results| results.search.as_ref()).collect();
    if searches.is_empty() {
        return;
    }
    print_head("Lost, with the best tried in each scenario", names().chain(["total"]));
    for Search { best, fewest_lost, .. } in &searches {
        print_counts(best.name(), fewest_lost.iter().copied());
    }
    println!();
    for Search { best, tried, .. } in &searches {
        println!("- {}, best of {tried}: {best}.", best.name());
    }
}

fn waits(score: &Score) -> String {
    match score.wait(50).zip(score.wait(99)) {
        Some((median, p99)) => format!("{:.1} / {:.1}", median.as_secs_f64(), p99.as_secs_f64()),
        None => "none served".into(),
    }
}

fn print_head<'a>(corner: &str, titles: impl Iterator<Item = &'a str>) {
    let titles: Vec<_> = titles.collect();
    println!("\n| {corner} | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(titles.len()));
}

fn print_counts(name: &str, counts: impl Iterator<Item = usize> + Clone) {
    print_row(name, counts.clone().chain([counts.sum()]));
}

fn print_row(name: &str, cells: impl Iterator<Item: Display>) {
    let cells: Vec<_> = cells.map(|cell| cell.to_string()).collect();
    println!("| {name} | {} |", cells.join(" | "));
}
