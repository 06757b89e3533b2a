use std::hash::Hash;

use lru::LruCache;

const CAPACITY: usize = 16_384;

/// The most entries that one insertion spares, which keeps its cost constant.
const MAX_SPARED: usize = 64;

/// A map of at most 16,384 entries, which forgets the one that was used longest ago.
#[derive(Debug)]
pub struct BoundedMap<K: Hash + Eq, V>(LruCache<K, V>);

impl<K: Hash + Eq, V> BoundedMap<K, V> {
    /// The value for `key`. This does not count as a use.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.0.peek(key)
    }

    /// The value for `key`. This does not count as a use.
    pub fn peek_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.peek_mut(key)
    }

    /// Forgets `key`.
    pub fn remove(&mut self, key: &K) {
        self.0.pop(key);
    }

    /// The value for `key`, made if need be.
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        if self.0.len() >= CAPACITY && !self.0.contains(&key) {
            self.0.pop_lru();
        }
        self.0.get_or_insert_mut(key, V::default)
    }

    /// Sets the value for `key`, and returns the one that was forgotten to make room, if any.
    /// An old entry for which `is_worth_keeping` holds gets another turn.
    pub fn insert(&mut self, key: K, value: V, is_worth_keeping: impl Fn(&V) -> bool) -> Option<V> {
        self.0.put(key, value);
        if self.0.len() <= CAPACITY {
            return None;
        }
        for _ in 0..MAX_SPARED {
            let (key, oldest) = self.0.pop_lru()?;
            if !is_worth_keeping(&oldest) {
                return Some(oldest);
            }
            self.0.put(key, oldest);
        }
        self.0.pop_lru().map(|(_, oldest)| oldest)
    }

    /// Every entry, the one that was used last first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter()
    }
}

impl<K: Hash + Eq, V> Default for BoundedMap<K, V> {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}
