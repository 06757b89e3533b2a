//! Requests that carry, or name, what one endpoint made.

use backstop_test::read_body;

use crate::*;

const GEMINI: &str = "/v1beta/models/m:generateContent";

fn gemini_answer() -> Reply {
    reply(
        200,
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}),
    )
}

fn searching(store: &str) -> Value {
    json!({"tools": [{"fileSearch": {"fileSearchStoreNames": [store]}}]})
}

#[tokio::test(start_paused = true)]
async fn a_signature_that_one_endpoint_refuses_is_tried_at_the_others() {
    let thinking = json!({"type": "thinking", "thinking": "Hm", "signature": "from-b"});
    let mut request = json!({"messages": [{"role": "assistant", "content": [thinking]}]});
    for tools in [json!([]), json!([{"type": "code_execution_20260120"}])] {
        request["tools"] = tools;
        for words in [
            "messages.1.content.0: Invalid `signature` in `thinking` block",
            "Corrupted thought signature.",
            "The encrypted content could not be verified.",
        ] {
            let (client, a, _) = polyglots();
            a.always(complaint(400, "", words));
            assert_eq!(who_serves(&client, MESSAGES, &request).await, "b", "{words}");
            assert_untouched(&client);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_second_turn_goes_to_the_account_that_made_what_it_names() {
    let shell = json!({"type": "container_reference", "container_id": "made"});
    let audio = json!({"role": "assistant", "audio": {"id": "made", "data": "AAAA"}});
    let store = "fileSearchStores/made";
    for (first_path, first, made, path, second) in [
        (
            MESSAGES,
            json!({"thread": {"type": "create"}}),
            json!({"id": "made", "content": [{"type": "text", "text": "Hi"}]}),
            MESSAGES,
            json!({"thread": {"type": "continue", "previous_message_id": "made"}}),
        ),
        (
            RESPONSES,
            json!({}),
            json!({"output": [{"type": "shell_call", "environment": shell}]}),
            RESPONSES,
            json!({"tools": [{"type": "shell", "environment": shell}]}),
        ),
        (
            CHAT,
            json!({}),
            json!({"choices": [{"message": audio}]}),
            CHAT,
            json!({"messages": [{"role": "assistant", "audio": {"id": "made"}}]}),
        ),
        ("/v1beta/fileSearchStores", json!({}), json!({"name": store}), GEMINI, searching(store)),
    ] {
        let (client, a, b) = polyglots();
        a.sequence([Reply::refuse()], Reply::status(404));
        b.sequence([reply(200, made)], if path == GEMINI { gemini_answer() } else { Reply::ok() });
        read_body(post(&client, first_path, first).await.unwrap()).await;
        assert_eq!(who_serves(&client, path, &second).await, "b", "{second}");
        assert_eq!(a.count(), 1, "{second}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_not_remembered_is_looked_for_but_not_in_an_outage() {
    let store = searching("fileSearchStores/old");
    for refusal in
        [Reply::status(404), Reply::status(403), complaint(400, "", "The store does not exist.")]
    {
        let (client, a, b) = polyglots();
        a.sequence([refusal], Reply::status(503));
        b.always(gemini_answer());
        assert_eq!(who_serves(&client, GEMINI, &store).await, "b");
        assert_untouched(&client);
        assert_eq!(post(&client, GEMINI, &store).await.unwrap().status(), 503);
        assert_eq!(b.count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_conversation_is_not_looked_for_where_it_could_be_ignored() {
    let (client, a, b) = polyglots();
    a.always(Reply::status(404));
    let response = post(&client, RESPONSES, json!({"previous_response_id": "old"})).await.unwrap();
    assert_eq!((response.status().as_u16(), b.count()), (404, 0));
}
