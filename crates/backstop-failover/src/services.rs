//! The endpoints' services, and how they are readied.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use backstop_core::{BoxError, Error, sync::Mutex};
use tokio::task::coop::unconstrained;
use tower_service::Service;

use crate::pool::Pool;

pub(crate) struct Shared<S> {
    pub(crate) pool: Arc<Pool>,
    /// Locked only to be cloned, so that services need not be `Sync`.
    pub(crate) services: Vec<Mutex<S>>,
}

impl<S: Clone> Shared<S> {
    pub(crate) fn service(&self, index: usize) -> S {
        self.services[index].lock().clone()
    }
}

/// Unconstrained, or a task that has used up its budget would find every `Buffer` not ready.
#[inline]
pub(crate) fn readiness<S, T>(service: &mut S) -> Poll<Result<(), Error>>
where
    S: Service<T, Error: Into<BoxError> + 'static>,
{
    let readiness = pin!(unconstrained(poll_fn(|cx| service.poll_ready(cx))));
    readiness.poll(&mut Context::from_waker(Waker::noop())).map_err(Error::wrap)
}

/// The endpoint whose service failed in `poll_ready`, and its error.
pub(crate) type Broken = (usize, Error);
