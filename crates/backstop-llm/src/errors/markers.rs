//! How providers say what went wrong.

use Cause::*;
use Sign::*;

use super::ideas::Idea::{self, *};
use crate::ErrorCause;

/// What an error is about: an [`ErrorCause`], or one of the finer ones that follow those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Account,
    Model,
    TooLarge,
    Unsupported,
    Request,
    Policy,
    RateLimit,
    Server,
    /// The account's region or billing, unless the request is about an object, and so its state.
    Precondition,
    /// The key may not use the endpoint's main API.
    Forbidden,
    /// It seems that the model is not served.
    Unserved,
    /// The request names or carries something that another endpoint made.
    NotHeld,
    /// The endpoint fails, and would fail again.
    Lasting,
}

impl From<ErrorCause> for Cause {
    fn from(cause: ErrorCause) -> Self {
        match cause {
            ErrorCause::Account => Account,
            ErrorCause::Model => Model,
            ErrorCause::TooLarge => TooLarge,
            ErrorCause::Unsupported => Unsupported,
            ErrorCause::Request => Request,
            ErrorCause::Policy => Policy,
            ErrorCause::RateLimit => RateLimit,
            ErrorCause::Server => Server,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Sign {
    /// The error's type, code, status name or reason.
    Code(&'static str),
    /// A part of one of those, in lower case here.
    InCode(&'static str),
    /// The end of one of those.
    CodeEnd(&'static str),
    /// Words of its message, in lower case here.
    Phrase(&'static str),
    /// An idea in its message or its code, however that is worded.
    Says(Idea),
    /// Nothing but the status.
    Status,
}

/// The statuses with which a request is turned down. An error inside a 200 that states none counts.
const REJECTED: &[u16] = &[400, 422];
const BLOCKED: &[u16] = &[400, 403, 422, 451];
const ANY: &[u16] = &[];

/// A sign, the statuses with which it counts, and its cause. The first row that matches wins.
#[rustfmt::skip]
pub(crate) const MARKERS: &[(Sign, &[u16], Cause)] = &[
    // Final, wherever they come from.
    (CodeEnd("_policy"),                                     ANY,         Policy),       // OpenAI
    (InCode("content_policy"),                               BLOCKED,     Policy),       // OpenAI, Azure
    (InCode("policy"),                                       REJECTED,    Policy),       // OpenAI, Azure, Anthropic
    (InCode("content_filter"),                               BLOCKED,     Policy),       // Azure
    (InCode("moderation"),                                   BLOCKED,     Policy),       // OpenRouter, OpenAI
    (InCode("safety"),                                       BLOCKED,     Policy),       // several
    (InCode("guardrail"),                                    BLOCKED,     Policy),       // several
    (InCode("data_inspection"),                              BLOCKED,     Policy),       // Alibaba
    (Says(RelayedBlock),                                     ANY,         Policy),       // OpenRouter
    (Code("invalid_prompt"),                                 ANY,         Policy),       // OpenAI
    (InCode("linked_organization"),                          ANY,         Policy),       // Anthropic: one customer's limit

    // The caller's, whatever else the error says.
    (Code("string_above_max_length"),                        ANY,         Request),      // OpenAI
    (Code("previous_response_not_found"),                    ANY,         Request),      // OpenAI
    (Phrase("not in an active state"),                       &[400],      Request),      // Gemini

    // These look like trouble with the account, but other calls still work.
    (Code("openrouter_in_flight_budget"),                    ANY,         RateLimit),    // OpenRouter
    (Phrase("max_tokens"),                                   &[402],      TooLarge),     // OpenRouter
    (Phrase("can only afford"),                              &[402],      TooLarge),     // OpenRouter
    (Phrase("prompt tokens limit"),                          &[402],      TooLarge),     // OpenRouter
    (Phrase("missing scopes"),                               &[401, 403], Unsupported),  // OpenAI
    (Phrase("insufficient permissions"),                     &[401],      Unsupported),  // OpenAI

    (Code("insufficient_quota"),                             ANY,         Account),      // OpenAI
    (Code("credit_balance_exhausted"),                       ANY,         Account),      // OpenAI
    (InCode("spend_limit"),                                  ANY,         Account),      // OpenAI, Anthropic
    (InCode("usage_limit"),                                  ANY,         Account),      // OpenAI
    (InCode("billing_hard_limit"),                           ANY,         Account),      // OpenAI
    (Code("billing_not_active"),                             ANY,         Account),      // OpenAI
    (InCode("_deactivated"),                                 ANY,         Account),      // OpenAI
    (Code("access_terminated"),                              ANY,         Account),      // OpenAI
    (Code("organization_on_hold"),                           ANY,         Account),      // Anthropic
    (Code("unsupported_country_region_territory"),           ANY,         Account),      // OpenAI
    (Code("invalid_api_key"),                                ANY,         Account),      // OpenAI, Groq
    (Phrase("incorrect api key provided"),                   &[400],      Account),      // xAI
    (Code("organization_restricted"),                        ANY,         Account),      // Groq
    (Phrase("credit balance is too low"),                    &[400],      Account),      // Anthropic
    (Phrase("reached your specified"),                       &[400],      Account),      // Anthropic
    (Phrase("organization has been disabled"),               &[400],      Account),      // Anthropic
    (Code("API_KEY_INVALID"),                                ANY,         Account),      // Gemini
    (Phrase("pass a valid api key"),                         &[400],      Account),      // Gemini
    (Phrase("api key not valid"),                            &[400],      Account),      // Gemini
    (Code("FAILED_PRECONDITION"),                            ANY,         Precondition), // Gemini
    (Code("UnrecognizedClientException"),                    ANY,         Account),      // Bedrock
    (Code("ExpiredTokenException"),                          ANY,         Account),      // Bedrock
    (Says(SuspendedAccount),                                 &[403],      Account),      // several

    (Code("model_not_found"),                                ANY,         Model),        // OpenAI, Groq
    (Code("DeploymentNotFound"),                             ANY,         Model),        // Azure
    (Code("model_decommissioned"),                           ANY,         Model),        // Groq
    (Code("invalid_model"),                                  ANY,         Model),        // Mistral
    (Phrase("model not exist"),                              &[400],      Model),        // DeepSeek
    (Phrase("not a valid model id"),                         &[400],      Model),        // OpenRouter
    (Phrase("model identifier is invalid"),                  &[400],      Model),        // Bedrock
    (Phrase("model not found:"),                             &[400],      Model),        // xAI
    (Phrase("supported api model names"),                    &[400],      Model),        // DeepSeek
    (CodeEnd("_policy_violation"),                           &[403],      Policy),       // OpenAI
    (Says(PolicyBlock),                                      BLOCKED,     Policy),       // Anthropic, xAI, DeepSeek
    (Phrase("model"),                                        &[403],      Model),        // OpenAI, Bedrock

    (Code("context_length_exceeded"),                        ANY,         TooLarge),     // OpenAI, Groq
    (Code("exceed_context_size_error"),                      ANY,         TooLarge),     // llama.cpp
    (Phrase("too large to process"),                         &[500],      TooLarge),     // llama.cpp
    (Phrase("request too large"),                            &[429],      TooLarge),     // OpenAI
    (Status,                                                 &[413],      TooLarge),     // Groq, proxies

    (Code("unsupported_parameter"),                          ANY,         Unsupported),  // OpenAI
    (Code("unsupported_value"),                              ANY,         Unsupported),  // OpenAI
    (Code("failed_generation"),                              ANY,         Unsupported),  // Groq: a bad tool call or JSON
    (Code("tool_use_failed"),                                ANY,         Unsupported),  // Groq
    (Code("data_residency_mismatch"),                        ANY,         Unsupported),  // OpenAI
    (Phrase("no endpoints found that"),                      &[404],      Unsupported),  // OpenRouter
    (Phrase("your data policy"),                             &[404],      Unsupported),  // OpenRouter
    (Phrase("no allowed providers"),                         &[404],      Unsupported),  // OpenRouter
    (Phrase("input is not supported"),                       &[500],      Unsupported),  // llama.cpp
    (Phrase("requires --jinja"),                             &[500],      Unsupported),  // llama.cpp
    (Phrase("failed to parse tools"),                        &[500],      Unsupported),  // llama.cpp
    (Phrase("failed to parse messages"),                     &[500],      Unsupported),  // llama.cpp
    (Phrase("' is required"),                                &[500],      Unsupported),  // llama.cpp
    (Phrase("[json.exception."),                             &[500],      Unsupported),  // llama.cpp
    (Phrase("jinja exception"),                              &[500],      Unsupported),  // llama.cpp
    (Status,                                                 &[498],      Unsupported),  // Groq's flex tier

    (Code("rate_limit_exceeded"),                            ANY,         RateLimit),    // OpenAI, Groq
    (Code("slow_down"),                                      ANY,         RateLimit),    // OpenAI
    (Code("too_many_requests"),                              ANY,         RateLimit),    // Azure
    (Code("rate_limit_error"),                               ANY,         RateLimit),    // Anthropic
    (Code("ThrottlingException"),                            ANY,         RateLimit),    // Bedrock
    (Code("ServiceQuotaExceededException"),                  ANY,         RateLimit),    // Bedrock

    (Code("ModelErrorException"),                            ANY,         Server),       // Bedrock
    (Status,                                                 &[424],      Server),       // Bedrock

    (Says(Overflow),                                         REJECTED,    TooLarge),
    // A loose match is no ground for shutting an endpoint.
    (Says(UnknownModel),                                     REJECTED,    Unserved),
    (Says(ForeignState),                                     REJECTED,    NotHeld),
    (Says(ModelLacksFeature),                                REJECTED,    Unsupported),
];

/// The status that an error inside a 200 stands for, by its type, if it gives no number.
pub(crate) const IMPLIED_STATUSES: &[(&str, u16)] = &[
    ("rate_limit_exceeded", 429),
    ("rate_limit_error", 429),
    ("server_error", 500),
    ("api_error", 500),
    ("overloaded_error", 529),
    ("server_is_overloaded", 503),
    ("invalid_request_error", 400),
    ("BadRequestError", 400),
    ("ValidationException", 400),
    ("INVALID_ARGUMENT", 400),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("request_too_large", 413),
    ("RESOURCE_EXHAUSTED", 429),
    // The codes with which a response fails on one of the caller's images.
    ("empty_image_file", 400),
    ("failed_to_download_image", 400),
    ("image_content_policy_violation", 400),
    ("image_file_not_found", 400),
    ("image_file_too_large", 400),
    ("image_parse_error", 400),
    ("image_too_large", 400),
    ("image_too_small", 400),
    ("invalid_base64_image", 400),
    ("invalid_image", 400),
    ("invalid_image_format", 400),
    ("invalid_image_mode", 400),
    ("invalid_image_url", 400),
    ("unsupported_image_media_type", 400),
];

/// Whether `text` has a phrase that, sent back in an error, would be taken for a spent account.
pub(crate) fn names_account_trouble(text: &[u8]) -> bool {
    // Each such phrase has three words or more, which spares most headers the search.
    memchr::memchr_iter(b' ', text).nth(1).is_some()
        && MARKERS.iter().any(|row| match row {
            (Phrase(phrase), _, Account) => text
                .windows(phrase.len())
                .any(|words| words.eq_ignore_ascii_case(phrase.as_bytes())),
            _ => false,
        })
}
