//! Finds the key that keeps a conversation on the endpoint that has its prompt cached.

use std::fmt;

use backstop_core::{Affinity, Partition};

use crate::{
    Api,
    api::Purpose,
    json::{Cursor, Json},
    recent::RecentSet,
    request::Analysis,
};

/// The large providers cache no prompt of fewer tokens than this.
const LEAST_CACHED_TOKENS: u64 = 1024;

/// An opening ends after this many messages, and only this many of its texts are hashed in each.
const MAX_MESSAGES: usize = 8;
const MAX_TEXTS: usize = 32;

/// Of a long text, only its length and this many bytes at each end are hashed.
const EDGE: usize = 2048;

/// A text lies at most in a part, in a list of parts, in a message.
const MAX_DEPTH: usize = 3;

/// Gives requests their keys, and remembers the short ones.
#[derive(Default)]
pub(crate) struct Conversations {
    short_requests: RecentSet,
}

impl Conversations {
    pub(crate) fn key(&self, analysis: &Analysis) -> Option<Affinity> {
        // What continues a stored conversation has only one place to go.
        if analysis.operation.purpose != Purpose::Generate || analysis.ties.needs_stored_context {
            return None;
        }
        let named =
            analysis.cache_key_span.clone().map(|span| Json::at(&analysis.body, span).word());
        if let Some(name) = named.filter(|name| !name.is_empty()) {
            return Some(Affinity::named(&*name));
        }
        let opening = opening(analysis)?;
        (!self.is_short_repeat(opening, analysis)).then_some(Affinity(opening.0))
    }

    /// A short request may begin a conversation, and so needs its key. One that comes again, as in
    /// a load test, gains nothing from a cache. A later turn differs from it in length.
    fn is_short_repeat(&self, opening: Partition, analysis: &Analysis) -> bool {
        let length: usize = analysis.prompt_spans.iter().map(|span| span.len()).sum();
        analysis.prompt_tokens < LEAST_CACHED_TOKENS
            && !self.short_requests.insert(opening.and(length.to_le_bytes()).0)
    }
}

impl fmt::Debug for Conversations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversations").finish_non_exhaustive()
    }
}

/// A hash of the text of the system prompt and of the messages up to the user's first, which every
/// turn repeats. The system prompt alone would not do, since many conversations share one.
fn opening(analysis: &Analysis) -> Option<Partition> {
    if matches!(analysis.operation.api, Some(Api::Completions | Api::OllamaGenerate)) {
        return None;
    }
    let mut opening = Opening::default();
    if let Some(span) = analysis.system_span.clone() {
        Json::at(&analysis.body, span).read(|system| opening.read_message(system));
    }
    let conversation = Json::at(&analysis.body, analysis.prompt_spans.last()?.clone());
    conversation.read(|turns| match turns.is_at_array() {
        true => turns.items(|message| opening.read_message(message)),
        false => opening.read_message(turns),
    });
    opening.hash
}

#[derive(Default)]
struct Opening {
    /// `None` until there is any text.
    hash: Option<Partition>,
    messages: usize,
    /// How many texts the message that is being read has had.
    texts: usize,
}

impl Opening {
    /// Gives `None` at the end of the opening, so that the rest of the conversation is not read.
    fn read_message(&mut self, message: &mut Cursor<'_>) -> Option<()> {
        (self.messages, self.texts) = (self.messages + 1, 0);
        let is_users = match &*self.read_texts(message, MAX_DEPTH)?.word() {
            // Gemini lets the user's role be left out.
            "" => self.texts > 0,
            role => role == "user",
        };
        (!is_users && self.messages < MAX_MESSAGES).then_some(())
    }

    /// Reads a value, and returns its role if it has one. All else but text is left out, since
    /// clients move their cache markers from turn to turn, and wrap a text in a block to mark it.
    fn read_texts<'a>(&mut self, value: &mut Cursor<'a>, depth: usize) -> Option<Json<'a>> {
        let mut role = Json::default();
        if depth > 0 && value.is_at_array() {
            value.items(|part| self.read_texts(part, depth - 1).map(drop))?;
        } else if depth > 0 && value.is_at_object() {
            value.fields(|key, field| match key {
                "content" | "parts" | "text" => self.read_texts(field, depth - 1).map(drop),
                "role" => field.value().map(|value| role = value),
                _ => field.value().map(drop),
            })?;
        } else {
            self.add(value.value()?);
        }
        Some(role)
    }

    fn add(&mut self, text: Json<'_>) {
        let written = text.as_bytes();
        if !written.starts_with(b"\"") || written == b"\"\"" || self.texts == MAX_TEXTS {
            return;
        }
        let hash = self.hash.unwrap_or_default();
        self.texts += 1;
        self.hash = Some(match written.len() {
            length if length <= 2 * EDGE => hash.and(&*text.word()),
            length => {
                hash.and(length.to_le_bytes()).and(&written[..EDGE]).and(&written[length - EDGE..])
            }
        });
    }
}
