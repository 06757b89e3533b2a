//! What one reading of a request learns, for every attempt to use.

mod analysis;
mod prompt;
mod settings;
mod splice;
mod tools;

use std::sync::Arc;

use backstop_core::{AnswerSize, CallKind, Error, Partition, Replayable, Weight};
use bytes::Bytes;
use http::{Extensions, Method, Request};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;

use self::settings::Settings;
pub(crate) use self::{analysis::Analysis, splice::Changes};
use crate::{
    Api,
    api::Purpose,
    errors::markers::names_account_trouble,
    json::{Json, escapes},
    objects::Ties,
    operation::{Operation, ids_in},
};

/// Near enough for English. Other languages and code have fewer.
const BYTES_PER_TOKEN: u64 = 4;

/// A body that repeats its model or its prompt more often than this is refused.
const MAX_REPEATS: usize = 1024;

impl Analysis {
    pub(crate) fn of(extensions: &Extensions) -> Option<&Arc<Self>> {
        extensions.get()
    }

    pub(crate) fn required(extensions: &Extensions) -> Result<&Arc<Self>, Error> {
        Self::of(extensions)
            .ok_or_else(|| Error::bad_request("the stack has no `InspectLayer` on top"))
    }

    /// What the head alone tells.
    pub(crate) fn of_head<B>(request: &Request<B>, operation: Operation) -> Self {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let model = operation.model_in(path).map(|span| percent_decode_str(&path[span]));
        let mut ties = Ties::default();
        if operation.purpose == Purpose::Objects {
            ids_in(path).for_each(|id| ties.add(id));
            // A list is one account's too. Only a new object may be made anywhere.
            ties.is_tied |= request.method() != Method::POST;
        }
        Self {
            operation,
            body: Bytes::new(),
            has_model_in_path: model.is_some(),
            model: model.map(|name| name.decode_utf8_lossy().into()),
            model_spans: Vec::new(),
            settings: Settings::default(),
            prompt_spans: Vec::new(),
            system_span: None,
            cache_key_span: None,
            prompt_tokens: 0,
            inputs: 0,
            is_stream: operation
                .dialect
                .protocol()
                .streams_by_default(operation.purpose, request.uri()),
            is_background: false,
            has_effects: false,
            has_effects_in_prompt: false,
            is_thread: false,
            service_class: None,
            query_key: query
                .split('&')
                .find_map(|pair| pair.strip_prefix("key="))
                .map(Partition::named),
            ties,
            head_may_have_phrase: [path, query]
                .iter()
                .any(|part| part.contains("%20") || part.contains('+'))
                || request.headers().values().any(|value| names_account_trouble(value.as_bytes())),
        }
    }

    /// Reads a JSON body, in one pass.
    pub(crate) fn read(&mut self, body: &Bytes) -> Result<(), Error> {
        let mut prompt_bytes = 0;
        let scanned = Json::scan(body, |key, value| {
            match key {
                "tools" => self.has_effects |= tools::have_effects(value),
                // A stored prompt brings tools that cannot be seen from here.
                "prompt" if value.is_object() => {
                    self.ties.add_context(value.get("id"));
                    self.has_effects = true;
                }
                "messages" | "input" | "contents" | "prompt" => {
                    if self.prompt_spans.len() <= MAX_REPEATS {
                        self.prompt_spans.push(value.span(body));
                    }
                    if key == "input" && self.operation.api == Some(Api::Embeddings) {
                        self.inputs = count_texts(value);
                    }
                }
                "system" | "instructions" | "systemInstruction" | "system_instruction" => {
                    self.system_span = Some(value.span(body));
                }
                "toolConfig" => {}
                _ => return self.read_field(key, value, body),
            }
            prompt_bytes += prompt::survey(value, self);
        });
        scanned.ok_or_else(|| Error::bad_request(why_unfit(body)))?;
        if self.model_spans.len().max(self.prompt_spans.len()) > MAX_REPEATS {
            return Err(Error::bad_request("its body repeats a field over 1024 times"));
        }
        self.prompt_tokens = prompt_bytes as u64 / BYTES_PER_TOKEN;
        self.body = body.clone();
        Ok(())
    }

