//! The custom code around a peer's limiter, which knows nothing of HTTP, deadlines or paused time.

use std::{sync::Arc, time::Duration};

use backstop::{Body, BoxClient, BoxError, Deadline};
use backstop_test::Workers;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{Peer, Setting};

/// The share of its deadline that a request may wait for a permit. The peers serve the oldest
/// first, so without this they send calls that have no time left.
const MAX_WAIT: Setting = Setting::new("longest wait", &[0.25, 0.0, 0.1, 0.5, 0.75, 1.0]);
/// With 1, the limiter sees a 504 or a missed deadline as an error.
const SEES_FAILURES: Setting = Setting::new("sees failures", &[1.0, 0.0]);
/// With 1, the body is read inside the limiter, so that a stream keeps its permit.
const READS_BODY: Setting = Setting::new("reads body", &[1.0, 0.0]);

pub(super) const SETTINGS: [Setting; 3] = [MAX_WAIT, SEES_FAILURES, READS_BODY];

type Call = Request<Full<Bytes>>;
type Answer = Response<Body>;
type Inner = BoxCloneSyncService<Call, Answer, BoxError>;

/// Both peers time calls by the system's clock, which cannot be paused. This hands an algorithm
/// the paused time of the call that has just ended instead. No other call can end in between,
/// since there is one thread and the limiter reports in the same poll.
pub(super) struct Retimed<A> {
    pub(super) algorithm: A,
    latency: Arc<Mutex<Duration>>,
}

impl<A> Retimed<A> {
    pub(super) fn latency(&self) -> Duration {
        *self.latency.lock()
    }
}

pub(super) struct Adapter {
    pub(super) deadline: Duration,
    server: Workers,
    max_wait: Duration,
    sees_failures: bool,
    reads_body: bool,
}

impl Adapter {
    pub(super) fn new(peer: &Peer, server: Workers, deadline: Duration) -> Self {
        Self {
            deadline,
            server,
            max_wait: deadline.mul_f64(peer.value(MAX_WAIT)),
            sees_failures: peer.count(SEES_FAILURES) == 1,
            reads_body: peer.count(READS_BODY) == 1,
        }
    }

    /// A client with the limiter that `limit` makes of the server and the algorithm.
    pub(super) fn client<A, S>(
        self,
        algorithm: A,
        limit: impl FnOnce(Inner, Retimed<A>) -> S,
    ) -> BoxClient
    where
        S: Service<Call, Response = Answer, Error = BoxError, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        let (max_wait, latency) = (self.max_wait, Arc::default());
        let limiter = limit(self.timed(Arc::clone(&latency)), Retimed { algorithm, latency });
        BoxClient::new(service_fn(move |call| {
            let mut limiter = limiter.clone();
            async move {
                timeout(max_wait, limiter.ready()).await??;
                limiter.call(call).await
            }
        }))
    }

    fn timed(self, latency: Arc<Mutex<Duration>>) -> Inner {
        let adapter = Arc::new(self);
        Inner::new(service_fn(move |call| {
            let (adapter, latency) = (adapter.clone(), latency.clone());
            async move {
                let sent = Instant::now();
                let result = adapter.judge(call).await;
                *latency.lock() = sent.elapsed();
                result
            }
        }))
    }

    async fn judge(&self, call: Call) -> Result<Answer, BoxError> {
        if !self.sees_failures {
            return self.send(call).await;
        }
        let &Deadline(deadline) = call.extensions().get().ok_or("the call has no deadline")?;
        let answer = timeout_at(deadline, self.send(call)).await??;
        if answer.status().is_success() { Ok(answer) } else { Err("the server failed".into()) }
    }

    async fn send(&self, call: Call) -> Result<Answer, BoxError> {
        let (head, body) = self.server.clone().oneshot(call).await?.into_parts();
        let body = if self.reads_body { Body::new(body.collect().await?) } else { Body::new(body) };
        Ok(Response::from_parts(head, body))
    }
}
