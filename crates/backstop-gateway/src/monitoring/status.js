// @ts-check

/**
 * @typedef {"healthy" | "degraded" | "unhealthy"} Status
 * @typedef {{successes: number, errors: number, throttled: number, latency_ms: ?number}} Sample
 * @typedef {{name: string, status: Status, reason: ?string, back_in_ms: ?number, circuit: string,
 *   availability: string, requests: number, errors: number, in_flight: number,
 *   limit: ?number, queued: number, spilled: number, shed: number,
 *   success_rate: ?number, latency_ms: ?number}} Endpoint
 * @typedef {{endpoint: string, state: string, message: string, at_ms: number}} Alert
 * @typedef {{calls: number, input_tokens: number, output_tokens: number, cost: number}} Totals
 * @typedef {{served: Totals, wasted: Totals}} Spend
 * @typedef {{status: Status, endpoints: Endpoint[], firing: Alert[], alerts: Alert[],
 *   history: Record<string, Sample[]>, spend?: {total: Spend, endpoints: Record<string, Spend>}}} Report
 */

const SECONDS_PLOTTED = 120;
const SECONDS_RECENT = 5;
const MAX_ENDPOINTS = 64;
const MAX_ROWS = 8;

const count = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;

/** @param {number} amount */
const money = (amount) => amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: amount < 0.1 ? 5 : 2 });

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} ms */
const span = (ms) => (ms < 1000 ? `${count(ms < 10 ? ms : Math.round(ms))} ms` : `${count(ms / 1000)} s`);

/** @param {?number} value @param {(value: number) => string} format */
const optional = (value, format) => (value === null ? "–" : format(value));

/** @template T @param {T[]} items @param {(item: T) => number} read */
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

/** @param {Sample} sample */
const calls = (sample) => sample.successes + sample.errors + sample.throttled;

/**
 * Strings become text nodes, so no name or message is ever read as markup.
 * @param {string} tag @param {string} classes @param {(Node | string)[]} children
 */
function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children);
  return node;
}

/** @param {string} label @param {string} value */
const figure = (label, value) => element("div", "", element("dt", "", label), element("dd", "", value));

