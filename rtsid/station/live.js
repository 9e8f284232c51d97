// Asks the run for its status and history, and sends it set-points and the stop. It follows charts.js in one script.

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";
const STATUS_MS = 200, LOST_MS = 2000, ORDER_MS = 30000;
const NAME_COLUMNS = 14; // of a line of the model's description

const element = id => document.getElementById(id);
const pause = ms => new Promise(resolve => setTimeout(resolve, ms));
const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);

let status = null, charts = [], forms = new Map(), stopFailure = "";
let view = { seconds: 20 }, drawnAt = -Infinity;

async function ask(route, body) {
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${TOKEN}` },
    signal: AbortSignal.timeout(body ? ORDER_MS : LOST_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { code: response.status });
  return answer;
}

// Only if they have changed, so that text can be selected.
function showPairs(id, pairs) {
  const list = element(id), key = JSON.stringify(pairs);
  if (list.shown === key) return;
  list.shown = key;
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  list.replaceChildren(...pairs.flatMap(([name, text]) => [cell("dt", name), cell("dd", text)]));
}

function showAlarm(text, stale, bad = true) {
  const whole = [stopFailure, text].filter(Boolean).join(" ");
  Object.assign(element("alarm"), { hidden: !whole, className: bad || stopFailure ? "banner bad" : "banner" });
  if (element("alarm").textContent !== whole) element("alarm").textContent = whole;
  document.body.classList.toggle("stale", stale);
}

function showLost(error) {
  if (error.code === 401) showAlarm("Another run has started, with a new token. `rtsid status` shows its address.", true);
  else if (status?.state === "ended") return;
  else showAlarm(`Lost the run${status ? ` at ${clock(status.time_s)}` : ""}. The rig may still be driven. Trying again…`, true);
  Object.assign(element("armed"), { textContent: "unknown", className: "" });
  element("activity").textContent = "No connection";
}

function showState() {
  const { state, fault, age_s: age } = status;
  if (state === "ended") {
    stopFailure = "";
    showAlarm(fault ? `The run has ended on a fault: ${fault}` : "The run has ended, and drives nothing.", false, Boolean(fault));
  } else if (state === "running" && age > Math.max(LOST_MS / 1000, 3 * status.period_s)) {
    showAlarm(`The loop has been silent for ${Math.round(age)} s. Check the rig.`, true);
  } else {
    showAlarm(fault ? `Stopped safe: ${fault}` : "", false);
  }
  element("stop").disabled = state === "ended";
  element("rig").textContent = status.rig;
  document.title = `${status.rig} · rtsid`;
  const armed = status.armed ? "ARMED" : fault ? "fault" : "not armed";
  Object.assign(element("armed"), { textContent: armed, className: status.armed ? "on" : "" });
  const idle = { starting: "waiting for the first sample", running: status.armed ? "driving" : "watching", ended: "ended" };
  element("activity").textContent = `${sentence(status.activity || idle[state])} · ${clock(status.time_s)}`;
}

function showModel() {
  const { trust, control_has_own_model: apart } = status, banner = element("trust");
  banner.className = `banner ${trust?.ok ? "good" : trust && !apart ? "bad" : ""}`;
  banner.firstElementChild.textContent = !trust ? "None yet." : trust.ok ? "Trusted." : "Not trusted yet.";
  const why = trust?.ok ? ["It predicts the samples, and the data suffices to tell."] : [...(trust?.reasons ?? [])];
  if (trust && !trust.ok && apart) why.unshift("The controller has a model of its own, and does not depend on this one.");
  banner.lastElementChild.textContent = why.join(" ");
  const lines = status.model.map(line => [line.slice(0, NAME_COLUMNS).trim(), line.slice(NAME_COLUMNS)]);
  const verdict = lines.findIndex(([name]) => name === "trust");
  showPairs("model", lines.filter(([name], place) => place < verdict || name === "note"));
  element("downloads").hidden = !status.model.length || status.state === "ended";
}

function showFacts() {
  const context = Object.entries(status.discerned).map(([name, { value, interval }]) => [
    name, `${number(value)} (${interval.map(number).join(" to ")})`,
  ]);
  const { p50, p99 } = status.compute_us, count = value => value.toLocaleString("en");
  showPairs("facts", [
    ["context", status.changes ? `the rig has changed ${status.changes === 1 ? "once" : `${status.changes} times`}` : "no change seen"],
    ...context,
    ["a tick", `${Math.round(p50 ?? 0)} µs; 99% within ${Math.round(p99 ?? 0)} µs`],
    ["ticks", `${count(status.ticks)}, ${count(status.missed)} missed`],
    ["samples", count(status.samples)],
  ]);
  showPairs("events", status.events.map(event => [clock(event.time_s), event.text]).reverse());
}

function setpointForm(name) {
  const form = element("setpoints").appendChild(fromTemplate("setpoint")), input = form.querySelector("input");
  form.querySelector("b").textContent = name;
  input.oninput = () => (form.edited = true);
  form.onsubmit = async event => {
    event.preventDefault();
    let refusal = Number.isFinite(input.valueAsNumber) ? "" : "the set-point must be a number.";
    try {
      if (!refusal) await ask("setpoints", { [name]: input.valueAsNumber });
    } catch (error) {
      refusal = error.code ? error.message : "the run did not answer.";
    }
    form.edited = Boolean(refusal);
    Object.assign(element("refusal"), { textContent: sentence(refusal), hidden: !refusal });
  };
  return form;
}

function showSetpoints() {
  for (const [name, form] of forms) form.hidden = !Object.hasOwn(status.setpoints, name);
  for (const [name, value] of Object.entries(status.setpoints)) {
    if (!forms.has(name)) forms.set(name, setpointForm(name));
    const form = forms.get(name), input = form.querySelector("input");
    form.querySelector("small").textContent = `set-point, now ${Number(value.toPrecision(7))}`;
    if (!form.edited && document.activeElement !== input) input.value = Number(value.toPrecision(7));
  }
}

function setView(next, button) {
  [view, drawnAt] = [next, -Infinity];
  for (const each of element("windows").children) each.setAttribute("aria-pressed", each === button);
}

// A long window is fetched again only once it has moved by about a pixel.
async function drawCharts() {
  const width = element("charts").clientWidth, shown = view;
  if (status.state === "starting" || performance.now() - drawnAt < (1000 * Math.min(shown.seconds, status.time_s)) / width) return;
  const history = await ask(`history?${new URLSearchParams({ ...shown, points: Math.min(2 * Math.max(width, 1), 4000) })}`);
  if (shown === view) drawnAt = performance.now();
  const zoom = (start, end) => setView({ seconds: Math.max(end - start, 0.1), end_s: Math.max(end, 0) });
  history.signals.forEach((signal, place) => {
    charts[place] ??= new Chart(element("charts"), signal.kind, zoom);
    charts[place].draw(signal, history, shown.seconds, status);
  });
}

async function follow() {
  for (;;) {
    const due = pause(STATUS_MS);
    try {
      const next = await ask("status");
      if (status && next.run !== status.run) return location.reload();
      if (!status && next.period_s > 0.2) element("windows").children[2].click(); // a slow rig
      status = next;
      [showState, showModel, showFacts, showSetpoints].forEach(show => show());
      await drawCharts();
    } catch (error) {
      showLost(error);
    }
    await due;
  }
}

element("stop").onclick = async () => {
  try {
    const { fault } = await ask("stop", {});
    status &&= { ...status, state: "ended", armed: false, activity: "", fault };
    if (status) showState();
  } catch (error) {
    stopFailure = error.code ? sentence(error.message) : "The stop did not reach the run. Switch the rig off yourself.";
    showAlarm("", true);
  }
};
for (const button of element("windows").children) button.onclick = () => setView({ seconds: Number(button.dataset.seconds) }, button);
for (const link of element("downloads").children) link.href = `api/${link.dataset.route}?${new URLSearchParams({ token: TOKEN })}`;
follow();
