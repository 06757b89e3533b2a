//! How providers say what went wrong. To teach Backstop a new error, add a row.

use Cause::*;
use Sign::*;

/// What an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The key, its credit or its region.
    Account,
    /// The account's region or billing, unless the request is about an object, and so its state.
    Precondition,
    /// The model is unknown or forbidden here.
    Model,
    /// The request is larger than this model or account can take.
    TooLarge,
    /// The request wants something that this endpoint lacks.
    Unsupported,
    /// The request is wrong, or against a policy.
    Request,
    RateLimit,
    Server,
    /// The endpoint fails, and would fail again.
    Lasting,
}

#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// The error's type, code, status name or reason.
    Code(&'static str),
    /// Words of its message, in lower case here.
    Phrase(&'static str),
    /// Nothing but the status.
    Status,
}

const ANY: &[u16] = &[];

/// A sign, the statuses with which it counts, and its cause. The first row that matches wins.
#[rustfmt::skip]
pub(super) const MARKERS: &[(Sign, &[u16], Cause)] = &[
    // The caller's, whatever else the error says.
    (Code("string_above_max_length"),                        ANY,         Request),      // OpenAI
    (Code("invalid_prompt"),                                 ANY,         Request),      // OpenAI
    (Code("content_policy_violation"),                       ANY,         Request),      // OpenAI
    (Code("previous_response_not_found"),                    ANY,         Request),      // OpenAI
    (Code("content_filter"),                                 ANY,         Request),      // Azure
    (Code("moderation"),                                     ANY,         Request),      // OpenRouter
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
    (Code("organization_spend_limit_exceeded"),              ANY,         Account),      // OpenAI
    (Code("project_spend_limit_exceeded"),                   ANY,         Account),      // OpenAI
    (Code("organization_usage_limit_exceeded"),              ANY,         Account),      // OpenAI
    (Code("billing_hard_limit_reached"),                     ANY,         Account),      // OpenAI
    (Code("unsupported_country_region_territory"),           ANY,         Account),      // OpenAI
    (Code("invalid_api_key"),                                ANY,         Account),      // OpenAI, Groq
    (Phrase("incorrect api key provided"),                   &[400],      Account),      // xAI
    (Code("organization_restricted"),                        ANY,         Account),      // Groq
    (Code("enforced_spend_limit_reached"),                   ANY,         Account),      // Anthropic
    (Code("contract_spend_limit_reached"),                   ANY,         Account),      // Anthropic
    (Phrase("credit balance is too low"),                    &[400],      Account),      // Anthropic
    (Phrase("reached your specified"),                       &[400],      Account),      // Anthropic
    (Phrase("organization has been disabled"),               &[400],      Account),      // Anthropic
    (Code("API_KEY_INVALID"),                                ANY,         Account),      // Gemini
    (Phrase("pass a valid api key"),                         &[400],      Account),      // Gemini
    (Phrase("api key not valid"),                            &[400],      Account),      // Gemini
    (Code("FAILED_PRECONDITION"),                            ANY,         Precondition), // Gemini
    (Code("UnrecognizedClientException"),                    ANY,         Account),      // Bedrock
    (Code("ExpiredTokenException"),                          ANY,         Account),      // Bedrock

    (Code("model_not_found"),                                ANY,         Model),        // OpenAI, Groq
    (Code("DeploymentNotFound"),                             ANY,         Model),        // Azure
    (Code("model_decommissioned"),                           ANY,         Model),        // Groq
    (Code("invalid_model"),                                  ANY,         Model),        // Mistral
    (Phrase("model not exist"),                              &[400],      Model),        // DeepSeek
    (Phrase("not a valid model id"),                         &[400],      Model),        // OpenRouter
    (Phrase("model identifier is invalid"),                  &[400],      Model),        // Bedrock
    (Phrase("model"),                                        &[403],      Model),        // OpenAI, Bedrock

    (Code("context_length_exceeded"),                        ANY,         TooLarge),     // OpenAI, Groq
    (Code("exceed_context_size_error"),                      ANY,         TooLarge),     // llama.cpp
    (Phrase("exceeds the available context size"),           &[400],      TooLarge),     // llama.cpp
    (Phrase("too large to process"),                         &[500],      TooLarge),     // llama.cpp
    (Phrase("maximum context length"),                       &[400],      TooLarge),     // vLLM, Mistral
    (Phrase("maximum model length"),                         &[400],      TooLarge),     // vLLM
    (Phrase("prompt is too long"),                           &[400],      TooLarge),     // Anthropic
    (Phrase("exceed context limit"),                         &[400],      TooLarge),     // Anthropic
    (Phrase("exceeds the maximum number of tokens allowed"), &[400],      TooLarge),     // Gemini
    (Phrase("input is too long"),                            &[400],      TooLarge),     // Bedrock
    (Phrase("request too large"),                            &[429],      TooLarge),     // OpenAI
    (Status,                                                 &[413],      TooLarge),     // Groq, proxies

    (Code("unsupported_parameter"),                          ANY,         Unsupported),  // OpenAI
    (Code("unsupported_value"),                              ANY,         Unsupported),  // OpenAI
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
];

/// The status that an error inside a 200 stands for, by its type, if it gives no number.
pub(super) const IMPLIED_STATUSES: &[(&str, u16)] = &[
    ("rate_limit_exceeded", 429),
    ("server_error", 500),
    ("server_is_overloaded", 503),
    ("invalid_request_error", 400),
    ("BadRequestError", 400),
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
