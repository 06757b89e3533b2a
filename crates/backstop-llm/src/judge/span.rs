//! One attempt's span, by OpenTelemetry's names for GenAI. It lasts until the answer ends, and
//! holds nothing of the prompt or the answer.

use tracing::{Span, field::Empty};

use crate::{Usage, api::Purpose, operation::Operation, upstream::Upstream};

/// A caller's model name is cut to this many characters.
const MAX_MODEL: usize = 256;

pub(super) fn open(operation: Operation, upstream: Option<&Upstream>, model: Option<&str>) -> Span {
    let profile = operation.dialect.profile();
    let name = match operation.purpose {
        Purpose::Embed => "embeddings",
        Purpose::Generate => profile.operation_name,
        _ => return Span::none(),
    };
    let model = || model.map(|model| model.chars().take(MAX_MODEL).collect::<String>());
    tracing::debug_span!(
        "inference",
        otel.kind = "client",
        otel.name = model().map_or(name.into(), |model| format!("{name} {model}")),
        otel.status_code = Empty,
        gen_ai.operation.name = name,
        gen_ai.provider.name = profile.provider_name,
        gen_ai.request.model = model(),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        backstop.endpoint = upstream.map(|upstream| &*upstream.provider.name),
        error.type = Empty,
    )
}

pub(super) fn close(span: &Span, is_served: bool, usage: impl FnOnce() -> Option<Usage>) {
    if span.is_disabled() {
        return;
    }
    if let Some(usage) = usage() {
        span.record("gen_ai.usage.input_tokens", usage.input_tokens);
        span.record("gen_ai.usage.output_tokens", usage.output_tokens);
    }
    if !is_served {
        span.record("error.type", "no_whole_answer").record("otel.status_code", "error");
    }
}
