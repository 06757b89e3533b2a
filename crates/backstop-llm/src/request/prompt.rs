//! Looks inside a prompt for media, for tools and for references to an account's objects.
//!
//! Most prompts have none, which a few fast searches prove. Only the others are walked.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Analysis, tools};
use crate::{
    dialect::PromptShape,
    json::{Json, escapes},
};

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

impl PromptShape {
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
    let (operation, bytes) = (analysis.operation, value.as_bytes());
    let shape = operation.dialect.protocol().prompt_shape(operation.api);
    let escapes = escapes(bytes);
    let mut media = 0;
    if escapes.hide_letters || shape.clues().iter().any(|clue| clue.find(bytes).is_some()) {
        media = walk(value, shape, analysis, MAX_DEPTH);
    }
    // An escape of six bytes stands for a character of about two.
    bytes.len().saturating_sub(media + 4 * escapes.count)
}

/// Returns the bytes of media. Tool schemas and arguments are the caller's own, and not entered.
fn walk(parts: Json<'_>, shape: PromptShape, analysis: &mut Analysis, depth: usize) -> usize {
    let Some(depth) = depth.checked_sub(1) else { return 0 };
    let mut media = 0;
    parts.for_each(|part| {
        let [mut kind, mut id, mut data, mut role] = [Json::default(); 4];
        part.for_each_field(|key, value| match (key, shape) {
            ("type", _) => kind = value,
            ("id", _) => id = value,
            ("data", _) => data = value,
            ("role", _) => role = value,
            ("tools", PromptShape::Chat | PromptShape::Responses)
            | ("definition", PromptShape::Messages) => {
                analysis.has_effects_in_prompt |= tools::have_effects(value);
                media += walk(value, shape, analysis, depth);
            }
            (
                "file_id" | "file_ids",
                PromptShape::Chat | PromptShape::Responses | PromptShape::Messages,
            )
            | ("vector_store_ids" | "encrypted_content" | "container_id", PromptShape::Responses)
            | ("fileSearchStoreNames" | "file_search_store_names", PromptShape::Other) => {
                analysis.ties.add_all(value)
            }
            ("container", PromptShape::Responses) if !value.is_object() => {
                analysis.ties.add_all(value)
            }
            ("audio", PromptShape::Chat) => analysis.ties.add_all(value.get("id")),
            // Other URIs are public, or in the caller's own bucket.
            ("fileUri" | "file_uri", PromptShape::Other) if value.word().contains("/files/") => {
                analysis.ties.add_all(value)
            }
            ("url" | "image_url" | "file_data" | "bytes" | "images", _) if !value.is_object() => {
                media += value.as_bytes().len();
            }
            _ if HOLDS_PARTS.contains(&key) => media += walk(value, shape, analysis, depth),
            _ => {}
        });
        match (&*kind.word(), shape) {
            ("item_reference" | "reasoning", PromptShape::Responses) => analysis.ties.add_all(id),
            ("", PromptShape::Responses) if !role.is_set() => analysis.ties.add_all(id),
            // The call that is approved runs at once.
            ("mcp_approval_response", PromptShape::Responses) => analysis.has_effects = true,
            ("redacted_thinking", PromptShape::Messages) => analysis.ties.add_all(data),
            ("text", _) => return,
            _ => {}
        }
        media += data.as_bytes().len();
    });
    media
}
