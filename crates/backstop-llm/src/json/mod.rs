//! Reads JSON lazily, as slices of the text, and forgives a value of an unexpected type.

mod cursor;
mod escapes;

use std::{borrow::Cow, fmt, ops::Range};

use serde::{Deserializer, de::Visitor};

pub(crate) use self::{cursor::Cursor, escapes::escapes};

/// As deep as a tool call's name lies in a list of calls.
const SHELL_DEPTH: usize = 3;

/// The text of one well-formed value, or nothing where a field is missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Checks that `text` is one JSON object, and shows `visit` each of its fields.
    pub(crate) fn scan(text: &'a [u8], visit: impl FnMut(&str, Json<'a>)) -> Option<()> {
        visit_fields(str::from_utf8(text).ok()?, visit)
    }

    /// Like [`pick`](Self::pick), for a text that is yet to be checked.
    pub(crate) fn pick_from<const N: usize>(text: &'a [u8], keys: [&str; N]) -> Option<[Self; N]> {
        pick_fields(str::from_utf8(text).ok()?, keys)
    }

    /// The whole of `text`, or nothing if it is not JSON.
    pub(crate) fn parse(text: &'a [u8]) -> Self {
        Cursor::read_all(str::from_utf8(text).unwrap_or_default(), Cursor::value)
            .unwrap_or_default()
    }

    /// The values of these fields, in one pass.
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        pick_fields(self.0, keys).unwrap_or([Self::default(); N])
    }

    pub(crate) fn get(self, key: &str) -> Self {
        self.pick([key])[0]
    }

    /// Steps through it with a cursor, which may stop before the end.
    pub(crate) fn read(self, read: impl FnOnce(&mut Cursor<'a>) -> Option<()>) {
        let _is_read_to_the_end = Cursor::read_all(self.0, read);
    }

    pub(crate) fn for_each_field(self, visit: impl FnMut(&str, Json<'a>)) {
        let _is_object = visit_fields(self.0, visit);
    }

    /// Visits an array's items. Any other value but null stands for an array of itself.
    pub(crate) fn for_each(self, mut visit: impl FnMut(Json<'a>)) {
        if self.is_array() {
            Cursor::read_all(self.0, |array| array.items(|item| item.value().map(&mut visit)));
        } else if self.is_set() {
            visit(self);
        }
    }

    pub(crate) fn any(self, mut holds: impl FnMut(Json<'a>) -> bool) -> bool {
        let mut found = false;
        self.for_each(|item| found = found || holds(item));
        found
    }

    /// A string's text. Half a surrogate pair, as left by cutting an emoji, is replaced.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !inside.contains('\\') {
            return Some(inside.into());
        }
        serde_json::Deserializer::from_str(self.0).deserialize_bytes(Lossy).ok().map(Cow::Owned)
    }

    /// A string's text, and otherwise the empty string.
    pub(crate) fn word(self) -> Cow<'a, str> {
        self.text().unwrap_or_default()
    }

    pub(crate) fn count(self) -> Option<u64> {
        self.0.parse().ok()
    }

    /// Whether it is there, if only as a null.
    pub(crate) fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether it is there and not null.
    pub(crate) fn is_set(self) -> bool {
        !matches!(self.0, "" | "null")
    }

    /// Whether it holds something: it is not null, false, white space, `[]` or `{}`.
    pub(crate) fn is_filled(self) -> bool {
        match self.as_bytes() {
            [b'"', first, ..] if first.is_ascii_alphanumeric() => true,
            [b'"', ..] => !self.word().trim().is_empty(),
            [b'[' | b'{', inside @ .., _] => !inside.trim_ascii().is_empty(),
            _ => self.is_set() && self.0 != "false",
        }
    }

    /// Like [`is_filled`](Self::is_filled), but a shell whose fields are all blank or zero is not.
    /// The fields named in `labels` only describe the others, and do not count.
    pub(crate) fn has_substance(self, labels: &[&str]) -> bool {
        self.has_substance_within(labels, SHELL_DEPTH)
    }

    fn has_substance_within(self, labels: &[&str], depth: usize) -> bool {
        if depth == 0 || !self.is_array() && !self.is_object() {
            return self.is_filled() && self.0 != "0";
        }
        let holds = |value: Self| value.has_substance_within(labels, depth - 1);
        let mut found = self.is_array() && self.any(holds);
        self.for_each_field(|key, value| found = found || !labels.contains(&key) && holds(value));
        found
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub(crate) fn as_bytes(self) -> &'a [u8] {
        self.0.as_bytes()
    }

    /// Where it lies in the text that it was read from.
    pub(crate) fn span(self, text: &[u8]) -> Range<usize> {
        let start = self.0.as_ptr().addr() - text.as_ptr().addr();
        start..start + self.0.len()
    }

    /// The value whose [`span`](Self::span) in `text` this is.
    pub(crate) fn at(text: &'a [u8], span: Range<usize>) -> Self {
        Self(str::from_utf8(&text[span]).unwrap_or_default())
    }
}

fn visit_fields<'a>(text: &'a str, mut visit: impl FnMut(&str, Json<'a>)) -> Option<()> {
    Cursor::read_all(text, |object| {
        object.fields(|key, field| field.value().map(|value| visit(key, value)))
    })
}

fn pick_fields<'a, const N: usize>(text: &'a str, keys: [&str; N]) -> Option<[Json<'a>; N]> {
    let mut values = [Json::default(); N];
    visit_fields(text, |key, value| {
        if let Some(index) = keys.iter().position(|&wanted| wanted == key) {
            values[index] = value;
        }
    })?;
    Some(values)
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
