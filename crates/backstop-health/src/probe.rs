//! Active probes, which ask an endpoint how it is when real traffic does not tell.

use std::{fmt, future::poll_fn, pin::Pin, sync::Arc, time::Duration};

use backstop_core::{
    Class, Error, HttpService, Reason, Verdict, body::ReadAhead, service, state::StateRef,
    sync::Mutex,
};
use http::{Request, StatusCode};
use tokio::{
    runtime::Handle,
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};

use crate::{ProbeResult, stats::Record};

/// A probe's body is read this far, to see that it does not break.
const MAX_BODY: usize = 4 << 20;

/// A wait stated to a probe is obeyed up to this.
const MAX_WAIT: Duration = Duration::from_secs(3600);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Starts and stops an endpoint's probes. Dropping it leaves them running; they end when the
/// layer and all its services are dropped.
#[derive(Clone)]
pub struct ProbeHandle(Arc<Mutex<Prober>>);

struct Prober {
    make_task: Box<dyn FnMut() -> Task + Send>,
    running: Option<AbortHandle>,
}

impl ProbeHandle {
    pub(crate) fn new<S, B>(
        record: StateRef<Record>,
        stack_alive: watch::Receiver<()>,
        service: S,
        request: impl Fn() -> Request<B> + Clone + Send + 'static,
    ) -> Self
    where
        S: HttpService<B>,
        B: Send + 'static,
    {
        let make_task = Box::new(move || -> Task {
            let probing = keep_probing(record.clone(), service.clone(), request.clone());
            let mut stack_alive = stack_alive.clone();
            Box::pin(async move {
                tokio::select! {
                    biased;
                    _dropped = stack_alive.changed() => {}
                    () = probing => {}
                }
            })
        });
        Self(Arc::new(Mutex::new(Prober { make_task, running: None })))
    }

    /// Starts probing, unless that is under way. Returns `false`, and does nothing, outside a
    /// tokio runtime.
    pub fn start(&self) -> bool {
        let Ok(runtime) = Handle::try_current() else { return false };
        let mut prober = self.0.lock();
        if prober.running.as_ref().is_none_or(AbortHandle::is_finished) {
            prober.running = Some(runtime.spawn((prober.make_task)()).abort_handle());
        }
        true
    }

    /// Stops probing, and drops a probe that is under way.
    pub fn stop(&self) {
        if let Some(task) = self.0.lock().running.take() {
            task.abort();
        }
    }

    /// Whether probing is under way.
    pub fn is_running(&self) -> bool {
        self.0.lock().running.as_ref().is_some_and(|task| !task.is_finished())
    }
}

async fn keep_probing<S: HttpService<B>, B>(
    record: StateRef<Record>,
    service: S,
    request: impl Fn() -> Request<B>,
) {
    loop {
        let config = record.tracker.lock().config.clone();
        sleep(config.probe_interval).await;
        if !is_wanted(&record, config.probe_interval) {
            continue;
        }
        let probing = timeout(config.probe_timeout, probe(service.clone(), request()));
        let (result, wait) = probing.await.unwrap_or((Some(ProbeResult::Failed), None));
        tracing::debug!(endpoint = &**record.gate.name(), ?result, "probed");
        if let Some(result) = result {
            record.tracker.lock().probed(result);
        }
        sleep(wait.unwrap_or_default().min(MAX_WAIT).saturating_sub(config.probe_interval)).await;
    }
}

fn is_wanted(record: &Record, interval: Duration) -> bool {
    let gate = &record.gate;
    let last_success = record.tracker.lock().last_success;
    let is_known_well = gate.is_ready() && last_success.is_some_and(|at| at.elapsed() <= interval);
    !is_known_well && gate.cooldowns().is_empty() && gate.shut_until(Reason::Drained).is_none()
}

/// Returns the result, unless the probe was throttled, and the wait that the server stated.
async fn probe<S: HttpService<B>, B>(
    mut service: S,
    request: Request<B>,
) -> (Option<ProbeResult>, Option<Duration>) {
    let result = async move {
        service::ready(&mut service).await?;
        service.call(request).await.map_err(Error::wrap)
    };
    let result = result.await;
    let verdict = Verdict::of(result.as_ref());
    // A key may be barred from the probe's path, or the path be missing, while real calls work.
    let is_about_probe = result.as_ref().is_ok_and(|response| {
        matches!(
            response.status(),
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND
        )
    });
    let result = match (verdict.class(), result) {
        (Class::Success, Ok(response)) if !response.status().is_redirection() => {
            let mut body = ReadAhead::new(response.into_body());
            poll_fn(|cx| body.poll_fill(MAX_BODY, cx)).await;
            if body.take_error().is_some() { ProbeResult::Failed } else { ProbeResult::Passed }
        }
        (Class::Throttled, _) => return (None, verdict.wait()),
        (class, _) if class.blames_endpoint() && (!is_about_probe || verdict.parks_endpoint()) => {
            ProbeResult::Failed
        }
        _ => ProbeResult::Misconfigured,
    };
    (Some(result), verdict.wait())
}

impl fmt::Debug for ProbeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeHandle").field("is_running", &self.is_running()).finish()
    }
}
