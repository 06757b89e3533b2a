//! Searches a peer's settings for the fewest losses.

use crate::{
    peers::Peer,
    score::{Score, total_lost},
};

pub(crate) struct Search {
    /// The settings that lost the fewest over all scenarios.
    pub(crate) best: Peer,
    pub(crate) tried: usize,
    /// For each scenario, the fewest that any of the settings lost in it.
    pub(crate) fewest_lost: Vec<usize>,
}

/// Changes one setting at a time until no change helps, since the whole grid has thousands of
/// points. It returns the scores of the best.
pub(crate) fn search(
    peer: &Peer,
    play: impl Fn(&Peer) -> anyhow::Result<Vec<Score>>,
) -> anyhow::Result<(Vec<Score>, Search)> {
    let mut trials: Vec<(Peer, Vec<Score>)> = Vec::new();
    let mut lost = |peer: &Peer| -> anyhow::Result<usize> {
        if let Some((_, scores)) = trials.iter().find(|(tried, _)| tried == peer) {
            return Ok(total_lost(scores));
        }
        let scores = play(peer)?;
        let lost = total_lost(&scores);
        trials.push((peer.clone(), scores));
        Ok(lost)
    };
    for mut best in peer.starts() {
        loop {
            let before = best.clone();
            for setting in peer.settings() {
                for variation in best.variations(setting) {
                    if lost(&variation)? < lost(&best)? {
                        best = variation;
                    }
                }
            }
            if best == before {
                break;
            }
        }
    }

    trials.sort_by_key(|(_, scores)| total_lost(scores));
    let (best, scores) = trials.remove(0);
    let fewest = |(index, score): (usize, &Score)| {
        trials.iter().map(|(_, others)| others[index].lost()).fold(score.lost(), usize::min)
    };
    let fewest_lost = scores.iter().enumerate().map(fewest).collect();
    Ok((scores, Search { best, tried: trials.len() + 1, fewest_lost }))
}
