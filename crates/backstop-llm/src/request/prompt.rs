//! Looks inside a prompt for media and for references to an account's objects.
//!
//! Most prompts have neither, which a few fast searches prove. Only the others are walked.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Analysis;
use crate::{Api, Dialect, json::Json, objects::Ties};

/// Deeper than any provider nests the parts of a message.
const MAX_DEPTH: usize = 6;

type Clues = LazyLock<Vec<Finder<'static>>>;

fn finders(clues: &[&'static str]) -> Vec<Finder<'static>> {
    clues.iter().map(|clue| Finder::new(*clue)).collect()
}

static CHAT: Clues = LazyLock::new(|| finders(&["\"file_id", "base64", "\"input_audio\""]));
static MESSAGES: Clues =
    LazyLock::new(|| finders(&["\"file_id", "base64", "\"redacted_thinking\""]));
static RESPONSES: Clues = LazyLock::new(|| {
    finders(&[
        "\"file_id",
        "base64",
        "\"id\"",
        "\"encrypted_content\"",
        "_store_ids\"",
        "\"container\"",
    ])
});
static OTHERS: Clues = LazyLock::new(|| {
    finders(&["\"data\"", "\"bytes\"", "\"images\"", "\"fileUri\"", "\"file_uri\""])
});

/// Notes the ties of one top-level value, and returns about how many bytes of text it holds.
pub(super) fn survey(value: Json<'_>, analysis: &mut Analysis) -> usize {
    let clues = match (analysis.operation.api, analysis.operation.dialect) {
        (Some(Api::Chat | Api::Embeddings), _) => &CHAT,
        (_, Dialect::OpenAi) => &RESPONSES,
        (_, Dialect::Anthropic) => &MESSAGES,
        _ => &OTHERS,
    };
    let bytes = value.as_bytes();
    let escapes = escapes(bytes);
    let mut media = 0;
    if escapes.hide_letters || clues.iter().any(|clue| clue.find(bytes).is_some()) {
        media = walk(value, &mut analysis.ties, MAX_DEPTH);
    }
    // An escape of six bytes stands for a character of about two.
    bytes.len().saturating_sub(media + 4 * escapes.count)
}

#[derive(Default)]
pub(crate) struct Escapes {
    count: usize,
    /// Whether one may stand for an ASCII letter or one of ` ._`, which a search would then miss.
    pub(crate) hide_letters: bool,
}

/// Counts the escapes of the form `\uXXXX`.
pub(crate) fn escapes(json: &[u8]) -> Escapes {
    static ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\\u"));
    ESCAPE.find_iter(json).fold(Escapes::default(), |seen, at| Escapes {
        count: seen.count + 1,
        hide_letters: seen.hide_letters
            || json[at + 2..].strip_prefix(b"00").is_some_and(is_letter),
    })
}

/// Some writers escape all backticks and brackets, which hide no word.
fn is_letter(hex: &[u8]) -> bool {
    let code = hex.get(..2).and_then(|hex| u8::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
    code.is_some_and(|byte| byte.is_ascii_alphabetic() || b" ._".contains(&byte))
}

/// Returns the bytes of media. Tool schemas and arguments are the caller's own, and not entered.
fn walk(parts: Json<'_>, ties: &mut Ties, depth: usize) -> usize {
    let Some(depth) = depth.checked_sub(1) else { return 0 };
    let mut media = 0;
    parts.for_each(|part| {
        let [mut kind, mut id, mut data, mut role] = [Json::default(); 4];
        part.for_each_field(|key, value| match key {
            "type" => kind = value,
            "id" => id = value,
            "data" => data = value,
            "role" => role = value,
            "file_id" | "file_ids" | "vector_store_ids" | "encrypted_content" => {
                ties.add_all(value)
            }
            "container" if !value.is_object() => ties.add_all(value),
            // Other URIs are public, or in the caller's own bucket.
            "fileUri" | "file_uri" if value.word().contains("/files/") => ties.add_all(value),
            "url" | "image_url" | "file_data" | "bytes" | "images" if !value.is_object() => {
                media += value.as_bytes().len();
            }
            "content" | "parts" | "output" | "source" | "container" | "file" | "image"
            | "video" | "document" | "image_url" | "input_audio" | "fileData" | "file_data"
            | "inlineData" | "inline_data" | "toolResult" => media += walk(value, ties, depth),
            _ => {}
        });
        match &*kind.word() {
            "item_reference" | "reasoning" => ties.add_all(id),
            "" if !role.is_set() => ties.add_all(id),
            "redacted_thinking" => ties.add_all(data),
            "text" => return,
            _ => {}
        }
        media += data.as_bytes().len();
    });
    media
}
