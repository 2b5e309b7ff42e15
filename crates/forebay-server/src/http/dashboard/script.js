// Polls /v1/status and draws it. Whatever comes from the node is shown as text, never as markup.

/** @typedef {"memory" | "redis" | "filter" | "database" | "stale" | "failed"} Source */
/** @typedef {Record<Source | "statements" | "seconds", number>} Counts */
/** @typedef {{ seconds: number, counts: Counts }} Slice What happened between two polls. */
/** @typedef {{ queued: number, set_aside: number }} Queue */
/**
 * @typedef {object} Cache
 * @property {string} name
 * @property {Record<Source, number>} reads
 * @property {{ statements: number, seconds: number }} origin
 * @property {boolean} in_step
 * @property {{ queue: Queue | null } | null} writes
 * @property {string[]} hot_keys
 */
/**
 * @typedef {object} Stats
 * @property {number} memory_bytes
 * @property {number} memory_budget
 * @property {number} memory_entries
 * @property {string | null} redis_fault
 * @property {{ following: boolean, lag_seconds: number, fault: string | null }[]} feeds
 * @property {{ table: string, evicted: number, fault: string | null }[]} evict_rules
 * @property {Cache[]} caches
 */
/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} namespace
 * @property {string | null} notice
 * @property {number} uptime_seconds
 * @property {boolean} ready
 * @property {{ name: string, message: string, since: string }[]} alerts
 * @property {string | null} database_fault
 * @property {{ reachable: boolean, used_memory: number, max_memory: number, keys: number }[]} redis
 * @property {string[]} keyless
 * @property {Stats} stats
 */
/** @typedef {[title: string, headline: string, detail: string, tone: string]} Part */

/** @type {Source[]} */
const SOURCES = ["memory", "redis", "filter", "database", "stale", "failed"];
const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
const SHOWN_SECONDS = 120;
/** The charts start this wide, and widen as the history grows. */
const FIRST_SECONDS = 15;
const SVG = "http://www.w3.org/2000/svg";

/** @type {Status | undefined} */
let latest;
/** @type {Map<string, { row: HTMLTableRowElement, history: Slice[], hot: string }>} */
const caches = new Map();
/** @type {Slice[]} */
let overall = [];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const compact = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
  maximumFractionDigits: 1,
  roundingPriority: "lessPrecision",
}).format;
/** Rounds down, so that only all is 100%. */
const percent = (/** @type {number} */ share) => (Number.isNaN(share) ? "–" : `${Math.floor(share * 1000) / 10}%`);
const size = (/** @type {number} */ bytes) =>
  bytes < 2 ** 30 ? `${compact(bytes / 2 ** 20)} MiB` : `${compact(bytes / 2 ** 30)} GiB`;

/** @type {<T>(items: T[], value: (item: T) => number) => number} */
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
/** @type {(value: (name: keyof Counts) => number) => Counts} */
const tally = (value) =>
  /** @type {Counts} */ (
    Object.fromEntries(
      [...SOURCES, "statements", "seconds"].map((name) => [name, value(/** @type {keyof Counts} */ (name))]),
    )
  );
const countsOf = (/** @type {Cache} */ cache) =>
  tally((name) => (name === "statements" || name === "seconds" ? cache.origin[name] : cache.reads[name]));
const total = (/** @type {Counts[]} */ all) => tally((name) => sum(all, (counts) => counts[name]));
const readsOf = (/** @type {Counts} */ counts) => sum(SOURCES, (source) => counts[source]);
const hitsOf = (/** @type {Counts} */ counts) => counts.memory + counts.redis + counts.filter;
const spanOf = (/** @type {Slice[]} */ history) => sum(history, (slice) => slice.seconds);

/** @type {(history: Slice[], value: (counts: Counts) => number) => string} */
const perSecond = (history, value) =>
  history.length ? compact(sum(history, (slice) => value(slice.counts)) / spanOf(history)) : "–";

/** @type {(history: Slice[], slice: Slice) => void} */
function extend(history, slice) {
  history.push(slice);
  while (history.length > 1 && spanOf(history) > SHOWN_SECONDS) history.shift();
}

const peakOf = (/** @type {Slice[]} */ history) =>
  Math.max(1, ...history.map((slice) => readsOf(slice.counts) / slice.seconds));

