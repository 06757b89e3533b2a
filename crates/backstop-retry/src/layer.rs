use std::{
    marker::PhantomData,
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use backstop_core::{
    BoxError, Budget, Cloned, Collected, ConfigError, Error, RequestContext, Resend, ResponseBody,
    resend::PendingSnapshot, sync::Mutex,
};
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::{RetryBody, RetryConfig, RetryFuture, future::Shared, policy::Policy};

impl RetryConfig {
    /// Checks the settings, and makes the layer.
    pub fn build(self) -> Result<RetryLayer, ConfigError> {
        ConfigError::ensure(self.attempts != Some(0), "attempts", "must be at least 1")?;
        ConfigError::ensure(
            self.backoff <= self.max_backoff,
            "backoff",
            "must not exceed `max_backoff`",
        )?;
        ConfigError::ensure((0.0..=1.0).contains(&self.jitter), "jitter", "must be from 0 to 1")?;
        let are_failures =
            self.statuses.iter().flatten().all(|status| (400..=599).contains(status));
        ConfigError::ensure(are_failures, "statuses", "must each be from 400 to 599")?;
        let budget = Budget::new(self.budget_ratio, self.budget_reserve, self.budget_ceiling)?;
        let is_rate = self.budget_per_second.is_none_or(|rate| (0.0..=1e6).contains(&rate));
        ConfigError::ensure(is_rate, "budget_per_second", "must be from 0 to 1,000,000")?;
        Ok(RetryLayer { policy: Arc::new(Policy::new(self, budget)), resend: PhantomData })
    }
}

/// Sends failed requests again. See the [crate's docs](crate).
///
/// All services made by one layer share one budget.
#[derive(Clone, Debug)]
pub struct RetryLayer<R = Collected> {
    policy: Arc<Policy>,
    resend: PhantomData<fn() -> R>,
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::builder().build().expect("the defaults are valid")
    }
}

impl RetryLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> RetryConfig {
        RetryConfig::default()
    }

    /// Keeps request bodies by cloning them, for types such as `String` and `Empty`.
    pub fn clone_bodies(self) -> RetryLayer<Cloned> {
        RetryLayer { policy: self.policy, resend: PhantomData }
    }
}

impl<R> RetryLayer<R> {
    /// The budget that retries draw on, which hedging can share.
    pub fn budget(&self) -> &Budget {
        &self.policy.budget
    }

    /// A layer with these settings that carries on with the balance of an earlier layer's budget.
    #[must_use]
    pub fn resume(&self, earlier: &Budget) -> Self {
        let Policy { config, budget, .. } = &*self.policy;
        let policy = Policy::new(config.clone(), budget.resume(earlier));
        Self { policy: Arc::new(policy), resend: PhantomData }
    }
}

impl<S: Clone, R> Layer<S> for RetryLayer<R> {
    type Service = Retry<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        let shared = Shared { policy: self.policy.clone(), spare: Mutex::new(inner.clone()) };
        Retry { inner, shared: Arc::new(shared), resend: PhantomData }
    }
}

/// The service that [`RetryLayer`] makes.
#[derive(Clone, Debug)]
pub struct Retry<S, R = Collected> {
    inner: S,
    shared: Arc<Shared<S>>,
    resend: PhantomData<fn() -> R>,
}

impl<S, R, B, ResBody> Service<Request<B>> for Retry<S, R>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    R: Resend<B>,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Response = Response<RetryBody<ResBody>>;
    type Error = Error;
    type Future = RetryFuture<S, B, R, ResBody>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let shared = self.shared.clone();
        shared.policy.budget.deposit();
        if let Some(own) = shared.policy.config.attempts {
            let cap = &mut RequestContext::of_mut(&mut request).max_attempts;
            *cap = Some(cap.map_or(own, |outer| outer.min(own)));
        }
        let mut pending = PendingSnapshot::new(shared.policy.config.max_resend_body);
        match pending.now(&mut request) {
            Poll::Ready(Ok(snapshot)) => {
                RetryFuture::start(&mut self.inner, request, shared, snapshot)
            }
            Poll::Ready(Err(error)) => RetryFuture::boxed(async { Err(error) }),
            Poll::Pending => {
                let fresh = self.inner.clone();
                let mut ready = mem::replace(&mut self.inner, fresh);
                RetryFuture::boxed(async move {
                    let snapshot = pending.finish(&mut request).await?;
                    Self::Future::start(&mut ready, request, shared, snapshot).await
                })
            }
        }
    }
}
