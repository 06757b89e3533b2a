use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    BoxError, ConfigError, Error, Gates, ResponseBody,
    observe::{Observed, ObservedBody},
    service::Call,
    state::StateTable,
};
use http::{Request, Response};
use tokio::sync::{Notify, futures::OwnedNotified};
use tower_layer::Layer;
use tower_service::Service;

use crate::{BreakerConfig, BreakerHandle, circuit::Circuit, permit::Permit};

impl BreakerConfig {
    /// Checks the settings, and makes a layer with a circuit for each origin.
    ///
    /// A first pause longer than its maximum raises the maximum.
    pub fn build(self) -> Result<BreakerLayer, ConfigError> {
        let counts = [
            ("failure_threshold", self.failure_threshold),
            ("rate_window", self.rate_window),
            ("success_threshold", self.success_threshold),
            ("trials", self.trials),
        ];
        for (name, count) in counts {
            ConfigError::ensure(
                (1..=1_000_000).contains(&count),
                name,
                "must be from 1 to 1,000,000",
            )?;
        }
        let pauses = [
            ("open_for", self.open_for),
            ("max_open_for", self.max_open_for),
            ("park_for", self.park_for),
            ("max_park_for", self.max_park_for),
        ];
        for (name, pause) in pauses {
            ConfigError::ensure(pause != Some(Duration::ZERO), name, "must be above zero")?;
        }
        let is_share = self.failure_rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
        ConfigError::ensure(is_share, "failure_rate", "must be above 0 and at most 1")?;
        Ok(BreakerLayer::new(self.into(), Gates::per_origin()))
    }
}

/// The body of a response from [`Breaker`].
pub type BreakerBody<B> = ObservedBody<B, Permit>;

/// The future of [`Breaker`].
pub type BreakerFuture<S, B> = Observed<Call<S, Request<B>>, Permit>;

/// Stops calling an endpoint that keeps failing. See the [crate's docs](crate).
///
/// All services made by one layer share its circuits.
#[derive(Clone, Debug)]
pub struct BreakerLayer {
    config: Arc<BreakerConfig>,
    circuits: StateTable<Circuit>,
    opened: Arc<Notify>,
}

impl Default for BreakerLayer {
    fn default() -> Self {
        Self::new(Arc::default(), Gates::per_origin())
    }
}

impl BreakerLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> BreakerConfig {
        BreakerConfig::default()
    }

    /// A layer with the same settings and new circuits, which write to `gates`.
    #[must_use]
    pub fn gates(&self, gates: impl Into<Gates>) -> Self {
        Self::new(self.config.clone(), gates.into())
    }

    /// A handle to read and control the circuits.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle { circuits: self.circuits.clone(), opened: self.opened.clone() }
    }

    /// A layer that carries on the circuits of the layer that `earlier` came from, under this
    /// layer's settings.
    #[must_use]
    pub fn resume(&self, earlier: &BreakerHandle) -> Self {
        let (BreakerHandle { circuits, opened }, config) = (earlier.clone(), self.config.clone());
        circuits.update_all(move |circuit| circuit.configure(config.clone()));
        Self { config: self.config.clone(), circuits, opened }
    }

    fn new(config: Arc<BreakerConfig>, gates: Gates) -> Self {
        let (is_bound, opened) = (gates.single().is_some(), Arc::new(Notify::new()));
        let circuits = StateTable::new(gates, {
            let (config, opened) = (config.clone(), opened.clone());
            move |gate| Circuit::new(config.clone(), gate, is_bound, opened.clone())
        });
        Self { config, circuits, opened }
    }
}

impl<S> Layer<S> for BreakerLayer {
    type Service = Breaker<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Breaker {
            inner,
            is_inner_ready: false,
            circuits: self.circuits.clone(),
            opened: self.opened.clone(),
            wake: None,
        }
    }
}

/// The service that [`BreakerLayer`] makes.
///
/// It refuses in `call` and never in `poll_ready`, where one error would end a `Buffer` for good.
#[derive(Debug)]
pub struct Breaker<S> {
    inner: S,
    is_inner_ready: bool,
    circuits: StateTable<Circuit>,
    opened: Arc<Notify>,
    wake: Option<Pin<Box<OwnedNotified>>>,
}

impl<S: Clone> Clone for Breaker<S> {
    #[inline]
    fn clone(&self) -> Self {
        let (circuits, opened) = (self.circuits.clone(), self.opened.clone());
        Self { inner: self.inner.clone(), is_inner_ready: false, circuits, opened, wake: None }
    }
}

impl<S> Breaker<S> {
    /// An open circuit refuses without its inner service, so it must not wait for it. A trial
    /// needs the inner service, and waits for it as any call does. The next call's origin is not
    /// known here, so one origin that is still in use keeps the backpressure on.
    fn poll_all_open(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self
            .wake
            .get_or_insert_with(|| Box::pin(self.opened.clone().notified_owned()))
            .as_mut()
            .poll(cx)
            .is_ready()
        {
            self.wake = None;
        }
        match self.circuits.are_all(Circuit::is_open) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

impl<S, B, ResBody> Service<Request<B>> for Breaker<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static> + Clone,
    ResBody: ResponseBody,
{
    type Response = Response<BreakerBody<ResBody>>;
    type Error = Error;
    type Future = BreakerFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.is_inner_ready = self.inner.poll_ready(cx).map_err(Error::wrap)?.is_ready();
        if self.is_inner_ready { Poll::Ready(Ok(())) } else { self.poll_all_open(cx).map(Ok) }
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let admission = Circuit::admit(self.circuits.for_request(&request), &request);
        if self.is_inner_ready
            && let Ok(permit) = admission
        {
            return Observed::new(Call::Made { future: self.inner.call(request) }, Some(permit));
        }
        // Whatever the inner service has reserved, or queued for, must not stay with this clone.
        let fresh = self.inner.clone();
        let inner = mem::replace(&mut self.inner, fresh);
        match admission {
            Ok(permit) => Observed::new(Call::when_ready(inner, request), Some(permit)),
            Err(refusal) => Observed::new(Call::refused(refusal), None),
        }
    }
}
