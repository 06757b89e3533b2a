//! The Markdown tables.

use crate::{measure::Cost, rows::Row};

pub(crate) fn print(results: &[(&Row, Vec<Cost>)]) {
    let (compared, alone): (Vec<_>, Vec<_>) =
        results.iter().partition(|(row, _)| !row.peers.is_empty());

    if !compared.is_empty() {
        println!(
            "\n| job | contender | added ns | quartiles | allocations | Backstop ÷ peer | target |"
        );
        println!("|---|---|--:|--:|--:|--:|---|");
    }
    for (row, costs) in compared {
        let ours = &costs[0];
        let target = row.allocations.map_or_else(String::new, |most| {
            format!("{most} allocations: {}", verdict(ours.allocations.round() <= f64::from(most)))
        });
        println!("| {} | **Backstop** | {} | | {target} |", row.job, cells(ours));
        for (peer, cost) in row.peers.iter().zip(&costs[1..]) {
            let ratio = ours.nanos.zip(cost.nanos).map(|(ours, theirs)| ours[1] / theirs[1]);
            let target = peer.target.zip(ratio).map_or_else(String::new, |(most, ratio)| {
                format!("{most:.2}: {}", verdict(ratio <= most))
            });
            let ratio = ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}"));
            println!("| | {} | {} | {ratio} | {target} |", peer.name, cells(cost));
        }
    }

    if !alone.is_empty() {
        println!("\n| job | added ns | quartiles | allocations |\n|---|--:|--:|--:|");
    }
    for (row, costs) in alone {
        println!("| {} | {} |", row.job, cells(&costs[0]));
    }
}

fn cells(cost: &Cost) -> String {
    let allocations = cost.allocations.round() as i64;
    match cost.nanos {
        Some([low, median, high]) => format!("{median:.0} | {low:.0} to {high:.0} | {allocations}"),
        None => format!("too few free cores | | {allocations}"),
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}
