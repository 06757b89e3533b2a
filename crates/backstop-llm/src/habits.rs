//! What one endpoint's models have shown of their ways.

use backstop_core::Partition;

use crate::recent::RecentSet;

/// A model that has never sent a finish reason is believed to have none after this many streams
/// have ended in `[DONE]` without one.
const UNFINISHED_STREAMS: u8 = 3;

/// Each model is known by the hash of its name.
#[derive(Default)]
pub(crate) struct Habits(RecentSet);

impl Habits {
    pub(crate) fn note_finish_reason(&self, model: Partition) {
        self.0.insert(model.and("finishes").0);
    }

    pub(crate) fn sends_finish_reasons(&self, model: Partition) -> bool {
        self.0.contains(model.and("finishes").0)
    }

    /// Notes a stream that had no finish reason, and says whether that is this model's way.
    pub(crate) fn note_unfinished(&self, model: Partition) -> bool {
        let mut marks = (0..UNFINISHED_STREAMS).map(|count| model.and([count]).0);
        marks.find(|&mark| !self.0.contains(mark)).map(|mark| self.0.insert(mark)).is_none()
    }

    pub(crate) fn note_no_temperature(&self, model: Partition) {
        self.0.insert(model.and("temperature").0);
    }

    pub(crate) fn takes_temperature(&self, model: Partition) -> bool {
        !self.0.contains(model.and("temperature").0)
    }
}
