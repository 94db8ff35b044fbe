// Everything from the daemon reaches the page as text nodes, never as markup.

const POINTS = 120;
const SHOWN_ROWS = 200;
const TICKS_PER_LISTING = 3;
// The page's own polling, and the probes, would drown a quiet daemon's figures.
const UNCOUNTED = /method="GET",route="\/(v2|v2\/(tensors|optimizers|usage|ops|health\/\w+)|metrics|page\.\w+|)"|route="\/v2\/repository\/index"/;

const byId = (id) => document.getElementById(id);
const history = { rates: [], latencies: [], last: null, loads: null };

class NeedsToken extends Error {}

async function send(method, path) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(path, { method, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (reply.status === 401) throw new NeedsToken(token ? "That token is not known." : "");
  if (!reply.ok) throw new Error((await reply.json()).error);
  return path === "metrics" ? reply.text() : reply.json();
}

const get = (path) => send("GET", path);

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

const row = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));
const short = (number) => Number(Number(number).toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 12 });

function scaled(value, units, factor) {
  let unit = 0;
  for (; value >= factor && unit + 1 < units.length; unit++) value /= factor;
  return `${short(value)} ${units[unit]}`;
}

const bytesText = (bytes) => scaled(bytes, ["B", "KiB", "MiB", "GiB", "TiB"], 1024);
const timeText = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"], 1000);
const ageText = (seconds) => scaled(Math.round(seconds), ["s", "min", "h"], 60);
const countText = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Fills the plot from the right. Returns the value at its top.
function plot(svg, values, slots) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(0, ...finite), Math.max(0, ...finite)];
  const line = document.createElementNS("http://www.w3.org/2000/svg", "polyline");
  const x = (index) => 100 - ((values.length - 1 - index) * 100) / Math.max(slots - 1, 1);
  const y = (value) => 30 - (30 * (value - low)) / (high - low || 1);
  line.setAttribute("points", values.flatMap((v, i) => (Number.isFinite(v) ? [x(i), y(v)] : [])).join(" "));
  svg.replaceChildren(line);
  return high;
}

function total(metrics, name) {
  const lines = metrics.split("\n").filter((line) => line.startsWith(`tensord_${name}{`) && !UNCOUNTED.test(line));
  return lines.reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
}

function showTraffic(metrics) {
  const now = {
    time: performance.now() / 1000,
    count: total(metrics, "request_duration_seconds_count"),
    seconds: total(metrics, "request_duration_seconds_sum"),
  };
  const last = history.last ?? { ...now, time: 0 };
  const count = Math.max(now.count - last.count, 0);
  history.last = now;
  history.rates = [...history.rates, count / (now.time - last.time)].slice(-POINTS);
  history.latencies = [...history.latencies, count ? (now.seconds - last.seconds) / count : NaN].slice(-POINTS);
  const slots = Math.max(history.rates.length, 20);
  byId("rate").textContent = short(history.rates.at(-1));
  byId("latency").textContent = count ? timeText(history.latencies.at(-1)) : "idle";
  byId("rate-scale").textContent = `last ${slots} s, up to ${short(plot(byId("rate-plot"), history.rates, slots))}`;
  byId("latency-scale").textContent = `last ${slots} s, up to ${timeText(plot(byId("latency-plot"), history.latencies, slots))}`;
}

const LOAD_SAMPLE = /^tensord_(?:model_)?((?:queued|running)_calls|(?:queue|device)_seconds_total|calls_total|batch_rows_(?:sum|count))\{(.*)\} (\S+)$/s;

// The samples of each tenant and model, by their labels' text.
function readLoads(metrics) {
  const loads = new Map();
  for (const [, name, labels, value] of metrics.split("\n").map((line) => line.match(LOAD_SAMPLE)).filter(Boolean)) {
    const pairs = [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/gs)].map(([, key, text]) => [key, text.replace(/\\(.)/g, "$1")]);
    loads.set(labels, { ...(loads.get(labels) ?? Object.fromEntries(pairs)), [name]: Number(value) });
  }
  for (const tenant of [...loads.values()].filter((load) => !load.model)) {
    const models = [...loads.values()].filter((load) => load.model && load.tenant === tenant.tenant);
    tenant.calls_total = models.reduce((sum, load) => sum + load.calls_total, 0);
  }
  return loads;
}

function showLoad(metrics) {
  const now = { time: performance.now() / 1000, loads: readLoads(metrics) };
  const last = history.loads ?? { ...now, time: 0 };
  history.loads = now;
  const loadRow = ([labels, load]) => {
    const increase = (name) => Math.max((load[name] ?? 0) - (last.loads.get(labels)?.[name] ?? 0), 0);
    const [calls, runs, seconds] = [increase("calls_total"), increase("batch_rows_count"), now.time - last.time];
    return row(load.tenant, load.model ?? "(all)", load.queued_calls, load.running_calls, short(calls / seconds),
      runs ? short(increase("batch_rows_sum") / runs) : "", calls ? timeText(increase("queue_seconds_total") / calls) : "",
      `${Math.round((100 * increase("device_seconds_total")) / seconds)}%`, timeText(load.device_seconds_total));
  };
  const byUse = ([, a], [, b]) => Boolean(a.model) - Boolean(b.model) || b.device_seconds_total - a.device_seconds_total;
  byId("load").replaceChildren(...[...now.loads].sort(byUse).slice(0, SHOWN_ROWS).map(loadRow));
}

