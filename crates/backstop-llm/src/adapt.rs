use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use backstop_core::{BoxError, ConfigError, Error, Partition, service::Call};
use backstop_validate::{Validate, ValidateLayer};
use bytes::Bytes;
use http::{Extensions, HeaderValue, Request, Uri, header};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Dialect, LlmRules, Providers, operation::Operation, request::Analysis, upstream::Upstream,
};

/// Fits each attempt to one endpoint, judges its answer and counts what it cost.
///
/// It writes in the model and a chain's settings, and leaves every other byte as it was. Make one
/// with [`Providers::adapt`], and put it right around the endpoint's client.
#[derive(Clone, Debug)]
#[must_use]
pub struct AdaptLayer {
    pub(crate) upstream: Arc<Upstream>,
    validate: ValidateLayer,
}

impl Providers {
    /// The layer that goes around the client of the endpoint with this name.
    pub fn adapt(&self, name: &str) -> Result<AdaptLayer, ConfigError> {
        self.named("endpoints", name).cloned().map(AdaptLayer::new)
    }
}

impl AdaptLayer {
    fn new(upstream: Arc<Upstream>) -> Self {
        Self { upstream, validate: ValidateLayer::default() }
    }

    /// Takes the limits on what is held from `validate`.
    pub fn limits(self, validate: ValidateLayer) -> Self {
        Self { validate, ..self }
    }

    /// The rate-limit partition of a request with these extensions: the model that reaches this
    /// endpoint. Give it to the pace layer's `partition_by`.
    pub fn partition(&self, extensions: &Extensions) -> Partition {
        let Some(analysis) = Analysis::of(extensions) else { return Partition::default() };
        let model =
            self.upstream.model(analysis, extensions).map(Partition::named).unwrap_or_default();
        let partition = analysis.partition(model);
        // Gemini takes a caller's key in the query, and each key has limits of its own.
        let callers_key = analysis.query_key.filter(|_| self.upstream.provider.key.is_none());
        callers_key.map_or(partition, |key| partition.and(key.0.to_le_bytes()))
    }
}

impl Upstream {
    /// Whether `model` goes into the path. An endpoint's own `model` may differ from the name of
    /// the deployment in its URL, so only another one replaces that.
    fn takes_in_path(&self, model: &str, analysis: &Analysis) -> bool {
        analysis.has_model_in_path
            || self.has_deployment_in_url
                && analysis.operation.dialect == Dialect::OpenAi
                && analysis.operation.is_inference()
                && self.provider.model.as_deref() != Some(model)
    }

    fn adapt<B: From<Bytes>>(&self, request: Request<B>) -> Result<Request<B>, Error> {
        let (mut head, mut body) = request.into_parts();
        let analysis = Analysis::required(&head.extensions)?;
        let changes = self.changes(analysis, &head.headers, &head.extensions);
        if let Some(spliced) = analysis.splice(changes) {
            if let Some(length) = head.headers.get_mut(header::CONTENT_LENGTH) {
                *length = spliced.len().into();
            }
            body = B::from(spliced);
        }
        if let Some(model) = changes.model.filter(|model| self.takes_in_path(model, analysis)) {
            let uri = with_model(&head.uri, analysis.operation, model);
            head.uri =
                uri.ok_or_else(|| Error::bad_request("its path cannot take the endpoint's model"))?;
        }
        for dialect in [analysis.operation.dialect, self.provider.dialect] {
            dialect.protocol().add_headers(&mut head.headers);
        }
        if analysis.is_stream && self.memory.hangs_up_after_streams.load(Relaxed) {
            head.headers.insert(header::CONNECTION, const { HeaderValue::from_static("close") });
        }
        Ok(Request::from_parts(head, body))
    }
}

fn with_model(uri: &Uri, operation: Operation, model: &str) -> Option<Uri> {
    let mut target = uri.path_and_query()?.as_str().to_owned();
    target.replace_range(operation.model_in(uri.path())?, &operation.dialect.path_segment(model));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.try_into().ok()?);
    Uri::from_parts(parts).ok()
}

impl<S> Layer<S> for AdaptLayer {
    type Service = Adapt<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let rules = LlmRules { upstream: Some(self.upstream.clone()) };
        Adapt {
            inner: self.validate.clone().rules(rules).layer(inner),
            upstream: self.upstream.clone(),
        }
    }
}

/// The service that [`AdaptLayer`] makes.
#[derive(Clone, Debug)]
pub struct Adapt<S> {
    inner: Validate<S, LlmRules>,
    upstream: Arc<Upstream>,
}

impl<S, B> Service<Request<B>> for Adapt<S>
where
    Validate<S, LlmRules>: Service<Request<B>, Error: Into<BoxError> + 'static>,
    B: From<Bytes>,
{
    type Response = <Validate<S, LlmRules> as Service<Request<B>>>::Response;
    type Error = Error;
    type Future = Call<Validate<S, LlmRules>, Request<B>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        match self.upstream.adapt(request) {
            Ok(request) => Call::Made { future: self.inner.call(request) },
            Err(error) => Call::refused(error),
        }
    }
}
