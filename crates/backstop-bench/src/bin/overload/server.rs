//! The fake servers, and their capacities.

use std::time::Duration;

use backstop_test::{End, Fake, Reply, Work, Workers};
use tokio::time::sleep;

/// Every server finishes a call's work even if its caller has left.
#[derive(Clone, Copy)]
pub(crate) enum Server {
    Unlimited,
    /// Works on this many calls at once, while the others wait in line.
    Queueing(usize),
    /// Queues, and loses some of its workers for a time.
    Brownout {
        workers: usize,
        lost: u32,
        after: Duration,
        lasting: Duration,
    },
    /// Slows down with more calls than workers, behind a proxy that answers 504.
    Sharing {
        workers: usize,
        gateway_timeout: Duration,
    },
}

impl Server {
    pub(crate) fn start(self) -> Workers {
        let fake = Fake::new("server").log_limit(0).script(|call| {
            let rest = call.extensions.get::<Work>().map_or(Duration::ZERO, |work| work.rest);
            if rest.is_zero() {
                return Reply::body(200, "whole");
            }
            Reply::raw(
                200,
                [(Duration::ZERO, "data: first\n\n"), (rest, "data: last\n\n")],
                End::Clean,
            )
            .header("content-type", "text/event-stream")
        });
        match self {
            Self::Unlimited => Workers::queueing(&fake, usize::MAX),
            Self::Queueing(workers) => Workers::queueing(&fake, workers),
            Self::Brownout { workers, lost, after, lasting } => {
                let server = Workers::queueing(&fake, workers);
                let weakened = server.clone();
                tokio::spawn(async move {
                    sleep(after).await;
                    weakened.pause(lost, lasting).await;
                });
                server
            }
            Self::Sharing { workers, gateway_timeout } => {
                Workers::sharing(&fake, workers).gateway_timeout(gateway_timeout)
            }
        }
    }
}
