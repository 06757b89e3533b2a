//! Which tools make a request unsafe to send twice.

use crate::*;

/// Whether the request reaches the backup after a 500.
async fn fails_over(path: &str, request: Value) -> bool {
    let (client, a, b) = polyglots();
    a.always(Reply::status(500));
    post(&client, path, request).await.unwrap();
    assert_eq!(a.count(), 1);
    b.count() > 0
}

/// The tool, in each of the places where one can be declared.
fn declarations(tool: &Value) -> [(&'static str, Value); 7] {
    let addition =
        json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}});
    let turn = |block| json!({"messages": [{"role": "system", "content": [block]}]});
    [
        (RESPONSES, json!({"tools": [tool]})),
        (RESPONSES, json!({"tools": [{"type": "namespace", "tools": [tool]}]})),
        (
            RESPONSES,
            json!({"input": [{"type": "additional_tools", "role": "developer", "tools": [tool]}]}),
        ),
        (RESPONSES, json!({"input": [{"type": "tool_search_output", "tools": [tool]}]})),
        (CHAT, json!({"messages": [{"role": "system", "tools": [tool]}]})),
        (MESSAGES, turn(addition.clone())),
        (MESSAGES, turn(json!({"type": "compaction", "tool_changes": [addition]}))),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_tool_counts_wherever_it_is_declared() {
    let with_effects = [
        "mcp",
        "mcp_toolset",
        "code_execution_20260120",
        "search_and_replace",
        "brand_new",
        "openrouter:shell",
        "openrouter:bash",
    ];
    let harmless = [
        "function",
        "shell",
        "browser_toolset_20260801",
        "browser_search",
        "openrouter:web_search",
        "web_search_preview_2025_03_11",
        "tool_search_tool_bm25_20251119",
        "x_search",
        "computer_use_preview",
    ];
    let tools = (with_effects.map(|kind| (json!({"type": kind}), false)).into_iter())
        .chain(harmless.map(|kind| (json!({"type": kind}), true)))
        .chain([
            (json!({"type": "shell", "environment": {"type": "local"}}), true),
            (json!({"type": "shell", "environment": {"type": "container_auto"}}), false),
            (json!({"type": "brand_new", "execution": "client"}), true),
        ]);
    for (tool, is_harmless) in tools {
        for (path, request) in declarations(&tool) {
            assert_eq!(fails_over(path, request.clone()).await, is_harmless, "{request}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_approval_acts_and_a_tools_own_words_do_not() {
    assert!(
        !fails_over(
            RESPONSES,
            json!({"input": [{"type": "mcp_approval_response", "approve": true}]})
        )
        .await
    );
    let call =
        json!({"type": "tool_use", "input": {"tools": [{"type": "mcp"}], "tool_addition": 1}});
    assert!(
        fails_over(MESSAGES, json!({"messages": [{"role": "assistant", "content": [call]}]})).await
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_turn_inherits_the_tools_of_its_stored_conversation() {
    for (kind, calls) in [("mcp", 1), ("function", 4)] {
        let a = Fake::new("a").sequence([Reply::ok()], Reply::status(500));
        let client = over(builder([provider("a")]), [&a]);
        let first = json!({"input": [{"type": "additional_tools", "tools": [{"type": kind}]}]});
        post(&client, RESPONSES, first).await.unwrap();
        post(&client, RESPONSES, json!({"previous_response_id": "resp_fake"})).await.unwrap();
        assert_eq!(a.count(), 1 + calls, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_web_searchs_history_ties_a_request_to_nothing() {
    for text in ["Hi", "What is base64?"] {
        let result = json!({"type": "web_search_result", "encrypted_content": "abc"});
        let blocks = json!([{"type": "web_search_tool_result", "content": [result]}, {"type": "text", "text": text}]);
        assert!(
            fails_over(MESSAGES, json!({"messages": [{"role": "assistant", "content": blocks}]}))
                .await
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_about_a_tool_is_no_proof_that_nothing_ran() {
    for words in ["MCP tool 'pay' failed: invalid signature", "The tool could not decrypt it."] {
        let (client, a, b) = polyglots();
        a.always(complaint(400, "", words));
        post(&client, RESPONSES, json!({"tools": [{"type": "mcp"}]})).await.unwrap();
        assert_eq!((a.count(), b.count()), (1, 0), "{words}");
    }
}
