//! Calls the service inside a layer.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{BoxError, Error};

/// Waits until `service` is ready.
pub async fn ready<S, R>(service: &mut S) -> Result<(), Error>
where
    S: Service<R, Error: Into<BoxError> + 'static>,
{
    poll_fn(|cx| service.poll_ready(cx).map_err(Error::wrap)).await
}

pin_project! {
    /// A call that has been made, is waiting for its service to be ready, or was refused.
    #[project = CallProjection]
    #[allow(missing_docs, reason = "pin-project-lite takes no docs on these fields")]
    pub enum Call<S, R>
    where
        S: Service<R>,
    {
        /// Under way.
        Made { #[pin] future: S::Future },
        /// Not yet made. Boxed, so that the usual future stays small.
        Unready { pending: Option<Box<(S, R)>> },
        /// Never to be made.
        Refused { error: Option<Error> },
    }
}

impl<S: Service<R>, R> Call<S, R> {
    /// Calls `service` once it is ready.
    pub fn when_ready(service: S, request: R) -> Self {
        Self::Unready { pending: Some(Box::new((service, request))) }
    }

    /// Fails with `error`.
    pub fn refused(error: Error) -> Self {
        Self::Refused { error: Some(error) }
    }
}

impl<S, R> Future for Call<S, R>
where
    S: Service<R, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "polled after completion";
        loop {
            match self.as_mut().project() {
                CallProjection::Made { future } => return future.poll(cx).map_err(Error::wrap),
                CallProjection::Refused { error } => {
                    return Poll::Ready(Err(error.take().expect(DONE)));
                }
                CallProjection::Unready { pending } => {
                    ready!(pending.as_mut().expect(DONE).0.poll_ready(cx)).map_err(Error::wrap)?;
                    let (mut service, request) = *pending.take().expect(DONE);
                    self.set(Self::Made { future: service.call(request) });
                }
            }
        }
    }
}

impl<S: Service<R>, R> fmt::Debug for Call<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
