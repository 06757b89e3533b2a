use std::{
    sync::Arc,
    task::{Context, Poll},
};

use backstop_core::{BoxError, ConfigError, Error, ResponseBody, counter::SharedCounter};
use http::{Request, Response, response::Parts};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Checks, Event, Flaw, Judge, Rules, Signal, ValidateBody, ValidateConfig, ValidateFuture,
    coding::accept_only_known, hold::HeldBytes,
};

impl ValidateConfig {
    /// Checks the settings, and makes a layer with the default rules.
    pub fn build(self) -> Result<ValidateLayer, ConfigError> {
        ConfigError::ensure(self.max_response_body > 0, "max_response_body", "must be above zero")?;
        ConfigError::ensure(self.max_event > 0, "max_event", "must be above zero")?;
        let has_room = self.max_held >= self.max_response_body.max(self.max_event);
        ConfigError::ensure(
            has_room,
            "max_held",
            "must be at least `max_response_body` and `max_event`",
        )?;
        Ok(ValidateLayer { config: self, ..ValidateLayer::default() })
    }
}

/// Judges responses by their bodies. See the [crate's docs](crate).
#[derive(Clone, Debug)]
#[must_use]
pub struct ValidateLayer<R = Checks> {
    rules: R,
    config: ValidateConfig,
    held: SharedCounter,
}

impl Default for ValidateLayer {
    fn default() -> Self {
        Self {
            rules: Checks::default(),
            config: ValidateConfig::default(),
            held: SharedCounter::default(),
        }
    }
}

impl ValidateLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> ValidateConfig {
        ValidateConfig::default()
    }

    /// Judges by `rules` alone.
    pub fn rules<R: Rules>(self, rules: R) -> ValidateLayer<R> {
        ValidateLayer { rules, config: self.config, held: self.held }
    }

    /// Judges every response's status and headers.
    pub fn check_head(
        mut self,
        check: impl Fn(&Parts) -> Result<(), Flaw> + Send + Sync + 'static,
    ) -> Self {
        self.rules.head = Some(Arc::new(check));
        self
    }

    /// Judges each 2xx body that is not a stream, in place of the default rule.
    pub fn check_body(
        mut self,
        check: impl Fn(&Parts, &[u8]) -> Result<(), Flaw> + Send + Sync + 'static,
    ) -> Self {
        self.rules.body = Some(Arc::new(check));
        self
    }

    /// Judges each event of a 2xx stream, in place of the default rule.
    pub fn check_event(
        mut self,
        check: impl Fn(&Event<'_>) -> Result<Signal, Flaw> + Send + Sync + 'static,
    ) -> Self {
        self.rules.event = Some(Arc::new(check));
        self
    }

    /// Fails a stream that ends before an event for which `is_last` holds.
    pub fn last_event(
        mut self,
        is_last: impl Fn(&Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.last = Some(Arc::new(is_last));
        self
    }
}

impl<S, R: Clone> Layer<S> for ValidateLayer<R> {
    type Service = Validate<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Validate { inner, layer: self.clone() }
    }
}

/// The service that [`ValidateLayer`] makes.
#[derive(Clone, Debug)]
pub struct Validate<S, R = Checks> {
    inner: S,
    layer: ValidateLayer<R>,
}

impl<S, R, B, ResBody> Service<Request<B>> for Validate<S, R>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    R: Rules,
    ResBody: ResponseBody,
{
    type Response = Response<ValidateBody<ResBody, R::Judge>>;
    type Error = Error;
    type Future = ValidateFuture<S::Future, ResBody, R::Judge>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let judge = self.layer.rules.judge(&request);
        if judge.reads_bodies() {
            accept_only_known(request.headers_mut());
        }
        let ValidateLayer { config, held, .. } = &self.layer;
        let hold = HeldBytes::new(held, config.max_held);
        ValidateFuture::new(self.inner.call(request), judge, hold, config.clone())
    }
}
