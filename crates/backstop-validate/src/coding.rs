//! The content codings that can be decoded, and so may be asked for.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use async_compression::tokio::bufread;
use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, header};
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

type MakeDecoder = fn(Input) -> Box<dyn Decoder>;

const CODINGS: &[(&str, MakeDecoder)] = &[
    ("gzip", gzip),
    ("x-gzip", gzip),
    ("deflate", |input| Box::new(bufread::ZlibDecoder::new(input))),
    #[cfg(feature = "brotli")]
    ("br", |input| Box::new(bufread::BrotliDecoder::new(input))),
    #[cfg(feature = "zstd")]
    ("zstd", zstd),
];

/// IANA's content codings.
const REGISTERED: &[&str] = &[
    "aes128gcm",
    "br",
    "compress",
    "dcb",
    "dcz",
    "deflate",
    "exi",
    "gzip",
    "pack200-gzip",
    "x-compress",
    "x-gzip",
    "zstd",
];

fn gzip(input: Input) -> Box<dyn Decoder> {
    let mut decoder = bufread::GzipDecoder::new(input);
    decoder.multiple_members(true);
    Box::new(decoder)
}

#[cfg(feature = "zstd")]
fn zstd(input: Input) -> Box<dyn Decoder> {
    // HTTP allows a window of 8 MiB, and zstd's own default would allocate 128.
    let window = async_compression::zstd::DParameter::window_log_max(23);
    let mut decoder = bufread::ZstdDecoder::with_params(input, &[window]);
    decoder.multiple_members(true);
    Box::new(decoder)
}

fn find(coding: &[u8]) -> Option<MakeDecoder> {
    CODINGS.iter().find(|(name, _)| coding.eq_ignore_ascii_case(name.as_bytes())).map(|row| row.1)
}

/// The items of a header that is a list, but for `identity`.
fn listed(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = &[u8]> {
    let items =
        headers.get_all(name).into_iter().flat_map(|list| list.as_bytes().split(|&b| b == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case(b"identity"))
}

/// How a response's body is coded.
pub(crate) enum Coding {
    Identity,
    Known(Box<dyn Decoder>),
    Unknown,
}

impl Coding {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        // Some servers put `none` or a character set here, which clients ignore.
        let is_coding =
            |item: &&[u8]| REGISTERED.iter().any(|name| item.eq_ignore_ascii_case(name.as_bytes()));
        let mut codings = listed(headers, header::CONTENT_ENCODING).filter(is_coding);
        match (codings.next().map(find), codings.next()) {
            (None, _) => Self::Identity,
            (Some(Some(make)), None) => Self::Known(make(Input::default())),
            _ => Self::Unknown,
        }
    }
}

/// Takes the codings that cannot be decoded out of a request's `Accept-Encoding`.
pub(crate) fn accept_only_known(headers: &mut HeaderMap) {
    let is_known = |item: &&[u8]| {
        item.split(|&byte| byte == b';').next().and_then(|name| find(name.trim_ascii())).is_some()
    };
    if listed(headers, header::ACCEPT_ENCODING).all(|item| is_known(&item)) {
        return;
    }
    let known: Vec<_> = listed(headers, header::ACCEPT_ENCODING).filter(is_known).collect();
    let list =
        HeaderValue::from_bytes(&known.join(&b", "[..])).ok().filter(|list| !list.is_empty());
    headers.insert(header::ACCEPT_ENCODING, list.unwrap_or(HeaderValue::from_static("identity")));
}

/// Yields decoded bytes, and is pending whenever its input is used up.
pub(crate) trait Decoder: AsyncRead + Send + Sync + Unpin {
    fn input(&mut self) -> &mut Input;
}

macro_rules! impl_decoder {
    ($name:ident) => {
        impl Decoder for bufread::$name<Input> {
            fn input(&mut self) -> &mut Input {
                self.get_mut()
            }
        }
    };
}

impl_decoder!(GzipDecoder);
impl_decoder!(ZlibDecoder);
#[cfg(feature = "brotli")]
impl_decoder!(BrotliDecoder);
#[cfg(feature = "zstd")]
impl_decoder!(ZstdDecoder);

/// The coded bytes at hand. It wakes nobody: whoever finds it pending must fill it.
#[derive(Default)]
pub(crate) struct Input {
    pub(crate) chunk: Bytes,
    pub(crate) has_ended: bool,
}

impl AsyncBufRead for Input {
    fn poll_fill_buf(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        match self.chunk.is_empty() && !self.has_ended {
            true => Poll::Pending,
            false => Poll::Ready(Ok(&self.get_mut().chunk)),
        }
    }

    fn consume(mut self: Pin<&mut Self>, length: usize) {
        self.chunk.advance(length);
    }
}

impl AsyncRead for Input {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let length = ready!(self.as_mut().poll_fill_buf(cx))?.len().min(buffer.remaining());
        buffer.put_slice(&self.chunk.split_to(length));
        Poll::Ready(Ok(()))
    }
}
