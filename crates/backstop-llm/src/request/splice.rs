//! Writes a model and settings into a request, and leaves every other byte as it was.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value;

use super::Analysis;
use crate::{LimitField, operation::Operation};

/// What one endpoint is to be sent in place of the caller's words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes<'a> {
    pub(crate) model: Option<&'a str>,
    pub(crate) token_limit: Option<(LimitField, u64)>,
    pub(crate) temperature: Option<f64>,
}

type Edit = (Range<usize>, String);

impl Analysis {
    /// Drops the settings that the caller has given.
    pub(crate) fn unset_only<'a>(&self, changes: Changes<'a>) -> Changes<'a> {
        Changes {
            token_limit: changes.token_limit.filter(|_| !self.settings.has_token_limit),
            temperature: changes.temperature.filter(|_| !self.settings.has_temperature),
            ..changes
        }
    }

    /// The body with these changes, or `None` if it would be the same.
    pub(crate) fn splice(&self, changes: Changes<'_>) -> Option<Bytes> {
        let body = &*self.body;
        let root = body.iter().position(|&byte| byte == b'{')?;
        let (mut edits, mut at_root) = (Vec::new(), Vec::new());
        if let Some(model) = changes.model {
            self.edit_model(model, &mut edits, &mut at_root);
        }
        self.edit_settings(changes, &mut edits, &mut at_root);
        edits.extend(insert(body, root, &at_root));
        if edits.is_empty() {
            return None;
        }
        edits.sort_unstable_by_key(|(span, _)| span.start);
        let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
        let (mut spliced, mut copied) = (Vec::with_capacity(body.len() + added), 0);
        for (span, text) in edits {
            spliced.extend_from_slice(&body[copied..span.start]);
            spliced.extend_from_slice(text.as_bytes());
            copied = span.end;
        }
        spliced.extend_from_slice(&body[copied..]);
        Some(spliced.into())
    }

    fn edit_model(&self, model: &str, edits: &mut Vec<Edit>, at_root: &mut Vec<String>) {
        if self.model_spans.len() == 1
            && !self.has_model_in_path
            && self.model.as_deref() == Some(model)
        {
            return;
        }
        let name = Value::from(self.operation.dialect.model_in_body(model));
        edits.extend(self.model_spans.iter().map(|span| (span.clone(), name.to_string())));
        if self.model_spans.is_empty() && !self.has_model_in_path {
            at_root.push(format!("\"model\":{name}"));
        }
    }

    fn edit_settings(
        &self,
        changes: Changes<'_>,
        edits: &mut Vec<Edit>,
        at_root: &mut Vec<String>,
    ) {
        let Operation { api, dialect, .. } = self.operation;
        let limit = changes
            .token_limit
            .map(|(field, limit)| (dialect.protocol().limit_name(api, field), Value::from(limit)));
        let temperature = changes.temperature.map(|value| ("temperature", Value::from(value)));
        let mut fields = Vec::new();
        for (name, value) in limit.into_iter().chain(temperature) {
            match self.settings.nulls.iter().find(|(null, _)| *null == name) {
                Some((_, span)) => edits.push((span.clone(), value.to_string())),
                None => fields.push(format!("\"{name}\":{value}")),
            }
        }
        if fields.is_empty() {
            return;
        }
        let object = || format!("{{{}}}", fields.join(","));
        match (dialect.profile().settings_field, self.settings.nest.clone()) {
            (None, _) => at_root.append(&mut fields),
            (Some(name), None) => at_root.push(format!("\"{name}\":{}", object())),
            (_, Some(span)) if &self.body[span.clone()] == b"null" => edits.push((span, object())),
            (_, Some(span)) if self.body[span.start] == b'{' => {
                edits.extend(insert(&self.body, span.start, &fields))
            }
            // The provider will tell the caller what is wrong with it.
            (_, Some(_)) => {}
        }
    }
}

/// Puts `fields` first in the object whose brace is at `open`.
fn insert(body: &[u8], open: usize, fields: &[String]) -> Option<Edit> {
    let at = open + 1;
    let comma = if body[at..].trim_ascii_start().starts_with(b"}") { "" } else { "," };
    (!fields.is_empty()).then(|| (at..at, fields.join(",") + comma))
}
