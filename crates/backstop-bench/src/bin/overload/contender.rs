//! Who is compared.

use std::time::Duration;

use backstop::{BoxClient, BulkheadLayer, Stack};
use backstop_test::Workers;
use tower::Layer;

use crate::peers::Peer;

pub(crate) enum Contender {
    Bare,
    Bulkhead,
    Stack,
    /// The default attempt timeout is shorter than some scenarios' calls.
    PatientStack,
    Peer(Peer),
}

impl Contender {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let untuned = [Self::Bare, Self::Bulkhead, Self::Stack, Self::PatientStack];
        untuned.into_iter().chain(Peer::all().map(Self::Peer))
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Bare => "no layer",
            Self::Bulkhead => "Backstop bulkhead",
            Self::Stack => "Backstop `Stack`",
            Self::PatientStack => "Backstop `Stack`, patient",
            Self::Peer(peer) => peer.name(),
        }
    }

    pub(crate) fn client(&self, server: Workers, deadline: Duration) -> anyhow::Result<BoxClient> {
        let stack = Stack::builder().deadline(deadline);
        Ok(match self {
            Self::Bare => BoxClient::new(server),
            Self::Bulkhead => BoxClient::new(BulkheadLayer::default().layer(server)),
            Self::Stack => BoxClient::new(stack.build(server)?),
            Self::PatientStack => BoxClient::new(stack.attempt_timeout(deadline).build(server)?),
            Self::Peer(peer) => peer.client(server, deadline)?,
        })
    }
}
