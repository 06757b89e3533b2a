//! The measures, and their Markdown tables.

use crate::{contender::Contender, scenario::Scenario, score::Score};

/// A contender's score in each scenario.
pub(crate) struct Results {
    pub(crate) contender: Contender,
    pub(crate) scores: Vec<Score>,
}

impl Results {
    pub(crate) fn total(&self) -> Score {
        self.scores.iter().copied().sum()
    }
}

/// Something of which less is better.
pub(crate) struct Measure {
    pub(crate) title: &'static str,
    pub(crate) of: fn(&Score) -> f64,
}

pub(crate) const MEASURES: [Measure; 6] = [
    Measure { title: "Failed requests", of: |score| score.failed as f64 },
    Measure { title: "Wrong, passed as good", of: |score| score.wrong as f64 },
    Measure {
        title: "Mean latency, ms",
        of: |score| score.waited.as_secs_f64() * 1e3 / score.requests as f64,
    },
    Measure { title: "Wasted calls", of: |score| score.wasted as f64 },
    Measure { title: "Calls inside a Retry-After", of: |score| score.early as f64 },
    Measure {
        title: "Calls per 1,000 requests",
        of: |score| score.calls as f64 * 1e3 / score.requests as f64,
    },
];

pub(crate) fn print_totals(results: &[Results]) {
    print_head("", MEASURES.iter().map(|measure| measure.title));
    for results in results {
        let total = results.total();
        print_row(results.contender.name(), MEASURES.iter().map(|measure| (measure.of)(&total)));
    }
}

pub(crate) fn print_scenarios(scenarios: &[Scenario], results: &[Results]) {
    for measure in &MEASURES {
        print_head(measure.title, results.iter().map(|results| results.contender.name()));
        for (index, scenario) in scenarios.iter().enumerate() {
            print_row(scenario.name, results.iter().map(|of| (measure.of)(&of.scores[index])));
        }
    }
}

fn print_head<'a>(corner: &str, titles: impl Iterator<Item = &'a str>) {
    let titles: Vec<_> = titles.collect();
    println!("\n| {corner} | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(titles.len()));
}

fn print_row(name: &str, values: impl Iterator<Item = f64>) {
    let cells: Vec<_> = values.map(|value| format!("{value:.0}")).collect();
    println!("| {name} | {} |", cells.join(" | "));
}
