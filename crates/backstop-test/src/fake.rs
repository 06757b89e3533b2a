use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_service::Service;

use crate::{
    BoxError, Call, FakeBody, Reply,
    record::{Flight, MAX_BYTES, Record},
};

/// The future of a [`Fake`] or of [`Hosts`](crate::Hosts).
pub type ResponseFuture = Pin<Box<dyn Future<Output = io::Result<Response<FakeBody>>> + Send>>;

type Script = Arc<dyn Fn(&Call) -> Reply + Send + Sync>;

/// A scripted provider. Clones share one script and one record.
///
/// A request becomes a [`Call`] once its body has been read. If that body fails or exceeds
/// 256 MiB, the request fails with the cause and is not recorded.
#[derive(Clone)]
pub struct Fake(Arc<Shared>);

struct Shared {
    name: String,
    made: Instant,
    script: Mutex<Script>,
    record: Arc<Mutex<Record>>,
}

impl Fake {
    /// A fake that answers [`Reply::ok`] until it is given another script.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Arc::new(Shared {
            name: name.into(),
            made: Instant::now(),
            script: Mutex::new(Arc::new(|_| Reply::ok())),
            record: Arc::new(Mutex::new(Record::new())),
        }))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// From now on, gives every call this reply. Returns a clone, for chaining.
    pub fn always(&self, reply: Reply) -> Self {
        self.script(move |_| reply.clone())
    }

    /// Gives the next calls one of `first` each, and later ones `then`. Returns a clone.
    pub fn sequence(&self, first: impl IntoIterator<Item = Reply>, then: Reply) -> Self {
        let first = Mutex::new(Vec::from_iter(first).into_iter());
        self.script(move |_| first.lock().next().unwrap_or_else(|| then.clone()))
    }

    /// From now on, asks `script` for each reply. Returns a clone.
    pub fn script(&self, script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        *self.0.script.lock() = Arc::new(script);
        self.clone()
    }

    /// Sets how many calls the log keeps; 0 suits benchmarks. Returns a clone.
    pub fn log_limit(&self, calls: usize) -> Self {
        let mut record = self.0.record.lock();
        record.log_limit = calls;
        record.trim();
        self.clone()
    }

    /// The latest calls, oldest first: at most 10,000 by default, and 256 MiB of bodies.
    pub fn calls(&self) -> Vec<Call> {
        let record = self.0.record.lock();
        record.log.iter().map(|call| Call::clone(call)).collect()
    }

    /// The latest call in the log.
    pub fn last_call(&self) -> Option<Call> {
        self.0.record.lock().log.back().map(|call| Call::clone(call))
    }

    /// How many calls there have been, refused ones included, whatever the log still holds.
    pub fn count(&self) -> usize {
        self.0.record.lock().count
    }

    /// How many calls have a reply that has neither ended nor been dropped.
    pub fn in_flight(&self) -> usize {
        self.0.record.lock().in_flight
    }

    /// How many replies were dropped before their end, an unread error body included.
    pub fn abandoned(&self) -> usize {
        self.0.record.lock().abandoned
    }

    pub(crate) async fn answer<B>(self, request: Request<B>) -> io::Result<Response<FakeBody>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await;
        let call = Call {
            body: body.map_err(io::Error::other)?.to_bytes(),
            index: 0,
            at: self.0.made.elapsed(),
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: head.headers,
            extensions: head.extensions,
        };
        let (mut flight, call) = Flight::begin(&self.0.record, call);
        // No lock is held while the script runs, so it may use the fake.
        let script = self.0.script.lock().clone();
        let reply = script(&call);
        if !reply.delay.is_zero() {
            sleep(reply.delay).await;
        }
        match reply.render(self.name(), &call) {
            Ok(response) => Ok(response.map(|plan| FakeBody::new(plan, flight))),
            Err(error) => {
                flight.finish();
                Err(error)
            }
        }
    }
}

impl<B> Service<Request<B>> for Fake
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<FakeBody>;
    type Error = io::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        Box::pin(self.clone().answer(request))
    }
}

impl fmt::Debug for Fake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fake").field(&self.name()).finish()
    }
}
