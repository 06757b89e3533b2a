//! Steps through an object or array, while serde_json checks and measures each value.
//!
//! Its `RawValue` would do the same, but reads every value twice.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::Json;

/// The text that is yet to be read. Each method gives `None` where it is not what was expected.
pub(crate) struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Has `read` read one value, which must be all that `text` holds.
    pub(crate) fn read_all<T>(
        text: &'a str,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut cursor = Self(text);
        cursor.advance(0);
        read(&mut cursor).filter(|_| cursor.0.is_empty())
    }

    pub(crate) fn is_at_array(&self) -> bool {
        self.0.starts_with('[')
    }

    pub(crate) fn is_at_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// Reads any value.
    pub(crate) fn value(&mut self) -> Option<Json<'a>> {
        let mut values = Deserializer::from_str(self.0).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        Some(Json(self.advance(values.byte_offset())))
    }

    /// Reads an array. `read` must read each item.
    pub(crate) fn items(&mut self, read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.members('[', ']', read)
    }

    /// Reads an object. `read` is given each key, and must read its value.
    pub(crate) fn fields(
        &mut self,
        mut read: impl FnMut(&str, &mut Self) -> Option<()>,
    ) -> Option<()> {
        self.members('{', '}', |cursor| {
            let key = cursor.value()?.text()?;
            cursor.mark(':')?;
            read(&key, cursor)
        })
    }

    fn members(
        &mut self,
        open: char,
        close: char,
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.mark(open)?;
        if !self.0.starts_with(close) {
            read(self)?;
            while self.mark(',').is_some() {
                read(self)?;
            }
        }
        self.mark(close)
    }

    #[inline]
    fn mark(&mut self, mark: char) -> Option<()> {
        self.0.starts_with(mark).then(|| _ = self.advance(1))
    }

    /// Takes so many bytes, and drops the white space after them.
    #[inline]
    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        let spaces = rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t'));
        self.0 = &rest[spaces.count()..];
        taken
    }
}
