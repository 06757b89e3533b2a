//! Posts alerts to a URL.

use std::{fmt, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use backstop::{BoxClient, ConfigError, Endpoint, RetryLayer, TimeoutLayer, health::Alert, llm};
use http::{Request, Uri, header};
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tower::Layer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ATTEMPTS: u32 = 5;
const BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Webhook {
    url: Uri,
    client: BoxClient,
}

#[derive(Serialize)]
struct Payload<'a> {
    /// The field that chat services show.
    text: String,
    #[serde(flatten)]
    alert: &'a Alert,
}

impl Webhook {
    pub(crate) fn new(setting: &'static str, url: &str) -> Result<Self, ConfigError> {
        let mistake = || {
            ConfigError::new(setting, "must be an http:// or https:// URL with no user or password")
        };
        Endpoint::new(setting, url).check().map_err(|_| mistake())?;
        let retry =
            RetryLayer::builder().attempts(Some(ATTEMPTS)).backoff(BACKOFF).replayable(true);
        let layers = (retry.build()?, TimeoutLayer::default());
        let client = BoxClient::new(layers.layer(llm::http_client(url, CONNECT_TIMEOUT)?));
        Ok(Self { url: url.trim().parse().map_err(|_| mistake())?, client })
    }

    async fn post(&self, alert: &Alert) -> Result<(), backstop::BoxError> {
        // Chat services read `<...>` as a link or a mention.
        let text =
            alert.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = serde_json::to_vec(&Payload { text, alert })?;
        let request = Request::post(&self.url).header(header::CONTENT_TYPE, "application/json");
        match self.client.send(request.body(body.into())?).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}").into()),
        }
    }
}

/// Posts each alert in turn to the webhook of the moment, until the monitor is gone.
pub(crate) async fn deliver(mut alerts: Receiver<Alert>, webhook: Arc<ArcSwapOption<Webhook>>) {
    loop {
        match (alerts.recv().await, webhook.load_full()) {
            (Err(RecvError::Closed), _) => return,
            (_, None) => {}
            (Err(RecvError::Lagged(lost)), _) => {
                tracing::warn!(lost, "the webhook is too slow for the alerts")
            }
            (Ok(alert), Some(webhook)) => {
                if let Err(error) = webhook.post(&alert).await {
                    tracing::warn!(%error, "an alert did not reach the webhook");
                }
            }
        }
    }
}

/// A webhook's path is its secret.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("host", &self.url.host()).finish_non_exhaustive()
    }
}
