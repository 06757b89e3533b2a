use backstop::llm::Chat;

use crate::*;

#[tokio::test(start_paused = true)]
async fn parameters_and_extra_fields_reach_the_provider() {
    let (client, a, _) = pair();
    let chat = Chat::new(hello()).max_tokens(5).temperature(0.5).stop(["\n"]).extra("seed", 7);
    let answer = client.chat(chat).await.unwrap();
    assert_eq!(
        (&*answer.text, answer.finish_reason.as_deref(), answer.attempts),
        ("Hello from a", Some("stop"), 1)
    );
    assert_eq!(answer.raw["object"], "chat.completion");
    let messages = json!([{"role": "user", "content": "Hello"}]);
    assert_eq!(
        a.calls()[0].json(),
        json!({"model": "model-a", "messages": messages, "max_tokens": 5, "temperature": 0.5, "stop": ["\n"], "seed": 7, "stream": false})
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_adds_up_to_the_whole_answer_however_it_is_cut() {
    for answer in
        [Reply::ok().text("Héllo ✓ there"), Reply::tool_call("look_up", r#"{"city": "Oslo"}"#)]
    {
        for size in [1, 7, 10_000] {
            let (client, a, _) = pair();
            a.always(answer.clone().chunks_of(size));
            let mut whole = client.chat(hello()).await.unwrap();
            let (mut stream, mut text) =
                (client.chat_stream(hello()).await.unwrap(), String::new());
            while let Some(delta) = stream.next().await {
                text += &delta.unwrap().text;
            }
            let mut streamed = stream.finish().await.unwrap();
            whole
                .tool_calls
                .iter_mut()
                .chain(&mut streamed.tool_calls)
                .for_each(|call| call.id.clear());
            whole.raw = Value::Null;
            assert!(whole.usage.is_some() && text == whole.text);
            assert_eq!(streamed, whole);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn interleaved_tool_calls_are_kept_apart_and_can_be_sent_back() {
    let (client, a, _) = pair();
    let piece = |index: u32, id: Option<&str>, arguments: &str| {
        chunk(
            0,
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": id, "arguments": arguments}}]}),
            None,
        )
    };
    let pieces = [
        piece(0, Some("x"), "["),
        piece(1, Some("y"), "{"),
        piece(0, None, "]"),
        piece(1, None, "}"),
        piece(0, Some("z"), "1"),
    ];
    a.sequence(
        [events(pieces.into_iter().chain([chunk(0, json!({}), Some("tool_calls"))]))],
        Reply::ok(),
    );
    let answer = client.chat_stream(hello()).await.unwrap().finish().await.unwrap();
    let calls: Vec<_> =
        answer.tool_calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
    assert_eq!(calls, [("x", "[]"), ("y", "{}"), ("z", "1")]);
    client.chat([Message::from(&answer), Message::tool("x", "done")]).await.unwrap();
    let sent = &a.calls()[1].json()["messages"];
    assert_eq!(sent[0]["tool_calls"][0]["id"], sent[1]["tool_call_id"]);
}

#[tokio::test(start_paused = true)]
async fn the_text_is_found_in_whatever_form_the_judge_has_accepted() {
    let whole = |choice: &str| Reply::body(200, format!(r#"{{"choices":[{choice}]}}"#));
    let delta =
        |text: &str| json!(format!(r#"{{"choices":[{{"delta":{{"content":"{text}"}}}}]}}"#));
    let stop = || chunk(0, json!({}), Some("stop"));
    for (answer, text) in [
        (whole(r#"{"index":1,"message":{"content":"Hi"}}"#), "Hi"),
        (whole(r#"{"message":{"content":{"type":"text","text":"Hi"}}}"#), "Hi"),
        (whole(r#"{"message":{"content":"\ude00\\ud83d\ud83d\ude00\ud83d"}}"#), r"\ud83d😀"),
        (events([delta(r"Hi\ud83d"), delta(r"\ude00!"), stop()]), "Hi😀!"),
    ] {
        let (client, a, b) = pair();
        a.always(answer);
        assert_eq!(client.chat(hello()).await.unwrap().text, text);
        assert_eq!((a.count(), b.count()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_provider_wants_back_with_a_tool_call_goes_back() {
    let (client, a, _) = pair();
    let extra = json!({"google": {"thought_signature": "sealed"}});
    let call = json!({"id": "1", "function": {"name": "f", "arguments": {"x": 1}}, "extra_content": extra});
    let message = json!({"reasoning_content": "why", "tool_calls": [call]});
    a.sequence(
        [reply(200, json!({"choices": [{"message": message}]}))],
        Reply::tool_call("f", "{}"),
    );
    let first = client.chat(hello()).await.unwrap();
    let second = client.chat([Message::from(&first)]).await.unwrap();
    client.chat([Message::from(&second)]).await.unwrap();
    let [with, without] = [1, 2].map(|call| a.calls()[call].json()["messages"][0].clone());
    assert_eq!(with["reasoning_content"], "why");
    assert_eq!(with["tool_calls"][0]["extra_content"], extra);
    assert_eq!(with["tool_calls"][0]["function"]["arguments"], r#"{"x":1}"#);
    assert_eq!(without.get("reasoning_content"), None);
    assert_eq!(without["tool_calls"][0].get("extra_content"), None);
}