/** Reads a second, stacked by source, with the newest at the right. @param {Slice[]} history */
function chart(history) {
  const [peak, span] = [peakOf(history), spanOf(history)];
  const width = Math.max(span, FIRST_SECONDS);
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `0 ${-peak} ${width} ${peak}`);
  svg.setAttribute("preserveAspectRatio", "none");
  // The tallest layer is drawn first, and each lower one covers its foot.
  for (let layers = SOURCES.length; layers > 0; layers--) {
    if (!history.some((slice) => slice.counts[SOURCES[layers - 1]] > 0)) continue;
    const heights = history.map(
      (slice) => -sum(SOURCES.slice(0, layers), (source) => slice.counts[source]) / slice.seconds,
    );
    let x = width - span;
    const points = [`${x},0 ${x},${heights[0]}`];
    history.forEach((slice, index) => {
      x += slice.seconds;
      points.push(`${x},${heights[index]}`);
    });
    const area = document.createElementNS(SVG, "polygon");
    area.setAttribute("points", `${points.join(" ")} ${width},0`);
    area.setAttribute("fill", "currentColor");
    area.setAttribute("class", SOURCES[layers - 1]);
    svg.append(area);
  }
  return svg;
}

/** Adds what has happened since the last poll to the histories. @param {Status} status */
function record(status) {
  const [before, now] = [latest, status.stats.caches];
  latest = status;
  const names = (/** @type {Status} */ of) => of.stats.caches.map((cache) => cache.name).join("/");
  const seconds = status.uptime_seconds - (before?.uptime_seconds ?? 0);
  const isRestart =
    before &&
    (seconds <= 0 ||
      names(before) !== names(status) ||
      before.stats.caches.some((cache, index) => readsOf(countsOf(cache)) > readsOf(countsOf(now[index]))));
  if (!before || isRestart) return startOver(now);
  const changes = now.map((cache, index) => {
    const [current, old] = [countsOf(cache), countsOf(before.stats.caches[index])];
    const counts = tally((name) => current[name] - old[name]);
    extend(caches.get(cache.name)?.history ?? [], { seconds, counts });
    return counts;
  });
  extend(overall, { seconds, counts: total(changes) });
}

/** @param {Cache[]} all */
function startOver(all) {
  const template = /** @type {HTMLTemplateElement} */ (byId("cache-row"));
  overall = [];
  caches.clear();
  for (const { name } of all) {
    const row = /** @type {HTMLTableRowElement} */ (template.content.children[0].cloneNode(true));
    row.cells[0].children[0].textContent = name;
    caches.set(name, { row, history: [], hot: "" });
  }
  byId("caches").replaceChildren(...[...caches.values()].map(({ row }) => row));
  byId("cache").replaceChildren(...all.map(({ name }) => new Option(name, name)));
  byId("lookup").hidden = all.length === 0;
}

/** @type {(text: string, tone: string) => void} */
function showHealth(text, tone) {
  if (byId("health").textContent !== text) Object.assign(byId("health"), { textContent: text, className: tone });
  document.title = `${text} · Forebay`;
}

/** @param {Status} status */
function showVerdict({ alerts, ready, database_fault, stats }) {
  if (alerts.length) showHealth(alerts.length === 1 ? "1 alert" : `${alerts.length} alerts`, "bad");
  else if (!ready) showHealth("Warming", "warn");
  else if (database_fault || stats.redis_fault || stats.caches.some((cache) => !cache.in_step))
    showHealth("Degraded", "warn");
  else showHealth("Healthy", "good");
  const item = (/** @type {Status["alerts"][0]} */ { name, message, since }) =>
    make(
      "li",
      "card",
      make("strong", "bad", name),
      message,
      make("small", "quiet", `since ${new Date(since).toLocaleString()}`),
    );
  const items = alerts.map(item);
  // Left alone while it is the same, so that its text can be selected.
  if (items.map((li) => li.textContent).join("") !== byId("alerts").textContent)
    byId("alerts").replaceChildren(...items);
}

