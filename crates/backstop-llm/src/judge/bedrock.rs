//! Bedrock's Converse.

use backstop_validate::Signal;

use super::answer::{Answer, Fault, NOT_JSON, check_error, has_keyed_output};
use crate::json::Json;

pub(super) fn whole(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    let [output, reason, usage, error] =
        Json::pick_from(body, ["output", "stopReason", "usage", "error"]).ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    check_error(error, Json::default())?;
    let has_output = output.get("message").get("content").any(has_keyed_output);
    answer.note(Json::default(), has_output, &[&reason.word()])?;
    answer.check_output()
}

pub(super) fn event(answer: &mut Answer, frame: &[u8]) -> Result<Signal, Fault> {
    let frame = Frame::parse(frame).ok_or(Fault::Invalid("a frame of the stream is malformed"))?;
    if frame.error_class().is_some() {
        return Err(Fault::Reported);
    }
    let [start, delta, reason, usage] =
        Json::pick_from(frame.payload, ["start", "delta", "stopReason", "usage"])
            .ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    let has_output = has_keyed_output(start) || has_keyed_output(delta);
    answer.note(Json::default(), has_output, &[&reason.word()])?;
    Ok(answer.signal(has_output))
}

/// One message of an AWS event stream. Its checksums are left to the caller's SDK.
pub(super) struct Frame<'a> {
    headers: &'a [u8],
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([.., a, b, c, d], rest) = bytes.split_first_chunk::<8>()?;
        let between_checksums = rest.get(4..rest.len().checked_sub(4)?)?;
        let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
        let (headers, payload) = between_checksums.split_at_checked(length)?;
        Some(Self { headers, payload })
    }

    pub(super) fn error_class(&self) -> Option<&'a str> {
        self.header(":exception-type").or_else(|| self.header(":error-code"))
    }

    /// Finds a header whose value is text.
    fn header(&self, wanted: &str) -> Option<&'a str> {
        let mut rest = self.headers;
        loop {
            let name_length = *rest.split_off_first()?;
            let name = rest.split_off(..usize::from(name_length))?;
            let value_length = match rest.split_off_first()? {
                0 | 1 => 0,
                kind @ 2..=5 => 1 << (kind - 2),
                6 | 7 => u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?).into(),
                8 => 8,
                _ => 16,
            };
            let value = rest.split_off(..value_length)?;
            if name == wanted.as_bytes() {
                return str::from_utf8(value).ok();
            }
        }
    }
}