function describeDurability(server, age, failures, metrics) {
  if (!server.checkpoints) return "Kept in memory only";
  if (total(metrics, "log_failed")) return "The disk has failed: changes are refused until a restart";
  const kind = server.durability === "sync" ? "Changes are synced" : "Changes are deferred";
  return `${kind}. Last checkpoint ${age} s ago${failures ? `; ${failures} failed` : ""}`;
}

function showServer(server, metrics) {
  const { used, limit } = server.memory;
  const age = Math.round(total(metrics, "checkpoint_age_seconds"));
  const failures = total(metrics, "checkpoint_failures_total");
  byId("identity").textContent = `${server.version}, tenant ${server.tenant}`;
  byId("memory").textContent = `${bytesText(used)} of ${bytesText(limit)}`;
  byId("memory-meter").value = used / limit;
  byId("device").textContent = `${server.device}: ${server.device_description}`;
  byId("durability").textContent = describeDurability(server, age, failures, metrics);
}

async function remove(question, path) {
  if (!confirm(question)) return;
  try {
    await send("DELETE", path);
    await showListings();
  } catch (error) {
    alert(messageOf(error));
  }
}

function removeButton(text, question, kind, name) {
  const button = element("button", text);
  button.onclick = () => remove(question, `v2/${kind}/${encodeURIComponent(name)}`);
  // A browser takes these for steps along the path, however they are encoded.
  button.disabled = name === "." || name === "..";
  return button;
}

const deleteButton = (kind, name) => removeButton("Delete", `Delete "${name}"?`, kind, name);
const sessionName = (session) => session.label || session.id;

function holderRows(usage) {
  const nouns = { tensors: "tensor", optimizers: "optimizer", models: "model" };
  const totals = new Map([undefined, ...usage.sessions.map(({ id }) => id)].map((id) => [id, { bytes: 0 }]));
  for (const kind in nouns) {
    for (const thing of usage[kind]) {
      const held = totals.get(thing.session);
      held[kind] = (held[kind] ?? 0) + 1;
      held.bytes += thing.bytes;
    }
  }
  const holdings = (id) => {
    const held = totals.get(id);
    const counts = Object.keys(nouns).filter((kind) => held[kind]).map((kind) => countText(held[kind], nouns[kind]));
    return [counts.join(", ") || "nothing", bytesText(held.bytes)];
  };
  const sessionRow = (session) => {
    const state = session.ended ? "ended, and held by others" : session.connections ? "connected" : "expiring";
    const question = `End the session "${sessionName(session)}", and delete what it holds?`;
    return row(sessionName(session), state, ...holdings(session.id), ageText(session.age), timeText(session.device_seconds),
      session.ended ? "" : removeButton("End", question, "sessions", session.id));
  };
  return [
    ...usage.sessions.sort((a, b) => b.bytes - a.bytes).slice(0, SHOWN_ROWS).map(sessionRow),
    row("none", "kept until deleted", ...holdings(undefined), "", "", ""),
    row("none", "in use", "plans and requests", bytesText(usage.plans.bytes + usage.in_flight.bytes), "", "", ""),
  ];
}

function optimizerRow(optimizer, held) {
  const groups = optimizer.groups ?? [optimizer];
  const losses = optimizer.losses.map(([, loss]) => Number(loss));
  const svg = byId("rate-plot").cloneNode();
  svg.removeAttribute("id");
  svg.setAttribute("aria-label", "Recent losses");
  plot(svg, losses, losses.length);
  return row(optimizer.name, optimizer.algorithm, groups.flatMap((group) => group.params).length,
    [...new Set(groups.map((group) => group.lr))].join(", "), optimizer.step.toLocaleString("en"),
    losses.length ? short(losses.at(-1)) : "", svg, held.size, held.owner, deleteButton("optimizers", optimizer.name));
}

// Calls get the newest version, so its state is the model's.
function modelRow(model, index, owner) {
  const versions = index.filter((entry) => entry.name === model.name && entry.version);
  const newest = versions.at(-1);
  const state = newest?.state === "READY" ? "ready" : newest?.reason ?? "";
  return row(model.name, versions.map((entry) => entry.version).join(", "), state, bytesText(model.bytes), ageText(model.age),
    timeText(model.device_seconds), owner, deleteButton("models", model.name));
}

