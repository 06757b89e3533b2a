use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};
use tower_service::Service;

use crate::{Fake, FakeBody, Reply, ResponseFuture};

/// A request extension that says how much work a call is for [`Workers`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// The work before the first output.
    pub first: Duration,
    /// The work after it, which keeps a worker busy though the reply has begun.
    pub rest: Duration,
}

/// A [`Fake`] with a capacity, for testing overload. It does a call's [`Work`] even if the caller
/// has left, and gives the fake's reply when the first part is done.
#[derive(Clone, Debug)]
pub struct Workers {
    fake: Fake,
    slots: Arc<Semaphore>,
    shared: Option<Arc<Mutex<Shared>>>,
    gateway_timeout: Duration,
}

/// Calls that share the workers' time.
#[derive(Debug)]
struct Shared {
    workers: f64,
    calls: f64,
    /// The seconds of work that a call would have had done, if it had been there all along.
    progress: f64,
    updated: Instant,
}

impl Shared {
    fn speed(&self) -> f64 {
        (self.workers / self.calls).min(1.0)
    }

    fn update(&mut self, more_calls: f64) -> f64 {
        self.progress += self.speed() * self.updated.elapsed().as_secs_f64();
        (self.calls, self.updated) = (self.calls + more_calls, Instant::now());
        self.progress
    }
}

impl Workers {
    /// Works on this many calls at once. The others wait in line.
    pub fn queueing(fake: &Fake, count: usize) -> Self {
        let slots = Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        Self { fake: fake.clone(), slots, shared: None, gateway_timeout: Duration::MAX }
    }

    /// Works on all calls at once, and slows down in proportion once there are more than `count`.
    pub fn sharing(fake: &Fake, count: usize) -> Self {
        let shared =
            Shared { workers: count as f64, calls: 0.0, progress: 0.0, updated: Instant::now() };
        Self { shared: Some(Arc::new(shared.into())), ..Self::queueing(fake, usize::MAX) }
    }

    /// Answers 504 to a call that has had no output in this time.
    #[must_use]
    pub fn gateway_timeout(self, limit: Duration) -> Self {
        Self { gateway_timeout: limit, ..self }
    }

    /// Takes this many queueing workers away for a time, as soon as they are free.
    pub async fn pause(&self, count: u32, time: Duration) {
        let _paused = self.slots.acquire_many(count).await;
        sleep(time).await;
    }

    async fn work(self, work: Work, has_output: oneshot::Sender<()>) {
        let _slot = self.slots.acquire().await;
        self.spend(work.first).await;
        let _has_left = has_output.send(());
        self.spend(work.rest).await;
    }

    async fn spend(&self, work: Duration) {
        let Some(shared) = &self.shared else { return sleep(work).await };
        let done = shared.lock().update(1.0) + work.as_secs_f64();
        loop {
            let left = done - shared.lock().update(0.0);
            if left < 1e-4 {
                break;
            }
            // The speed may rise meanwhile, though not above 1.
            let time = (left / shared.lock().speed() / 4.0).max(left);
            sleep(Duration::from_secs_f64(time)).await;
        }
        shared.lock().update(-1.0);
    }
}

impl<B: Send + 'static> Service<Request<B>> for Workers
where
    Fake: Service<Request<B>, Future = ResponseFuture>,
{
    type Response = Response<FakeBody>;
    type Error = io::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        let (mut fake, limit) = (self.fake.clone(), self.gateway_timeout);
        let (sender, has_output) = oneshot::channel();
        match request.extensions().get() {
            Some(&work) => _ = tokio::spawn(self.clone().work(work, sender)),
            None => drop(sender),
        }
        Box::pin(async move {
            if timeout(limit, has_output).await.is_err() {
                fake = Fake::new("proxy").always(Reply::status(504));
            }
            fake.call(request).await
        })
    }
}
