use std::{
    pin::Pin,
    task::{Context, Poll},
};

use backstop_core::{
    BoxError, Error, ResponseBody,
    observe::{Observed, ObservedBody},
};
use http::Response;
use pin_project_lite::pin_project;
use tokio::time::Sleep;

use crate::Watcher;

/// The body of a response from [`Health`](crate::Health).
pub type HealthBody<B> = ObservedBody<B, Watcher>;

pin_project! {
    /// The future of [`Health`](crate::Health).
    #[derive(Debug)]
    pub struct HealthFuture<F> {
        #[pin]
        inner: Observed<F, Watcher>,
        #[pin]
        overdue: Option<Sleep>,
    }
}

impl<F> HealthFuture<F> {
    #[inline]
    pub(crate) fn new(inner: F, watcher: Watcher) -> Self {
        Self { inner: Observed::new(inner, Some(watcher)), overdue: None }
    }
}

impl<F, B, E> Future for HealthFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: ResponseBody,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<HealthBody<B>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let poll = this.inner.as_mut().poll(cx);
        if let Some(watcher) = this.inner.observer() {
            watcher.poll_overdue(this.overdue, cx);
        }
        poll
    }
}
