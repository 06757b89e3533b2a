//! Bedrock's Converse.

use backstop_validate::{Format, Plan, Signal};
use http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::{Content, ErrorText, Profile, Protocol};
use crate::{
    Api, LimitField,
    answer::{Answer, Fault, NOT_JSON, check_error, has_keyed_output},
    api::Purpose,
    json::Json,
};

pub(super) struct Bedrock;

impl Protocol for Bedrock {
    fn profile(&self) -> &'static Profile {
        &Profile {
            provider_name: "aws.bedrock",
            paths: &[
                ("/converse", Purpose::Generate, Some(Api::Converse)),
                ("/converse-stream", Purpose::Generate, Some(Api::Converse)),
            ],
            models_path: None,
            probe: (
                "/model/{model}/converse",
                r#"{"messages":[{"role":"user","content":[{"text":"Say OK."}]}]}"#,
            ),
            model_in_path: Some(("/model/", "/converse")),
            settings_field: Some("inferenceConfig"),
            ..Profile::USUAL
        }
    }

    fn claims(&self, path: &str, _: &HeaderMap) -> bool {
        path.starts_with("/model/") || path.starts_with("/async-invoke")
    }

    fn streams_by_default(&self, _: Purpose, uri: &Uri) -> bool {
        uri.path().ends_with("-stream")
    }

    fn limit_name(&self, _: Option<Api>, _: LimitField) -> &'static str {
        "maxTokens"
    }

    fn plan(&self, _: Api, content: Content, wants_stream: bool) -> Option<Plan> {
        match content {
            Content::Json => None,
            _ if wants_stream => Some(Plan::Events(Format::Framed)),
            _ => Some(Plan::Body),
        }
    }

    fn judge_whole(&self, _: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
        let [output, reason, usage, error] =
            Json::pick_from(body, ["output", "stopReason", "usage", "error"]).ok_or(NOT_JSON)?;
        answer.usage.read(usage);
        check_error(error, Json::default())?;
        let has_output = output.get("message").get("content").any(has_keyed_output);
        answer.note(Json::default(), has_output, &[&reason.word()])?;
        answer.check_output()
    }

    fn judge_event(
        &self,
        _: Api,
        answer: &mut Answer,
        _: &[u8],
        frame: &[u8],
    ) -> Result<Signal, Fault> {
        let frame =
            Frame::parse(frame).ok_or(Fault::Invalid("a frame of the stream is malformed"))?;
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

    fn unframe<'a>(&self, event: &'a [u8]) -> (&'a [u8], Option<&'a str>) {
        Frame::parse(event).map_or((event, None), |frame| (frame.payload, frame.error_class()))
    }

    fn error_body(&self, ErrorText { message, .. }: ErrorText<'_>) -> Value {
        json!({"message": message})
    }
}

/// One message of an AWS event stream. Its checksums are left to the caller's SDK.
struct Frame<'a> {
    headers: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([.., a, b, c, d], rest) = bytes.split_first_chunk::<8>()?;
        let between_checksums = rest.get(4..rest.len().checked_sub(4)?)?;
        let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
        let (headers, payload) = between_checksums.split_at_checked(length)?;
        Some(Self { headers, payload })
    }

    fn error_class(&self) -> Option<&'a str> {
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