async function showListings() {
  const { optimizers } = await get("v2/optimizers");
  const { tensors } = await get(`v2/tensors?prefix=${encodeURIComponent(byId("prefix").value)}`);
  const usage = await get("v2/usage");
  const index = await send("POST", "v2/repository/index");
  const owners = new Map(usage.sessions.map((session) => [session.id, sessionName(session)]));
  const byName = (things) => {
    const all = new Map(things.map((thing) => [thing.name, thing]));
    return (name) => {
      const thing = all.get(name); // it may have gone between the requests
      return { size: bytesText(thing?.bytes ?? 0), age: ageText(thing?.age ?? 0), owner: owners.get(thing?.session) ?? "" };
    };
  };
  const [ofTensor, ofOptimizer] = [byName(usage.tensors), byName(usage.optimizers)];
  const tensorRow = ({ name, datatype, shape, bytes }) =>
    row(name, datatype, `[${shape.join(", ")}]`, bytesText(bytes), ofTensor(name).age, ofTensor(name).owner, deleteButton("tensors", name));
  byId("holders").replaceChildren(...holderRows(usage));
  byId("optimizers").replaceChildren(...optimizers.map((each) => optimizerRow(each, ofOptimizer(each.name))));
  byId("tensors").replaceChildren(...tensors.slice(0, SHOWN_ROWS).map(tensorRow));
  byId("models").replaceChildren(...usage.models.slice(0, SHOWN_ROWS).map((each) => modelRow(each, index, owners.get(each.session) ?? "")));
  byId("more-tensors").textContent = tensors.length > SHOWN_ROWS ? `and ${tensors.length - SHOWN_ROWS} more` : "";
}

function exampleRequest(op) {
  const isIndex = (port) => port.kind === "index" || port.kind === "target";
  const hasClasses = op.inputs.some((port) => port.name === "y_true" && isIndex(port));
  const example = (port) => {
    if (isIndex(port)) return [1, 0];
    if (op.name.endsWith("2d")) return port.name === "x" ? [[[[0.2, 0.8], [0.6, 0.4]]]] : [[[[0.25]]]];
    if (op.name === "batch_norm") return port.name === "x" ? [[0.2, 0.8]] : [0.5, 0.25];
    if (port.rank === 2 || hasClasses || op.name === "attention") return [[0.2, 0.8], [0.6, 0.4]];
    return port.name === "weight" ? [0.25] : [0.2, 0.8];
  };
  const values = { real: 0.5, integer: 1, pair: 2, dimensions: 0, shape: "1,-1", datatype: "FP16" };
  // clamp needs one of its two bounds.
  const required = op.parameters.filter((parameter) => parameter.required || parameter.name === "max");
  return {
    inputs: Object.fromEntries(op.inputs.filter((port) => !port.optional).map((port) => [port.name, example(port)])),
    ...(required.length && { parameters: Object.fromEntries(required.map(({ name, kind }) => [name, name === "dim" ? 0 : values[kind]])) }),
  };
}

function opEntry(op) {
  const token = sessionStorage.getItem("token") ? ' -H "Authorization: Bearer $TENSORD_TOKEN"' : "";
  const url = new URL(`v2/models/${op.name}/infer`, location);
  const line = element("code", `curl ${url}${token} -d '${JSON.stringify(exampleRequest(op))}'`);
  const copy = element("button", "Copy");
  copy.onclick = () => {
    // The clipboard's own interface exists only on loopback and under TLS.
    getSelection().selectAllChildren(line);
    if (navigator.clipboard) navigator.clipboard.writeText(line.textContent);
    else document.execCommand("copy");
  };
  return element("details", element("summary", element("b", op.name), element("span", op.summary)), element("div", line, copy));
}

const messageOf = (error) => (error instanceof TypeError ? "The daemon cannot be reached." : error.message);

function report(error) {
  byId("problem").textContent = messageOf(error);
  byId("problem").hidden = !error.message;
}

async function refresh(tick) {
  const metrics = await get("metrics");
  showServer(await get("v2"), metrics);
  showTraffic(metrics);
  showLoad(metrics);
  if (tick % TICKS_PER_LISTING === 0) await showListings();
  if (!byId("ops").hasChildNodes()) byId("ops").append(...(await get("v2/ops")).ops.map(opEntry));
  byId("problem").hidden = true;
  document.querySelector("main").hidden = false;
}

async function poll(tick) {
  try {
    await refresh(tick);
  } catch (error) {
    report(error);
    if (error instanceof NeedsToken) {
      document.querySelector("main").hidden = true;
      byId("sign-in").hidden = false;
      return;
    }
  }
  setTimeout(poll, 1000, tick + 1);
}

function useToken(token) {
  sessionStorage.setItem("token", token);
  location.reload();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
};
byId("sign-out").onclick = () => useToken("");
byId("sign-out").hidden = !sessionStorage.getItem("token");
byId("prefix").oninput = () => {
  byId("delete-prefix").disabled = !byId("prefix").value;
  showListings().catch(report);
};
byId("delete-prefix").onclick = () => {
  const prefix = byId("prefix").value;
  remove(`Delete every tensor whose name starts with "${prefix}"?`, `v2/tensors?prefix=${encodeURIComponent(prefix)}`);
};
poll(0);
