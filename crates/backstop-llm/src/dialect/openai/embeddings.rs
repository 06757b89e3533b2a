//! Embeddings.

use crate::{
    answer::{Answer, Fault, check_error},
    json::{Cursor, Json},
};

/// What one pass over megabytes of numbers finds.
#[derive(Default)]
struct Embeddings<'a> {
    items: usize,
    vectors: usize,
    model: Json<'a>,
    usage: Json<'a>,
    error: Json<'a>,
    object: Json<'a>,
}

impl<'a> Embeddings<'a> {
    fn read(&mut self, body: &mut Cursor<'a>) -> Option<()> {
        // llama.cpp's `/embeddings` gives the bare list.
        if body.is_at_array() {
            return self.read_list(body);
        }
        body.fields(|key, field| {
            let slot = match key {
                "data" if field.is_at_array() => return self.read_list(field),
                "model" => &mut self.model,
                "usage" => &mut self.usage,
                "error" => &mut self.error,
                "object" => &mut self.object,
                _ => &mut Json::default(),
            };
            field.value().map(|value| *slot = value)
        })
    }

    fn read_list(&mut self, list: &mut Cursor<'a>) -> Option<()> {
        list.items(|item| {
            let mut has_vector = false;
            item.fields(|key, field| {
                field.value().map(|value| has_vector |= key == "embedding" && is_vector(value))
            })?;
            self.items += 1;
            self.vectors += usize::from(has_vector);
            Some(())
        })
    }
}

/// Returns the model that the answer names.
pub(super) fn whole<'a>(
    answer: &mut Answer,
    body: &'a [u8],
    inputs: usize,
) -> Result<Json<'a>, Fault> {
    const NO_VECTOR: Fault = Fault::Invalid("the answer lacks a vector");
    let (mut list, text) = (Embeddings::default(), str::from_utf8(body).map_err(|_| NO_VECTOR)?);
    Cursor::read_all(text, |body| list.read(body)).ok_or(NO_VECTOR)?;
    answer.usage.read(list.usage);
    check_error(list.error, list.object)?;
    if list.items >= inputs.max(1) && list.vectors == list.items {
        Ok(list.model)
    } else {
        Err(NO_VECTOR)
    }
}

/// A model that fails numerically gives NaNs, which are written as nulls.
fn is_vector(value: Json<'_>) -> bool {
    let text = value.as_bytes();
    match value.is_array() {
        true => text.iter().any(u8::is_ascii_digit) && memchr::memchr(b'n', text).is_none(),
        false => value.is_filled(),
    }
}
