//! Reads JSON lazily, as slices of the text, and forgives a value of an unexpected type.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// The text of one well-formed value, or nothing where a field is missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Checks that `text` is one JSON object, and shows `visit` each of its fields.
    pub(crate) fn scan(
        text: &'a [u8],
        visit: impl FnMut(&str, Json<'a>),
    ) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_slice(text);
        reader.deserialize_map(Fields(visit))?;
        reader.end()
    }

    /// Like [`pick`](Self::pick), for a text that is yet to be checked.
    pub(crate) fn pick_from<const N: usize>(text: &'a [u8], keys: [&str; N]) -> Option<[Self; N]> {
        let mut values = [Self::default(); N];
        let keep = |key: &str, value| {
            if let Some(index) = keys.iter().position(|&wanted| wanted == key) {
                values[index] = value;
            }
        };
        Self::scan(text, keep).ok().map(|()| values)
    }

    /// The whole of `text`, or nothing if it is not JSON.
    pub(crate) fn parse(text: &'a [u8]) -> Self {
        serde_json::from_slice(text).unwrap_or_default()
    }

    /// The values of these fields, in one pass.
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let picked = self.is_object().then(|| Self::pick_from(self.as_bytes(), keys));
        picked.flatten().unwrap_or([Self::default(); N])
    }

    pub(crate) fn get(self, key: &str) -> Self {
        self.pick([key])[0]
    }

    pub(crate) fn for_each_field(self, visit: impl FnMut(&str, Json<'a>)) {
        if self.is_object() {
            let _key_is_not_unicode = Self::scan(self.as_bytes(), visit);
        }
    }

    /// Visits an array's items. Any other value but null stands for an array of itself.
    pub(crate) fn for_each(self, mut visit: impl FnMut(Json<'a>)) {
        if self.is_array() {
            let _well_formed =
                serde_json::Deserializer::from_str(self.0).deserialize_seq(Items(visit));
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

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(raw.get()))
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Fields<F>(F);

impl<'a, F: FnMut(&str, Json<'a>)> Visitor<'a> for Fields<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((Key(key), value)) = map.next_entry()? {
            (self.0)(&key, value);
        }
        Ok(())
    }
}

struct Items<F>(F);

impl<'a, F: FnMut(Json<'a>)> Visitor<'a> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut items: S) -> Result<(), S::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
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
