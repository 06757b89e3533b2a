//! Looks inside a prompt for media, for tools and for references to an account's objects.
//!
//! Most prompts have none, which a few fast searches prove. Only the others are walked.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Analysis, tools};
use crate::{Api, Dialect, json::Json};

/// Deeper than any provider nests the parts of a message.
const MAX_DEPTH: usize = 6;

/// The fields whose values are parts of a prompt in their turn.
const HOLDS_PARTS: &[&str] = &[
    "container",
    "content",
    "document",
    "environment",
    "file",
    "fileData",
    "fileSearch",
    "file_data",
    "file_search",
    "image",
    "image_url",
    "inlineData",
    "inline_data",
    "input_audio",
    "output",
    "parts",
    "source",
    "tool",
    "toolResult",
    "tool_changes",
    "video",
];

/// The ways in which a prompt can be written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Chat,
    Responses,
    Messages,
    Other,
}

impl Shape {
    fn of(analysis: &Analysis) -> Self {
        match (analysis.operation.api, analysis.operation.dialect) {
            (Some(Api::Chat | Api::Completions | Api::Embeddings), _) => Self::Chat,
            (_, Dialect::OpenAi) => Self::Responses,
            (_, Dialect::Anthropic) => Self::Messages,
            _ => Self::Other,
        }
    }

    /// A prompt has one of these if [`walk`] can find anything in it.
    fn clues(self) -> &'static [Finder<'static>] {
        static CLUES: LazyLock<[Vec<Finder<'static>>; 4]> = LazyLock::new(|| {
            let chat = ["\"file_id", "base64", "audio\"", "\"tools\""];
            let responses = [
                "\"file_id",
                "base64",
                "\"id\"",
                "\"encrypted_content\"",
                "_store_ids\"",
                "\"container",
                "\"tools\"",
                "\"mcp_approval",
            ];
            let messages = ["\"file_id", "base64", "\"redacted_thinking\"", "\"tool_addition\""];
            let other = [
                "\"data\"",
                "\"bytes\"",
                "\"images\"",
                "\"fileUri\"",
                "\"file_uri\"",
                "fileSearchStores",
            ];
            [&chat[..], &responses, &messages, &other]
                .map(|clues| clues.iter().map(|clue| Finder::new(*clue)).collect())
        });
        &CLUES[self as usize]
    }
}

/// Notes the ties and tools of one top-level value, and returns about how many bytes of text it
/// holds.
pub(super) fn survey(value: Json<'_>, analysis: &mut Analysis) -> usize {
    let (shape, bytes) = (Shape::of(analysis), value.as_bytes());
    let escapes = escapes(bytes);
    let mut media = 0;
    if escapes.hide_letters || shape.clues().iter().any(|clue| clue.find(bytes).is_some()) {
        media = walk(value, shape, analysis, MAX_DEPTH);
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
fn walk(parts: Json<'_>, shape: Shape, analysis: &mut Analysis, depth: usize) -> usize {
    let Some(depth) = depth.checked_sub(1) else { return 0 };
    let mut media = 0;
    parts.for_each(|part| {
        let [mut kind, mut id, mut data, mut role] = [Json::default(); 4];
        part.for_each_field(|key, value| match (key, shape) {
            ("type", _) => kind = value,
            ("id", _) => id = value,
            ("data", _) => data = value,
            ("role", _) => role = value,
            ("tools", Shape::Chat | Shape::Responses) | ("definition", Shape::Messages) => {
                analysis.has_effects_in_prompt |= tools::have_effects(value);
                media += walk(value, shape, analysis, depth);
            }
            ("file_id" | "file_ids", Shape::Chat | Shape::Responses | Shape::Messages)
            | ("vector_store_ids" | "encrypted_content" | "container_id", Shape::Responses)
            | ("fileSearchStoreNames" | "file_search_store_names", Shape::Other) => {
                analysis.ties.add_all(value)
            }
            ("container", Shape::Responses) if !value.is_object() => analysis.ties.add_all(value),
            ("audio", Shape::Chat) => analysis.ties.add_all(value.get("id")),
            // Other URIs are public, or in the caller's own bucket.
            ("fileUri" | "file_uri", Shape::Other) if value.word().contains("/files/") => {
                analysis.ties.add_all(value)
            }
            ("url" | "image_url" | "file_data" | "bytes" | "images", _) if !value.is_object() => {
                media += value.as_bytes().len();
            }
            _ if HOLDS_PARTS.contains(&key) => media += walk(value, shape, analysis, depth),
            _ => {}
        });
        match (&*kind.word(), shape) {
            ("item_reference" | "reasoning", Shape::Responses) => analysis.ties.add_all(id),
            ("", Shape::Responses) if !role.is_set() => analysis.ties.add_all(id),
            // The call that is approved runs at once.
            ("mcp_approval_response", Shape::Responses) => analysis.has_effects = true,
            ("redacted_thinking", Shape::Messages) => analysis.ties.add_all(data),
            ("text", _) => return,
            _ => {}
        }
        media += data.as_bytes().len();
    });
    media
}