/** @param {Status} status */
function showOverview(status) {
  const counts = total(status.stats.caches.map(countsOf));
  const answered = readsOf(counts) - counts.failed;
  // Without a cache each answered read would have been a statement.
  byId("spared").textContent = percent(answered ? Math.max(0, 1 - counts.statements / answered) : Number.NaN);
  byId("spared-detail").textContent = `${compact(answered)} reads took ${compact(counts.statements)} statements in all`;
  const recent = overall.slice(-5);
  byId("reads").textContent = perSecond(recent, readsOf);
  byId("statements").textContent = perSecond(recent, (each) => each.statements);
  byId("failures").textContent = perSecond(recent, (each) => each.failed);
  byId("scale").textContent =
    `Reads a second, up to ${compact(peakOf(overall))}, over ${Math.round(Math.max(spanOf(overall), FIRST_SECONDS))} s`;
  byId("chart").replaceChildren(chart(overall));
}

/** @type {(status: Status) => Part} */
function redisPart({ redis, stats }) {
  if (!redis.length) return ["Redis", "Not configured", "Each node has only its memory", "quiet"];
  const up = redis.filter((node) => node.reachable).length;
  if (stats.redis_fault || up < redis.length)
    return ["Redis", "Out of use", stats.redis_fault ?? `${up} of ${redis.length} primaries answer`, "bad"];
  const [used, limit] = [sum(redis, (node) => node.used_memory), sum(redis, (node) => node.max_memory)];
  const detail = `${size(used)}${limit ? ` of ${size(limit)}` : ""}, ${compact(sum(redis, (node) => node.keys))} keys`;
  return ["Redis", redis.length > 1 ? `${up} primaries up` : "Up", detail, "good"];
}

/** @type {(stats: Stats) => Part} */
function changesPart({ feeds, caches: all }) {
  if (!feeds.length) return ["Changes", "Not followed", "Only TTLs bound staleness", "quiet"];
  const lag = Math.max(...feeds.map((feed) => feed.lag_seconds));
  const fault = feeds.find((feed) => feed.fault)?.fault;
  const who = feeds.some((feed) => feed.following) ? "This node follows" : "This node is not the follower";
  const inStep = !fault && all.every((cache) => cache.in_step);
  return [
    "Changes",
    inStep ? "In step" : "Out of step",
    fault ?? `${who}; lag ${compact(lag)} s`,
    inStep ? "good" : "warn",
  ];
}

/** @param {Status} status */
function showParts(status) {
  const { stats, database_fault: fault } = status;
  /** @type {Part[]} */
  const parts = [
    [
      "Memory",
      size(stats.memory_bytes),
      `of ${size(stats.memory_budget)}, ${compact(stats.memory_entries)} entries`,
      "",
    ],
    redisPart(status),
    ["Database", fault ? "Out of reach" : "Up", fault ?? "It answered the latest check", fault ? "bad" : "good"],
    changesPart(stats),
  ];
  for (const rule of stats.evict_rules) {
    parts.push([
      "Evict rule",
      rule.table,
      rule.fault ?? `${compact(rule.evicted)} keys evicted`,
      rule.fault ? "bad" : "",
    ]);
  }
  const card = (/** @type {Part} */ [title, headline, detail, tone]) =>
    make("div", "card", make("h2", "", title), make("strong", tone, headline), make("p", "quiet", detail));
  byId("parts").replaceChildren(...parts.map(card));
}

/** @param {Cache} cache */
function showCache(cache) {
  const shown = caches.get(cache.name);
  if (!shown) return;
  const { row, history } = shown;
  const [counts, queue] = [total(history.map((slice) => slice.counts)), cache.writes?.queue];
  const notes = [
    !cache.in_step && "out of step",
    queue && `${compact(queue.queued)} queued`,
    queue?.set_aside && `${queue.set_aside} set aside`,
  ];
  Object.assign(row.cells[0].children[1], {
    textContent: notes.filter(Boolean).join(", "),
    className: cache.in_step && !queue?.set_aside ? "quiet" : "warn",
  });
  const figures = [
    chart(history),
    perSecond(history, readsOf),
    percent(hitsOf(counts) / (readsOf(counts) - counts.failed)),
    perSecond(history, (each) => each.statements),
    counts.statements ? `${compact((1000 * counts.seconds) / counts.statements)} ms` : "–",
  ];
  for (const [index, figure] of figures.entries()) row.cells[index + 1].replaceChildren(figure);

  // The buttons stay put while someone is about to press one.
  const [hot, cell] = [cache.hot_keys.filter(Boolean).slice(0, 5), row.cells[6]];
  if (shown.hot === JSON.stringify(hot) || cell.matches(":hover, :has(:focus-visible)")) return;
  shown.hot = JSON.stringify(hot);
  cell.replaceChildren(
    ...hot.map((key) =>
      Object.assign(make("button", "", key), { title: key, onclick: () => lookUpHot(cache.name, key) }),
    ),
  );
}

