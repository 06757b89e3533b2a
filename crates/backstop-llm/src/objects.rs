//! Remembers which endpoint made an object, so that requests that name it go there.

use backstop_core::Partition;

use crate::{json::Json, recent::RecentSet};

/// How many of the objects that a request names are looked up: the last ones.
const MAX_TIES: usize = 32;

/// The objects that one request names.
#[derive(Default)]
pub(crate) struct Ties {
    /// Whether it must stay on one account, even if it names no object.
    pub(crate) is_tied: bool,
    /// Whether it leaves out what an account keeps, such as the earlier turns. An endpoint that
    /// does not know of such things would answer without them, so no other may be tried.
    pub(crate) needs_stored_context: bool,
    pub(crate) ids: Vec<u64>,
}

impl Ties {
    pub(crate) fn add(&mut self, id: &str) {
        self.is_tied = true;
        if self.ids.len() == MAX_TIES {
            self.ids.remove(0);
        }
        self.ids.push(fingerprint(id));
    }

    pub(crate) fn add_context(&mut self, id: Json<'_>) {
        self.needs_stored_context |= id.is_filled();
        self.add_all(id);
    }

    pub(crate) fn add_all(&mut self, ids: Json<'_>) {
        ids.for_each(|id| id.text().iter().filter(|id| !id.is_empty()).for_each(|id| self.add(id)));
    }
}

/// Gemini names one file as `abc`, `files/abc` and a URL that ends so.
fn fingerprint(id: &str) -> u64 {
    let name = ["files/", "cachedContents/", "batches/", "fileSearchStores/"]
        .iter()
        .find_map(|kind| id.rsplit_once(kind));
    Partition::named(name.map_or(id, |(_, name)| name)).0
}

/// The objects that one endpoint has made or shown lately.
#[derive(Default)]
pub(crate) struct Objects(RecentSet);

impl Objects {
    pub(crate) fn remember(&self, id: Json<'_>) {
        if let Some(id) = id.text().filter(|id| !id.is_empty()) {
            self.0.insert(fingerprint(&id));
        }
    }

    /// Remembers an object, and those that it holds or points to.
    pub(crate) fn remember_all_in(&self, object: Json<'_>) {
        object.for_each_field(|key, value| self.remember_field(key, value, 2));
    }

    pub(crate) fn remember_field(&self, key: &str, value: Json<'_>, depth: usize) {
        match key {
            "id" | "encrypted_content" | "container_id" | "output_file_id" | "error_file_id" => {
                self.remember(value)
            }
            "name" if value.word().contains('/') => self.remember(value),
            "output" | "container" | "conversation" | "environment" | "file" if depth > 0 => value
                .for_each(|inner| {
                    inner.for_each_field(|key, value| self.remember_field(key, value, depth - 1));
                }),
            _ => {}
        }
    }

    pub(crate) fn has(&self, id: u64) -> bool {
        self.0.contains(id)
    }
}
