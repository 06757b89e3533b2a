//! Records a streaming request body while it is sent.
//!
//! The [`Recorder`] owns the caller's body, and each attempt gets a [`Reader`]. A reader first
//! plays what was recorded before it was made, and then takes over the caller's body. A client may
//! go on polling a body after its attempt has failed, so making a reader cuts off the one before.

use std::{
    any::Any,
    collections::VecDeque,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use crate::{BoxError, Error, RequestBody, body::UploadProgress, sync::Mutex};

/// A client is given at most this much at once, so that its progress shows.
pub(super) const PIECE: usize = 64 << 10;

/// A smaller chunk is copied, since keeping it may keep a far larger buffer alive.
const MIN_SHARED: usize = 4 << 10;

/// How to put a recorder between a body of type `B` and its reader.
pub(super) struct Recordable<B> {
    take: fn(&mut B) -> RequestBody,
    wrap: fn(Reader) -> B,
}

impl<B: 'static> Recordable<B> {
    /// Inner services are promised a `B`, so only a type that can hold any stream will do.
    pub(super) fn find(_body: &B) -> Option<Self> {
        let found = Self::if_same(RequestBody::new);
        #[cfg(feature = "axum")]
        let found = found.or_else(|| Self::if_same(axum_core::body::Body::new));
        #[cfg(feature = "reqwest")]
        let found = found.or_else(|| {
            // Signing layers and reqwest's own redirects need a whole body to stay whole.
            let body = (_body as &dyn Any).downcast_ref::<reqwest::Body>()?;
            Self::if_same(reqwest::Body::wrap).filter(|_| body.as_bytes().is_none())
        });
        found
    }

    fn if_same<T>(wrap: fn(Reader) -> T) -> Option<Self>
    where
        T: Body<Data = Bytes, Error: Into<BoxError>> + Default + Send + 'static,
    {
        let known = Recordable { take: |body| RequestBody::new(mem::take(body)), wrap };
        (&mut Some(known) as &mut dyn Any).downcast_mut().and_then(Option::take)
    }
}

/// Dropping it frees the recording. The attempt under way goes on streaming.
pub(super) struct Recorder<B> {
    shared: Arc<Mutex<Shared>>,
    progress: UploadProgress,
    wrap: fn(Reader) -> B,
}

