//! Finds events in a stream's bytes, wherever its chunks happen to end.

use std::{borrow::Cow, fmt, mem};

use http::{HeaderMap, HeaderValue, header};
use memchr::{memchr, memchr2};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// How a stream is cut into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Server-sent events.
    Sse,
    /// One event a line, as in NDJSON.
    Lines,
    /// Binary frames that each begin with their whole length, in four big-endian bytes, as in AWS's
    /// event streams. An event's data is its whole frame. No `Content-Type` implies this format.
    Framed,
}

impl Format {
    /// The format that `Content-Type` declares, if it is a stream's.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let essence = media_type(headers.get(header::CONTENT_TYPE));
        let is = |name: &str| essence.eq_ignore_ascii_case(name.as_bytes());
        if is("text/event-stream") {
            Some(Self::Sse)
        } else {
            [
                "application/x-ndjson",
                "application/ndjson",
                "application/jsonl",
                "application/stream+json",
            ]
            .into_iter()
            .any(is)
            .then_some(Self::Lines)
        }
    }
}

/// Whether a body that begins with `start` is a JSON object or array, once there is enough to tell.
pub(crate) fn begins_as_json(start: &[u8]) -> Option<bool> {
    let first = start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start().first()?;
    (!BOM.starts_with(start)).then_some(matches!(first, b'{' | b'['))
}

pub(crate) fn media_type(content_type: Option<&HeaderValue>) -> &[u8] {
    let value = content_type.map_or(&[][..], HeaderValue::as_bytes);
    value[..memchr(b';', value).unwrap_or(value.len())].trim_ascii()
}

/// One whole event of a stream.
#[derive(Clone)]
pub struct Event<'a> {
    name: &'a [u8],
    data: Cow<'a, [u8]>,
}

impl<'a> Event<'a> {
    /// Parses the bytes of one event. A comment or a blank line is none.
    ///
    /// A field named `error`, which some servers send, reads as an event of that name.
    pub fn parse(format: Format, bytes: &'a [u8]) -> Option<Self> {
        if format == Format::Framed {
            return Some(Self { name: b"", data: bytes.into() });
        }
        let bytes = bytes.strip_prefix(BOM).unwrap_or(bytes);
        if format == Format::Lines {
            let line = bytes.trim_ascii();
            return (!line.is_empty()).then_some(Self { name: b"", data: line.into() });
        }
        let (mut name, mut data, mut rest) = (None, None::<Cow<'_, [u8]>>, bytes);
        while !rest.is_empty() {
            let (line, tail) = rest.split_at(memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            rest = &tail[tail.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count()..];
            let (field, value) =
                line.split_at(line.iter().position(|&byte| byte == b':').unwrap_or(line.len()));
            let value =
                value.strip_prefix(b": ").or_else(|| value.strip_prefix(b":")).unwrap_or(value);
            match field {
                b"event" => name = Some(value),
                b"error" => name = Some(field),
                _ => {}
            }
            match (field, &mut data) {
                (b"data" | b"error", None) => data = Some(value.into()),
                (b"data" | b"error", Some(data)) => {
                    data.to_mut().push(b'\n');
                    data.to_mut().extend_from_slice(value);
                }
                _ => {}
            }
        }
        (name.is_some() || data.is_some())
            .then(|| Self { name: name.unwrap_or_default(), data: data.unwrap_or_default() })
    }

    /// The whole events in `bytes`, such as one frame of a judged stream.
    pub fn all_in(format: Format, mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut splitter = Splitter::new(format);
        std::iter::from_fn(move || bytes.split_off(..splitter.find_end(bytes)?))
            .filter_map(move |event| Self::parse(format, event))
    }

    /// Its `event` field, or nothing.
    pub fn name(&self) -> &[u8] {
        self.name
    }

    /// Its `data` lines, joined.
    pub fn data(&self) -> &[u8] {
        &self.data
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("len", &self.data.len()).finish_non_exhaustive()
    }
}

/// Finds where events end, and looks at each byte once.
pub(crate) struct Splitter {
    pub(crate) format: Format,
    in_event: bool,
    in_line: bool,
    after_cr: bool,
    /// Whether the last end that was found is only the late LF of the event before.
    pub(crate) is_late_lf: bool,
    frame: FrameCursor,
}

/// How far into a binary frame the bytes have come.
#[derive(Default)]
struct FrameCursor {
    seen: usize,
    length: [u8; 4],
}

impl FrameCursor {
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let prefix = self.length.len();
        self.length.iter_mut().skip(self.seen).zip(bytes).for_each(|(slot, byte)| *slot = *byte);
        let missing = (u32::from_be_bytes(self.length) as usize).max(prefix) - self.seen;
        if bytes.len() < missing {
            self.seen += bytes.len();
            return None;
        }
        *self = Self::default();
        Some(missing)
    }
}

impl Splitter {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            in_event: false,
            in_line: false,
            after_cr: false,
            is_late_lf: false,
            frame: FrameCursor::default(),
        }
    }

    /// How many of these bytes, which follow those seen so far, finish the current event.
    pub(crate) fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        match self.format {
            Format::Lines => return Some(memchr(b'\n', bytes)? + 1),
            Format::Framed => return self.frame.find_end(bytes),
            Format::Sse => {}
        }
        let mut at = usize::from(*bytes.first()? == b'\n' && self.after_cr);
        self.after_cr = false;
        // The LF of an event's last CRLF is passed on at once, since readers wait for it.
        self.is_late_lf = at == 1 && !self.in_event;
        if self.is_late_lf {
            return Some(1);
        }
        self.in_event = true;
        while let Some(length) = memchr2(b'\n', b'\r', &bytes[at..]) {
            let is_blank = !mem::take(&mut self.in_line) && length == 0;
            at += length + 1;
            match (bytes[at - 1], bytes.get(at)) {
                (b'\r', Some(b'\n')) => at += 1,
                (b'\r', None) => self.after_cr = true,
                _ => {}
            }
            if is_blank {
                self.in_event = false;
                return Some(at);
            }
        }
        self.in_line |= at < bytes.len();
        None
    }
}
