use std::{
    marker::PhantomData,
    mem,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

#[cfg(feature = "serde")]
use backstop_core::kit::duration;
use backstop_core::{
    BoxError, Budget, Cloned, Collected, ConfigError, Error, Resend,
    kit::{Keeping, ResponseBody, sync::Mutex},
};
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::{RetryBody, RetryFuture, policy::Policy};

backstop_core::config! {
    /// The settings of a [`RetryLayer`].
    pub struct RetryConfig {
        /// The most attempts for one request, the first included. A number also binds the layers
        /// inside; 1 turns resending off. Default: 4, and failover may try each endpoint.
        attempts: Option<u32> = None,
        /// The wait before the first retry, which doubles for each further one. Default: 100 ms.
        backoff: Duration ["duration::required"] = Duration::from_millis(100),
        /// The most that `backoff` grows to. Default: 10 s.
        max_backoff: Duration ["duration::required"] = Duration::from_secs(10),
        /// The share of each backoff that may be taken off at random. Default: 0.5.
        jitter: f64 = 0.5,
        /// The longest wait to sit out at a server's request. Told to wait longer, the layer
        /// hands over the response at once. Default: 60 s.
        max_wait: Duration ["duration::required"] = Duration::from_secs(60),
        /// The only failed statuses to retry. Default: those that the verdict allows.
        statuses: Option<Vec<u16>> = None,
        /// Treats every request as harmless to send twice. Default: no.
        replayable: bool = false,
        /// The largest request body to keep for a resend. A larger one is sent once.
        /// Default: 32 MiB.
        max_resend_body: usize = 32 << 20,
        /// The retries that each request earns. Default: 0.5.
        budget_ratio: f64 = 0.5,
        /// The retries that the budget starts with. Default: 20.
        budget_reserve: u32 = 20,
        /// The most retries that the budget saves up. Default: 200.
        budget_ceiling: u32 = 200,
    }
}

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
        Ok(RetryLayer { policy: Arc::new(Policy { config: self, budget }), resend: PhantomData })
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
        let Policy { config, budget } = &*self.policy;
        let policy = Policy { config: config.clone(), budget: budget.resume(earlier) };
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

#[derive(Debug)]
pub(crate) struct Shared<S> {
    pub(crate) policy: Arc<Policy>,
    /// Cloned only for a resend. The lock spares the service from being `Sync`.
    pub(crate) spare: Mutex<S>,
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

    #[inline(always)]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let shared = self.shared.clone();
        shared.policy.budget.deposit();
        let mut keeping = Keeping::new(shared.policy.config.max_resend_body);
        match keeping.now(&mut request) {
            Poll::Ready(Ok(snapshot)) => {
                RetryFuture::start(&mut self.inner, request, shared, snapshot)
            }
            Poll::Ready(Err(error)) => RetryFuture::boxed(async { Err(error) }),
            Poll::Pending => {
                let fresh = self.inner.clone();
                let mut ready = mem::replace(&mut self.inner, fresh);
                RetryFuture::boxed(async move {
                    let snapshot = keeping.finish(&mut request).await?;
                    Self::Future::start(&mut ready, request, shared, snapshot).await
                })
            }
        }
    }
}
