use std::{
    future::ready,
    io,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower_service::Service;

use crate::{Fake, FakeBody, ResponseFuture};

/// Several fakes behind one service, as if reached through one client.
///
/// A request goes to the fake named like its URI's `host:port`, or else like its host. Any other
/// request is refused.
#[derive(Clone, Debug)]
pub struct Hosts(Arc<[Fake]>);

impl Hosts {
    /// Routes to these fakes by their names.
    pub fn new<'a>(fakes: impl IntoIterator<Item = &'a Fake>) -> Self {
        Self(fakes.into_iter().cloned().collect())
    }

    fn named(&self, name: &str) -> Option<Fake> {
        let matches = |fake: &&Fake| fake.name().eq_ignore_ascii_case(name);
        self.0.iter().find(matches).cloned()
    }
}

impl<B> Service<Request<B>> for Hosts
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
        let authority = request.uri().authority();
        match authority.and_then(|to| self.named(to.as_str()).or_else(|| self.named(to.host()))) {
            Some(mut fake) => fake.call(request),
            None => Box::pin(ready(Err(io::Error::new(
                io::ErrorKind::ConnectionRefused,
                format!("no fake is named {:?}", authority.map_or("", |to| to.host())),
            )))),
        }
    }
}
