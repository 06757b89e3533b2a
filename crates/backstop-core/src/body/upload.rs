use std::sync::Arc;

use tokio::time::Instant;

use crate::sync::Mutex;

/// How the sending of a request's body is going, so that time spent on it is not taken for a hang.
#[derive(Clone, Debug, Default)]
pub struct UploadProgress(Option<Arc<Mutex<State>>>);

#[derive(Debug, Default)]
struct State {
    last_sent: Option<Instant>,
    waits_for_caller: bool,
}

impl UploadProgress {
    pub(crate) fn watched() -> Self {
        Self(Some(Arc::default()))
    }

    /// `false` for a body that may be long, and whose type does not let a layer watch it.
    pub fn is_watched(&self) -> bool {
        self.0.is_some()
    }

    /// When the client last took a piece of the body, or `started` if that is later.
    pub fn quiet_since(&self, started: Instant) -> Instant {
        self.0
            .as_ref()
            .and_then(|state| state.lock().last_sent)
            .map_or(started, |at| at.max(started))
    }

    /// Whether the client is ready for more of the body, and the caller has none to give.
    pub fn waits_for_caller(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.lock().waits_for_caller)
    }

    pub(crate) fn note_poll(&self, has_frame: bool) {
        let Some(mut state) = self.0.as_deref().map(Mutex::lock) else { return };
        state.waits_for_caller = !has_frame;
        if has_frame {
            state.last_sent = Some(Instant::now());
        }
    }
}
