//! What the layers tell each other about one request.
//!
//! The [`RequestContext`] is a request extension. It crosses a `Buffer` or a spawn because the
//! request does, and no other request sees it.
//!
//! # Writing a layer
//!
//! This one tells the server how long its caller will wait, and refuses a call that has too little
//! time left to be worth sending.
//!
//! ```
//! use backstop_core::{BoxError, Class, Deadline, Error, ErrorKind, service::Call};
//! use http::Request;
//! use std::task::{Context, Poll};
//! use std::time::Duration;
//! use tokio::time::Instant;
//! use tower::{Layer, Service, ServiceExt, layer::layer_fn, service_fn};
//!
//! #[derive(Clone)]
//! struct SendTimeLeft<S>(S);
//!
//! impl<S, B> Service<Request<B>> for SendTimeLeft<S>
//! where
//!     S: Service<Request<B>, Error: Into<BoxError> + 'static>,
//! {
//!     type Response = S::Response;
//!     type Error = Error;
//!     type Future = Call<S, Request<B>>;
//!
//!     fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
//!         self.0.poll_ready(cx).map_err(Error::wrap)
//!     }
//!
//!     fn call(&mut self, mut request: Request<B>) -> Self::Future {
//!         if let Some(Deadline(at)) = Deadline::of(&request) {
//!             let seconds = at.saturating_duration_since(Instant::now()).as_secs();
//!             if seconds == 0 {
//!                 // The class tells the other layers not to retry, and not to blame the endpoint.
//!                 return Call::refused(Error::new(ErrorKind::Deadline, Class::CallerError));
//!             }
//!             request.headers_mut().insert("time-left", seconds.into());
//!         }
//!         Call::Made { future: self.0.call(request) }
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let server = service_fn(async |request: Request<()>| Ok::<_, Error>(request.headers().clone()));
//! let request = Request::builder().extension(Deadline::after(Duration::from_secs(5))).body(())?;
//! let headers = layer_fn(SendTimeLeft).layer(server).oneshot(request).await?;
//! assert_eq!(headers["time-left"], "5");
//! # Ok(()) }
//! ```

use std::{sync::Arc, time::Duration};

use http::Request;
use tokio::time::Instant;

use crate::{Deadline, Gate, Ledger, Partition, body::UploadProgress, permits::Handover, time};

/// What outer layers have decided about a request. The first layer with something to say adds it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RequestContext {
    /// The deadline that a deadline layer enforces. [`CallDeadline::of`] adds the caller's own.
    pub deadline: Option<CallDeadline>,
    /// The most attempts that the ledger may come to hold.
    pub max_attempts: Option<u32>,
    /// The attempts so far, if any has failed.
    pub ledger: Option<Arc<Ledger>>,
    /// Set inside failover. Layers there refuse and do not wait, since another endpoint may be free.
    pub placement: Option<Placement>,
    /// Set if the body is read while it is sent.
    pub upload: Option<UploadProgress>,
    /// A permit that failover has waited for, on its way to the bulkhead that it is from.
    pub permit: Option<Handover>,
    /// The partition whose cooldowns bind the request, for a layer that holds it after pace has.
    pub paced_as: Option<Partition>,
    /// When the outermost deadline layer got the request.
    pub arrived: Option<Instant>,
    /// Set by the timeout layer, so that a stack further inside is known to be part of the call.
    pub is_attempt: bool,
}

/// Where failover has sent an attempt.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The endpoint's gate. It stops at the rewrite layer of an endpoint that has layers of its own.
    pub gate: Option<Gate>,
    /// Whether failover has no other endpoint to try if this attempt fails.
    pub is_last_chance: bool,
    /// Whether the endpoint is shut, and is asked only because every other one is too.
    pub is_last_resort: bool,
}

impl RequestContext {
    /// The request's context, which is empty if no layer has added one.
    pub fn of<B>(request: &Request<B>) -> &Self {
        static EMPTY: RequestContext = RequestContext {
            deadline: None,
            max_attempts: None,
            ledger: None,
            placement: None,
            upload: None,
            permit: None,
            paced_as: None,
            arrived: None,
            is_attempt: false,
        };
        request.extensions().get().unwrap_or(&EMPTY)
    }

    /// The request's context, added if it has none.
    pub fn of_mut<B>(request: &mut Request<B>) -> &mut Self {
        request.extensions_mut().get_or_insert_default()
    }
}

/// When a whole call must end, and who is to blame if it runs out.
#[derive(Clone, Copy, Debug)]
pub struct CallDeadline {
    /// When it passes.
    pub at: Instant,
    /// An attempt that the deadline cuts short is blamed only if it began by this instant.
    /// `None` for a caller's deadline, which blames nobody.
    pub blames_until: Option<Instant>,
    /// Whether a layer outside will end the call then.
    pub is_enforced: bool,
}

impl CallDeadline {
    /// The sooner of the context's deadline and the request's own [`Deadline`].
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let callers = request.extensions().get().map(|&Deadline(at)| Self {
            at,
            blames_until: None,
            is_enforced: false,
        });
        let deadlines = RequestContext::of(request).deadline.into_iter().chain(callers);
        deadlines.min_by_key(|deadline| deadline.at)
    }
}

impl Deadline {
    /// The deadline in force for `request`. Add it to another request to bind that one too.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        CallDeadline::of(request).map(|deadline| Self(deadline.at))
    }

    /// `limit` after `now`, or the deadline of `request` if that is sooner.
    pub fn at_most<B>(request: &Request<B>, now: Instant, limit: Duration) -> Self {
        let own = time::after(now, limit);
        Self(Self::of(request).map_or(own, |Self(at)| at.min(own)))
    }
}
