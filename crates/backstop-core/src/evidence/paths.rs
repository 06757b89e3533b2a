//! Tells a credential that is bad from a path that takes none.

use std::collections::VecDeque;

use super::call::{CallFacts, FailureKind};
use crate::Partition;

/// The paths that are remembered as having taken the credential, and as having refused it.
const GOOD_PATHS: usize = 16;
const REFUSED_PATHS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Paths {
    good: VecDeque<Partition>,
    refused: Vec<Partition>,
}

impl Paths {
    pub(super) fn accept(&mut self, path: Partition) {
        if !self.good.contains(&path) {
            self.good.truncate(GOOD_PATHS - 1);
            self.good.push_front(path);
        }
    }

    pub(super) fn refuse(&mut self, path: Partition) {
        if self.refused.len() < REFUSED_PATHS && !self.refused.contains(&path) {
            self.refused.push(path);
        }
    }

    pub(super) fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    /// A credential that other paths take, and that this one never has, is not known to be bad.
    pub(super) fn reconsider(&self, facts: &CallFacts, kind: FailureKind) -> FailureKind {
        let is_one_path =
            (facts.is_path_refused || !self.good.is_empty()) && !self.good.contains(&facts.path);
        if kind == FailureKind::Credential && is_one_path { FailureKind::Ambiguous } else { kind }
    }

    /// Whether the credential was refused for other paths, and for few unless this is the last resort.
    pub(super) fn spares(&self, path: Partition, is_last_resort: bool) -> bool {
        let is_few = self.refused.len() < REFUSED_PATHS;
        !self.refused.is_empty() && !self.refused.contains(&path) && (is_last_resort || is_few)
    }
}