struct Shared {
    /// `None` once it has ended.
    source: Option<RequestBody>,
    /// `None` once the body has failed or outgrown the cap.
    recording: Option<Recording>,
    cap: usize,
    /// The length that the request declares.
    length: Option<u64>,
    /// How many bytes have been taken from the source.
    taken: u64,
    /// The number of the one reader that may poll the source.
    latest: u32,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Recording {
    chunks: VecDeque<Bytes>,
    small_chunks: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Recording {
    fn push(&mut self, chunk: &Bytes) {
        if chunk.len() >= MIN_SHARED || self.small_chunks.len() >= PIECE {
            self.flush();
        }
        match chunk.len() >= MIN_SHARED {
            true => self.chunks.push_back(chunk.clone()),
            false => self.small_chunks.extend_from_slice(chunk),
        }
    }

    fn flush(&mut self) {
        if !self.small_chunks.is_empty() {
            self.chunks.push_back(Bytes::copy_from_slice(&mem::take(&mut self.small_chunks)));
        }
    }
}

impl<B> Recorder<B> {
    /// Replaces `body` by its first reader. `start` is what has been read from it already.
    pub(super) fn new(
        Recordable { take, wrap }: Recordable<B>,
        body: &mut B,
        start: Bytes,
        length: Option<u64>,
        cap: usize,
    ) -> Self {
        let mut recording = Recording::default();
        recording.push(&start);
        let shared = Shared {
            source: Some(take(body)),
            recording: Some(recording),
            cap: if length > Some(cap as u64) { 0 } else { cap },
            length,
            taken: start.len() as u64,
            latest: 0,
            waker: None,
        };
        let recorder = Self {
            shared: Arc::new(Mutex::new(shared)),
            progress: UploadProgress::watched(),
            wrap,
        };
        *body = recorder.replay().expect("nothing has been lost yet");
        recorder
    }

    pub(super) fn progress(&self) -> &UploadProgress {
        &self.progress
    }

    pub(super) fn size(&self) -> u64 {
        let shared = self.shared.lock();
        shared.taken.max(shared.length.unwrap_or_default().min(shared.cap as u64))
    }

    pub(super) fn is_known_too_large(&self) -> bool {
        let shared = self.shared.lock();
        shared.length > Some(shared.cap as u64)
    }

    /// Whether all that has been read so far is recorded.
    pub(super) fn is_intact(&self) -> bool {
        self.shared.lock().recording.is_some()
    }

    /// Whether the whole body is recorded, so that several attempts can send it at once.
    pub(super) fn is_complete(&self) -> bool {
        let shared = self.shared.lock();
        shared.recording.is_some() && shared.source.is_none()
    }

    /// The body from its start, unless some of it is lost.
    pub(super) fn replay(&self) -> Option<B> {
        let mut shared = self.shared.lock();
        let recording = shared.recording.as_mut()?;
        recording.flush();
        let (backlog, trailers) = (recording.chunks.clone(), recording.trailers.clone());
        shared.latest += 1;
        // The new attempt has yet to wait for the caller.
        self.progress.note_poll(true);
        shared.waker.take().into_iter().for_each(Waker::wake);
        Some((self.wrap)(Reader {
            // A client drops the trailers of a body whose length it knows.
            left: shared
                .length
                .or((shared.source.is_none() && trailers.is_none()).then_some(shared.taken)),
            backlog,
            trailers,
            live: shared.source.is_some().then(|| (self.shared.clone(), shared.latest)),
            progress: self.progress.clone(),
        }))
    }
}

impl<B> Drop for Recorder<B> {
    fn drop(&mut self) {
        self.shared.lock().recording = None;
    }
}

impl Shared {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut *source).poll_frame(cx) else {
            self.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let has_ended = frame.is_none() || source.is_end_stream();
        let mut frame = frame.map(|frame| frame.and_then(|frame| self.record(frame)));
        if has_ended && !matches!(frame, Some(Err(_))) && self.length > Some(self.taken) {
            frame = Some(Err(Error::bad_request("its body is shorter than it declares")));
        }
        match &frame {
            Some(Err(_)) => (self.source, self.recording) = (None, None),
            Some(Ok(frame)) if !has_ended && frame.is_data() => {}
            _ => self.source = None,
        }
        Poll::Ready(frame)
    }

    fn record(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Error> {
        self.taken += frame.data_ref().map_or(0, |data| data.len() as u64);
        if self.length.is_some_and(|length| self.taken > length) {
            return Err(Error::bad_request("its body is longer than it declares"));
        }
        self.recording.take_if(|_| self.taken > self.cap as u64);
        match (&mut self.recording, frame.data_ref()) {
            (Some(recording), Some(data)) => recording.push(data),
            (Some(recording), None) => recording.trailers = frame.trailers_ref().cloned(),
            (None, _) => {}
        }
        Ok(frame)
    }
}

/// One attempt's view of the body.
struct Reader {
    backlog: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
    /// The way to the rest of the body, and this reader's number.
    live: Option<(Arc<Mutex<Shared>>, u32)>,
    left: Option<u64>,
    progress: UploadProgress,
}

impl Reader {
    /// Polls the caller's body until there is a frame to give, or the end.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Some((shared, number)) = self.live.as_ref().filter(|_| self.backlog.is_empty()) {
            let mut shared = shared.lock();
            if shared.latest != *number {
                return Poll::Ready(Err(Error::bad_request("a later attempt has its body")));
            }
            let polled = shared.poll_source(cx);
            if polled.is_pending() {
                self.progress.note_poll(false);
            }
            match ready!(polled).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.backlog.extend((!data.is_empty()).then_some(data)),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => {}
            }
            let has_ended = shared.source.is_none();
            drop(shared);
            self.live.take_if(|_| has_ended);
        }
        Poll::Ready(Ok(()))
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        ready!(self.poll_fill(cx))?;
        self.progress.note_poll(true);
        let Some(mut piece) = self.backlog.pop_front() else {
            return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
        };
        if piece.len() > PIECE {
            self.backlog.push_front(piece.split_off(PIECE));
        }
        self.left = self.left.map(|left| left.saturating_sub(piece.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.backlog.is_empty() && self.trailers.is_none() && self.live.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