/** @param {string} title @param {(Node | string)[]} notes @param {Record<string, string>} paths */
function plot(title, notes, paths) {
  /** @param {string} tag @param {Record<string, string>} attributes */
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    return node;
  };
  const viewBox = `0 0 ${SECONDS_PLOTTED} 100`;
  const svg = shape("svg", { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": title });
  svg.append(...Object.entries(paths).map(([kind, d]) => shape("path", { class: kind, d })));
  return element("figure", "", element("figcaption", "", title, element("span", "", ...notes)), svg);
}

/** @param {Sample[]} history @param {number} peak The same for every endpoint, so that they compare. */
function callsPlot(history, peak) {
  const start = SECONDS_PLOTTED - history.length;
  /** @param {(sample: Sample) => number} below @param {(sample: Sample) => number} size */
  const bars = (below, size) =>
    history
      .map((at, index) => `M${start + index} ${100 - (100 * below(at)) / peak}v${(-100 * size(at)) / peak}h1v${(100 * size(at)) / peak}z`)
      .join("");
  const legend = [element("span", "key unhealthy", "failed"), element("span", "key degraded", "throttled")];
  return plot(`Calls, 0 to ${count(peak)}/s`, legend, {
    unhealthy: bars(() => 0, (at) => at.errors),
    degraded: bars((at) => at.errors, (at) => at.throttled),
    healthy: bars((at) => at.errors + at.throttled, (at) => at.successes),
  });
}

/** @param {Sample[]} history */
function latencyPlot(history) {
  const start = SECONDS_PLOTTED - history.length;
  const peak = Math.max(0, ...history.map((at) => at.latency_ms ?? 0));
  const points = history.map(({ latency_ms }, index) => {
    const pen = (history[index - 1]?.latency_ms ?? null) === null ? "M" : "L";
    return latency_ms === null ? "" : `${pen}${start + index + 0.5} ${100 - (75 * latency_ms) / (peak || 1)}h0`;
  });
  return plot("Time to first output", [peak ? `peak ${span(peak)}` : ""], { latency: points.join("") });
}

/** @param {Endpoint} endpoint */
function why({ reason, back_in_ms, requests }) {
  if (reason === null) return requests ? "Answering as usual" : "No calls yet";
  const wait = back_in_ms === null ? "" : `; tried again in ${span(back_in_ms)}`;
  return reason[0].toUpperCase() + reason.slice(1) + wait;
}

/** @param {Endpoint} endpoint @param {Sample[]} history @param {number} share @param {number} peak */
function card(endpoint, history, share, peak) {
  const title = element("div", "title", element("h3", "", endpoint.name), element("span", "pill", endpoint.status));
  if (share > 0) title.append(element("span", "pill serving", `serving ${percent(share)}`));
  const figures = [
    figure("Circuit", endpoint.circuit.replace("_", "-")),
    figure("Latency", optional(endpoint.latency_ms, span)),
    figure("Success", optional(endpoint.success_rate, percent)),
    figure("Requests", count(endpoint.requests)),
    figure("Errors", count(endpoint.errors)),
  ];
  if (endpoint.limit !== null) figures.push(figure("Limit", count(endpoint.limit)), figure("Queued", count(endpoint.queued)));
  if (endpoint.spilled + endpoint.shed > 0) figures.push(figure("Spilled", count(endpoint.spilled)), figure("Shed", count(endpoint.shed)));
  const reason = element("p", endpoint.reason ? "reason" : "reason quiet", why(endpoint));
  const facts = element("div", "", title, reason, element("dl", "", ...figures));
  return element("article", `card endpoint ${endpoint.status}`, facts, callsPlot(history, peak), latencyPlot(history));
}

/** @param {Report} report */
function showAlerts({ firing, alerts }) {
  /** @param {Alert} alert */
  const isOpen = (alert) => firing.some((open) => open.endpoint === alert.endpoint && open.at_ms === alert.at_ms);
  /** @param {Alert} alert */
  const row = (alert) => {
    const [tone, word] = isOpen(alert) ? ["unhealthy", "firing"] : alert.state === "resolved" ? ["healthy", "resolved"] : ["past", "began"];
    const text = element("span", "", element("b", "", alert.endpoint), `: ${alert.message}`);
    return element("li", "", element("span", `pill ${tone}`, word), text, element("time", "", new Date(alert.at_ms).toLocaleTimeString()));
  };
  const rows = [...alerts.filter((alert) => !isOpen(alert)), ...firing].reverse().slice(0, MAX_ROWS).map(row);
  byId("alerts").replaceChildren(...(rows.length ? rows : [element("li", "quiet", "None so far")]));
}

/** @param {Spend} spend @param {keyof Totals} what */
const used = ({ served, wasted }, what) => served[what] + wasted[what];

/** @param {Record<string, Spend>} spend */
function showSpend(spend) {
  /** @param {string} tag @param {string[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const dearest = Object.entries(spend).sort(([, a], [, b]) => used(b, "cost") - used(a, "cost"));
  byId("spend").replaceChildren(
    row("th", ["Endpoint", "Answers", "Wasted calls", "Tokens in", "Tokens out", "Cost"]),
    ...dearest.slice(0, MAX_ROWS).map(([name, line]) => {
      const counts = [line.served.calls, line.wasted.calls, used(line, "input_tokens"), used(line, "output_tokens")];
      return row("td", [name, ...counts.map(count), optional(used(line, "cost") || null, money)]);
    }),
  );
}

/** @param {Report} report */
function show(report) {
  const { endpoints, firing, spend } = report;
  const histories = new Map(Object.entries(report.history));
  /** @param {Endpoint} endpoint */
  const recent = ({ name }) => histories.get(name)?.slice(-SECONDS_RECENT) ?? [];
  /** @param {Endpoint} endpoint */
  const served = (endpoint) => sum(recent(endpoint), (at) => at.successes);
  const total = sum(endpoints, served);
  const serving = endpoints.filter(served).sort((a, b) => served(b) - served(a)).map(({ name }) => name);
  const troubled = endpoints.filter(({ status }) => status !== "healthy");

  const names = serving.length > 3 ? `${serving.length} endpoints` : new Intl.ListFormat("en").format(serving);
  const silence = report.status === "unhealthy" ? "No endpoint is healthy" : "No answers in the last few seconds";
  byId("headline").textContent = serving.length ? `Serving from ${names}` : silence;
  byId("headline").className = report.status;
  byId("subline").textContent = troubled.length
    ? `${troubled.length} of ${endpoints.length} endpoints in trouble. ${troubled[0].name}: ${troubled[0].reason}.`
    : `Every endpoint is healthy${firing.length ? ", and an alert has yet to clear" : ""}.`;
  document.title = `Backstop: ${report.status}`;

  const cost = spend ? used(spend.total, "cost") : 0;
  byId("totals").replaceChildren(
    figure("Answers a second", count(total / SECONDS_RECENT)),
    figure("Failed calls a second", count(sum(endpoints.flatMap(recent), (at) => at.errors) / SECONDS_RECENT)),
    figure("Calls in flight", count(sum(endpoints, (endpoint) => endpoint.in_flight))),
    figure("Alerts firing", count(firing.length)),
    cost ? figure("Spend since start", money(cost)) : "",
  );

  const isLong = endpoints.length > MAX_ENDPOINTS;
  const shown = isLong ? [...new Set([...troubled, ...endpoints])].slice(0, MAX_ENDPOINTS) : endpoints;
  const peak = Math.max(1, ...[...histories.values()].flat().map(calls));
  byId("endpoint-note").textContent = `${isLong ? `${MAX_ENDPOINTS} of ${count(endpoints.length)}, troubled first; ` : ""}plots cover the last two minutes`;
  byId("endpoints").replaceChildren(...shown.map((each) => card(each, histories.get(each.name) ?? [], served(each) / total, peak)));
  showAlerts(report);
  byId("spend-section").hidden = !spend;
  showSpend(spend?.endpoints ?? {});
}

/** @param {string} text @param {Status} tone */
function showLink(text, tone) {
  Object.assign(byId("link"), { textContent: text, className: tone });
  for (const id of ["report", "subline"]) byId(id).className = tone === "healthy" ? "" : "stale";
}

async function refresh() {
  const key = sessionStorage.getItem("key");
  try {
    const headers = new Headers(key ? { authorization: `Bearer ${key}` } : {});
    const response = await fetch("report?history", { headers, signal: AbortSignal.timeout(5000) });
    const needsKey = response.status === 401;
    byId("login").hidden = !needsKey;
    byId("report").hidden = needsKey;
    if (needsKey) {
      Object.assign(byId("headline"), { textContent: key ? "That key was refused" : "This page needs a key", className: "" });
      return showLink("locked", "degraded");
    }
    if (!response.ok) throw new Error(`status ${response.status}`);
    show(await response.json());
    showLink("live", "healthy");
  } catch (error) {
    Object.assign(byId("headline"), { textContent: "The server is not answering", className: "unhealthy" });
    showLink(String(error), "unhealthy");
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Anything that a header cannot hold is no part of a key.
  sessionStorage.setItem("key", byId("login").querySelector("input")?.value.replace(/[^!-~]/g, "") ?? "");
});

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