/** Paths are relative, so that a proxy may serve the dashboard under a prefix. @type {(path: string, method?: string) => Promise<Response>} */
function call(path, method = "GET") {
  // A header carries bytes, and the token is UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem("forebay-token") ?? ""));
  // Left to itself the browser asks for `no-cache` on a reload, which would make the node sync.
  const headers = { "Cache-Control": "max-age=0", ...(token && { Authorization: `Bearer ${token}` }) };
  return fetch(path, { method, headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
}

async function refresh() {
  const response = await call("v1/status");
  const isLocked = response.status === 401;
  [byId("sign-in").hidden, byId("main").hidden] = [!isLocked, isLocked];
  if (isLocked) {
    const wasRefused = sessionStorage.getItem("forebay-token") !== null;
    byId("sign-in-hint").textContent = wasRefused
      ? "That token was refused."
      : "The read_token will do, except to invalidate. It is kept until this tab closes.";
    return showHealth("Token needed", "warn");
  }
  if (!response.ok) throw new Error(`status ${response.status}`);
  /** @type {Status} */
  const status = await response.json();
  record(status);
  byId("node").textContent = `${status.namespace} · ${status.version}`;
  Object.assign(byId("notice"), { textContent: status.notice, hidden: !status.notice });
  byId("main").className = "";
  showVerdict(status);
  showOverview(status);
  showParts(status);
  status.stats.caches.forEach(showCache);
}

async function poll() {
  await refresh().catch(() => {
    showHealth("Node not answering", "bad");
    byId("main").className = "outdated";
  });
  setTimeout(poll, POLL_MS);
}

/** Runs an action on the chosen key, and shows how it ended. @param {(cache: string, key: string | undefined) => Promise<string>} action */
async function act(action) {
  const cache = field("cache").value;
  const key = latest?.keyless.includes(cache) ? undefined : field("key").value;
  byId("row").textContent = "";
  try {
    Object.assign(byId("outcome"), {
      textContent: await action(encodeURIComponent(cache), key && encodeURIComponent(key)),
      className: "quiet",
    });
  } catch (error) {
    Object.assign(byId("outcome"), { textContent: /** @type {Error} */ (error).message, className: "bad" });
  }
}

/** @param {Response} response */
async function checked(response) {
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** @type {Parameters<typeof act>[0]} */
async function lookUp(cache, key) {
  const response = await checked(await call(key === undefined ? `v1/rows/${cache}` : `v1/rows/${cache}?key=${key}`));
  // The row is not parsed, as that would round its large numbers.
  const text = await response.text();
  const row = key === undefined ? text : text.slice(1, -1);
  byId("row").textContent = row === "null" ? "" : row;
  return `${row === "null" ? "No such row" : "Found"}. Source: ${response.headers.get("Forebay-Source")}`;
}

/** @type {Parameters<typeof act>[0]} */
async function invalidate(cache, key) {
  // A browser would take such a key for a step in the path.
  if (key !== undefined && /^\.{0,2}$/.test(key))
    throw new Error("Give a key. One that is empty, . or .. needs DEL from a Redis client.");
  await checked(await call(key === undefined ? `v1/caches/${cache}` : `v1/caches/${cache}/${key}`, "DELETE"));
  return "Invalidated. The next read loads it again.";
}

/** @type {(cache: string, key: string) => void} */
function lookUpHot(cache, key) {
  [field("cache").value, field("key").value] = [cache, key];
  act(lookUp).then(() => byId("lookup").scrollIntoView({ block: "nearest" }));
}

byId("legend").append(...SOURCES.map((source) => make("span", "", make("b", source), source)));
byId("invalidate").onclick = () => act(invalidate);
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  act(lookUp);
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("forebay-token", field("token").value.trim());
  field("token").value = "";
};
poll();
