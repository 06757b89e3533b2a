use crate::rig::parse;

const ENDPOINT: &str = "[[endpoint]]\nname = 'a'\nurl = 'http://a.example/v1'\n";
const UNNAMED: &str = "[[endpoint]]\nurl = 'http://c.example/v1'\n";

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    let second = "[[endpoint]]\nname = 'b'\n";
    let fleet = "[fleet]\nurl = 'redis://127.0.0.1'\n";
    let twice = "x.endpoints = ['c']\ny.endpoints = ['c']\n";
    let [cheap, negative] = [1, -1].map(|input| format!("{{ input = {input}, output = 1 }}"));
    let cases = [
        (format!("\ndedline = '1s'\n{ENDPOINT}"), 2, "dedline"),
        (format!("\nlisen = '127.0.0.1:1'\n{ENDPOINT}"), 2, "`listen`"),
        (format!("\n\ndeadline = 'soon'\n{ENDPOINT}"), 3, "duration"),
        (format!("\ndeadline = '0s'\n{ENDPOINT}"), 2, "deadline"),
        (format!("\nattempt_timeout = '0s'\n{ENDPOINT}"), 2, "above zero"),
        (format!("\nlisten = 'nowhere'\n{ENDPOINT}"), 2, "address"),
        (format!("\nheartbeat = '0s'\n{ENDPOINT}"), 2, "heartbeat"),
        (format!("\nclient_keys_env = 'UNSET'\n{ENDPOINT}"), 2, "UNSET"),
        (format!("\nwebhook = 'hooks.example'\n{ENDPOINT}"), 2, "webhook"),
        (format!("\nforward_headers = ['authorization']\n{ENDPOINT}"), 2, "credential"),
        (format!("client_keys_env = 'A_KEY'\noperator_key_env = 'A_KEY'\n{ENDPOINT}"), 2, "differ"),
        (format!("{ENDPOINT}modle = 'm'\n"), 4, "modle"),
        (format!("{ENDPOINT}api_key_env = 'UNSET'\n"), 4, "UNSET"),
        (format!("{ENDPOINT}dialect = 'klingon'\n"), 4, "klingon"),
        (format!("{ENDPOINT}{second}url = 'b.example/v1'\n"), 6, "url"),
        (format!("{ENDPOINT}{second}url = 'http://b.example:99999'\n"), 6, "port"),
        (format!("{ENDPOINT}{second}"), 4, "url"),
        (format!("{ENDPOINT}{ENDPOINT}"), 5, "name"),
        (format!("{ENDPOINT}[retry]\nattempts = 0\n"), 5, "attempts"),
        (format!("{ENDPOINT}[alerts]\nsuccess_rate = 95\n"), 5, "success_rate"),
        (format!("{ENDPOINT}[limits]\nmax_requests = 0\n"), 5, "max_requests"),
        (format!("{ENDPOINT}[fleet]\n"), 4, "url_env"),
        (format!("{ENDPOINT}[fleet]\nurl = 'http://127.0.0.1'\n"), 5, "redis://"),
        (format!("{ENDPOINT}[fleet]\nurl_env = 'UNSET'\n"), 5, "UNSET"),
        (format!("{ENDPOINT}[fleet]\nurl_env = 'A_KEY'\n"), 5, "redis://"),
        (format!("{fleet}root_certificates = ''\n{ENDPOINT}"), 3, "cannot be read"),
        (format!("{fleet}[[endpoint]]\nurl = 'a.example'\n"), 4, "url"),
        (format!("{UNNAMED}[[endpoint]]\nurl = 'b.example'\n{UNNAMED}"), 4, "url"),
        (
            format!("{ENDPOINT}[routes]\nx.endpoints = ['a']\ny.endpoints = ['c']\n"),
            6,
            "no endpoint",
        ),
        (
            format!("{ENDPOINT}[limits]\nmax_body = 9\n[validate]\nmax_response_body = 0\n"),
            7,
            "max_response_body",
        ),
        (format!("{ENDPOINT}[routes]\nx.endpoints = ['a']\ny.models.c = 'm'\n"), 6, "no endpoint"),
        (format!("{ENDPOINT}[routes]\nw.endpoints = ['a']\n{twice}"), 7, "no endpoint"),
        (format!("{ENDPOINT}price = {cheap}\nmodel_prices.m = {negative}\n"), 5, "negative"),
        (format!("{ENDPOINT}[limits]\nmax_body = 2_000_000_000\n"), 5, "max_buffered"),
        (format!("{ENDPOINT}[endpoint.breaker]\nnonsense = 1\n"), 5, "nonsense"),
        (format!("{ENDPOINT}model = \n"), 4, ""),
    ];
    let mut wrong = Vec::new();
    for (text, line, cause) in cases {
        let said = parse(&text).map_or_else(|mistake| mistake.to_string(), |_| "nothing".into());
        if !said.starts_with(&format!("line {line}: ")) || !said.contains(cause) {
            wrong.push(format!("wanted line {line} and {cause:?}, got {said}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(parse("").unwrap_err().to_string().contains("endpoint"));
}

#[test]
fn no_secret_is_quoted_in_a_mistake_or_a_summary() {
    for line in [
        "headers = 'Authorization: \"sk-hidden\"'",
        "auth = 'Bearer sk-hidden-1'",
        "api_key_env = 'sk-hidden-1'",
        "key = 'sk-hidden' oops",
        "key = \"sk-hidden\\n1\"",
    ] {
        let mistake = parse(&format!("{ENDPOINT}{line}")).unwrap_err();
        assert!(!format!("{mistake} {mistake:?}").contains("hidden"), "{mistake}");
    }
    let text = "webhook = 'https://h.example/sk-1'\n[[endpoint]]\nurl = 'http://a.example?key=sk-2'\nkey = 'sk-3'";
    let config = parse(text).unwrap();
    assert!(!format!("{config} {config:?}").contains("sk-"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let sample = include_str!("../../backstop.toml");
    let on_windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    assert_eq!(parse(&on_windows).unwrap().to_string(), parse(sample).unwrap().to_string());
}

#[tokio::test]
async fn a_variable_can_stand_in_any_string() {
    let fake = backstop_test::Fake::new("a");
    let server = fake.serve().await.unwrap();
    let text = "[[endpoint]]\nurl = '${HOST}/v1'\nkey = '${KEY}'\nheaders.x-note = '$${KEY} $5'";
    let environment =
        |name: &str| Some(if name == "HOST" { server.url() } else { "sk-1\n".into() });
    let config = backstop_gateway::Config::parse_with(text, environment).unwrap();
    let client = backstop_gateway::Gateway::new(config).unwrap().client();
    client.send(backstop_test::chat_request("")).await.unwrap();
    let call = fake.last_call().unwrap();
    assert_eq!(
        ["authorization", "x-note"].map(|name| call.header(name)),
        [Some("Bearer sk-1"), Some("${KEY} $5")]
    );
}

#[test]
fn what_would_silently_mean_something_else_is_a_mistake() {
    for (text, line, words) in [
        ("key = '${UNSET}'", 3, "`key` names UNSET, which is unset or empty"),
        ("key = '$A_KEY'", 3, "`key` looks like the name of a variable"),
        ("api_key_env = '${A_KEY}'", 3, "takes the name of an environment variable"),
        ("[routes.m]\nendpoints = []", 4, "`endpoints` must not be empty"),
        ("[tiers]\nsimple.endpoints = []", 4, "`endpoints` must not be empty"),
        ("error_rules = [{ cause = 'model' }]", 3, "must each have a `code` or a `phrase`"),
    ] {
        let mistake =
            crate::rig::parse(&format!("[[endpoint]]\nurl = 'http://a'\n{text}")).unwrap_err();
        assert!(mistake.line() == Some(line) && mistake.to_string().contains(words), "{mistake}");
    }
}
