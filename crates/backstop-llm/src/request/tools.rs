//! Tells the tools with which a provider may change something while it answers.

use crate::json::Json;

/// The tools that the caller runs, by their `type` with no version. A router that puts its name
/// before one of these runs it itself.
const RUN_BY_CALLER: &[&str] = &[
    "apply_patch",
    "bash",
    "browser_toolset",
    "computer",
    "computer_toolset",
    "computer_use",
    "custom",
    "function",
    "local_shell",
    "memory",
    "namespace",
    "text_editor",
];

/// The tools that only read or think, whoever runs them.
const READ_ONLY: &[&str] =
    &["advisor", "clock", "datetime", "image_generation", "video_read", "wait", "web_fetch"];

/// Namespaces nest no deeper than this.
const MAX_DEPTH: usize = 4;

/// Whether any of these tools may have an effect. One that is not known may.
pub(super) fn have_effects(tools: Json<'_>) -> bool {
    have_effects_within(tools, MAX_DEPTH)
}

fn have_effects_within(tools: Json<'_>, depth: usize) -> bool {
    tools.any(|tool| {
        let [kind, servers, snake_servers, members, execution, environment] =
            tool.pick(["type", "mcpServers", "mcp_servers", "tools", "execution", "environment"]);
        let is_harmless = |kind: &str| match base_name(kind) {
            _ if execution.word() == "client" => true,
            name if is_search(name) || READ_ONLY.contains(&name) => true,
            _ if kind.contains(':') => false,
            "shell" => !environment.is_set() || environment.get("type").word() == "local",
            name => RUN_BY_CALLER.contains(&name),
        };
        depth == 0
            || servers.is_set()
            || snake_servers.is_set()
            || kind.text().is_some_and(|kind| !is_harmless(&kind))
            || have_effects_within(members, depth - 1)
    })
}

/// `openrouter:web_search` and `web_search_preview_2025_03_11` are both `web_search`.
fn base_name(kind: &str) -> &str {
    let name = kind.rsplit_once(':').map_or(kind, |(_vendor, name)| name);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    name.strip_suffix("_preview").unwrap_or(name)
}

fn is_search(name: &str) -> bool {
    name.ends_with("_search")
        || ["web_search", "tool_search"].iter().any(|kind| name.starts_with(kind))
}