    fn read_field(&mut self, key: &str, value: Json<'_>, body: &[u8]) {
        match key {
            "model" if self.model_spans.len() <= MAX_REPEATS => {
                self.model_spans.push(value.span(body));
                if !self.has_model_in_path {
                    self.model = value.text().filter(|name| !name.is_empty()).map(Into::into);
                }
            }
            // Lenient servers read 0 and "false" as false. A stream that comes unasked is still judged.
            "stream" if value.is_set() => self.is_stream = value.as_bytes() == b"true",
            "background" if value.is_filled() => {
                (self.is_background, self.has_effects) = (true, true)
            }
            "prompt_cache_key" => self.cache_key_span = Some(value.span(body)),
            "mcp_servers" => self.has_effects |= value.is_filled(),
            "conversation" | "container" if value.is_filled() => {
                self.ties.add(&value.text().unwrap_or_else(|| value.get("id").word()));
                self.ties.needs_stored_context = true;
                self.has_effects = true;
            }
            "thread" if value.is_object() => {
                let previous = value.get("previous_message_id");
                self.ties.add_context(previous);
                // A thread can be continued from one message only once.
                (self.is_thread, self.has_effects) = (true, self.has_effects || previous.is_set());
            }
            "previous_response_id" | "cachedContent" | "cached_content" => {
                self.ties.add_context(value)
            }
            "input_file_id" | "training_file" | "file_id" | "file_ids" => self.ties.add_all(value),
            "speed" | "service_tier" => {
                let class = value.word();
                if !matches!(&*class, "" | "auto" | "default" | "standard" | "standard_only") {
                    self.service_class = Some(Partition::named(&*class));
                }
            }
            _ => self.settings.read(self.operation.dialect, key, value, body),
        }
    }

    /// Marks the request for the layers below. What the caller has marked is left alone.
    pub(crate) fn attach(self, extensions: &mut Extensions) {
        if self.operation.is_inference() && !self.has_effects && !self.has_effects_in_prompt {
            extensions.insert(Replayable);
        }
        extensions.get_or_insert(match self.operation.purpose {
            _ if self.is_stream => CallKind::Stream,
            Purpose::Generate if !self.is_background => CallKind::Whole,
            Purpose::Unknown => CallKind::Whole,
            _ => CallKind::Brief,
        });
        if matches!(self.operation.purpose, Purpose::Generate | Purpose::Embed) {
            let reserved = self.settings.token_limit.unwrap_or_default();
            extensions.get_or_insert(Weight(self.prompt_tokens.saturating_add(reserved)));
        }
        if let Some(limit) = self.settings.token_limit {
            extensions.get_or_insert(AnswerSize(limit));
        }
        if let Some(model) = &self.model {
            extensions.get_or_insert(self.partition(Partition::named(&**model)));
        }
        extensions.insert(Arc::new(self));
    }

    /// The rate limit that it falls under, when it is sent to `model`.
    pub(crate) fn partition(&self, model: Partition) -> Partition {
        match (self.operation.purpose, self.service_class) {
            (Purpose::CountTokens, _) => model.and("count"),
            (_, Some(class)) => model.and(class.0.to_le_bytes()),
            (_, None) => model,
        }
    }

    /// Whether the caller left the choice of a model to others.
    pub(crate) fn wants_any_model(&self) -> bool {
        self.model.as_deref().is_none_or(|name| name == "auto")
    }

    /// Whether an error's `phrase`, in lower case, may be the request's own words sent back.
    pub(crate) fn may_have_said(&self, phrase: &str) -> bool {
        let says = |text: &[u8]| {
            memchr::memmem::find(&text.to_ascii_lowercase(), phrase.as_bytes()).is_some()
        };
        self.head_may_have_phrase || says(&self.body) || escapes(&self.body).hide_letters
    }
}

/// Why a body is not a JSON object, in words that quote none of it.
fn why_unfit(body: &[u8]) -> String {
    match str::from_utf8(body).map(serde_json::from_str::<IgnoredAny>) {
        Ok(Ok(_)) => "its body is not a JSON object".to_owned(),
        Ok(Err(error)) => format!("its body is not valid JSON: {error}"),
        Err(error) => format!("its body is not valid JSON: {error}"),
    }
}

/// A number is one token of a text, and objects may be the parts of one.
fn count_texts(input: Json<'_>) -> usize {
    let mut count = 0;
    input.for_each(|item| {
        count += usize::from(item.is_array() || item.as_bytes().starts_with(b"\""))
    });
    count
}
