//! One endpoint, with what is known of it.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use backstop_core::Partition;
use http::{Extensions, HeaderMap, Uri};

use crate::{
    Auth, LimitField, Provider, TokenLimit,
    api::Purpose,
    chain::Choice,
    memory::Memory,
    request::{Analysis, Changes},
};

pub(crate) struct Upstream {
    pub(crate) provider: Provider,
    /// Whether it is one of several, so that it matters who made an object.
    pub(crate) has_siblings: bool,
    is_openai: bool,
    /// Whether its URL ends in an Azure deployment, which stands for a model.
    pub(crate) has_deployment_in_url: bool,
    /// A hash of the path and query at which it last answered a chat, or 0.
    pub(crate) proven_target: AtomicU64,
    pub(crate) memory: Arc<Memory>,
}

impl Upstream {
    pub(crate) fn new(
        provider: Provider,
        url: &Uri,
        has_siblings: bool,
        memory: Arc<Memory>,
    ) -> Self {
        let host = url.host().unwrap_or_default();
        Self {
            has_siblings,
            has_deployment_in_url: has_deployment(url),
            proven_target: AtomicU64::default(),
            is_openai: host.ends_with("api.openai.com") || provider.auth == Some(Auth::ApiKey),
            memory,
            provider,
        }
    }

    /// What to write into a request that is going here.
    pub(crate) fn changes<'a>(
        &'a self,
        analysis: &Analysis,
        headers: &HeaderMap,
        extensions: &'a Extensions,
    ) -> Changes<'a> {
        let model = self.model_override(analysis, extensions);
        if analysis.operation.purpose != Purpose::Generate {
            return Changes { model, ..Changes::default() };
        }
        let chain = extensions.get::<Choice>().map(|choice| &choice.chain);
        let limit = extensions.get().map(|&TokenLimit(limit)| limit).or_else(|| chain?.max_tokens);
        analysis.unset_only(Changes {
            model,
            token_limit: limit.map(|limit| (self.limit_field(), limit)),
            temperature: chain.and_then(|chain| chain.temperature).filter(|_| {
                let model =
                    Partition::named(model.or(analysis.model.as_deref()).unwrap_or_default());
                analysis
                    .operation
                    .dialect
                    .protocol()
                    .takes_temperature(headers, analysis.settings.excludes_temperature)
                    && self.memory.habits.takes_temperature(model)
            }),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.provider.name
    }

    /// The model to ask for in place of the caller's, if any.
    pub(crate) fn model_override<'a>(
        &'a self,
        analysis: &Analysis,
        extensions: &'a Extensions,
    ) -> Option<&'a str> {
        let own = self.provider.model.as_deref().filter(|_| analysis.operation.takes_chat_model());
        let chosen = extensions.get::<Choice>().filter(|choice| {
            let is_for_chat = !choice.is_exact && !analysis.operation.takes_chat_model();
            let yields_to_caller =
                choice.tier.is_some() && !analysis.wants_any_model() && own.is_none();
            !is_for_chat && !yields_to_caller
        });

        chosen.and_then(|choice| choice.chain.model_at(self.name())).or(own)
    }

    /// The model that a request really asks this endpoint for.
    pub(crate) fn model<'a>(
        &'a self,
        analysis: &'a Analysis,
        extensions: &'a Extensions,
    ) -> Option<&'a str> {
        let callers =
            analysis.model.as_deref().filter(|_| analysis.operation.purpose != Purpose::Objects);
        self.model_override(analysis, extensions).or(callers)
    }

    pub(crate) fn limit_field(&self) -> LimitField {
        self.provider.limit_field.unwrap_or(
            match self.is_openai || self.memory.rejects_max_tokens.load(Relaxed) {
                true => LimitField::MaxCompletionTokens,
                false => LimitField::MaxTokens,
            },
        )
    }
}

/// Other hosts have `/deployments/ID` too, where the id is no model's name.
fn has_deployment(url: &Uri) -> bool {
    let is_azure = url.path().contains("/openai/")
        || url.query().is_some_and(|query| query.contains("api-version="));
    is_azure && url.path().contains("/deployments/")
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}
