// One uPlot for each signal. Whatever comes from the run goes into the page as text, never as markup.

const SERIES = {
  value: { label: "measured", colour: "--measured", width: 3 },
  setpoint: { label: "set-point", colour: "--good", width: 1.5 },
  predicted: { label: "model", colour: "--model", width: 1.5 },
  plan: { label: "plan", colour: "--linear", width: 2.5, dash: [6, 4] },
  low: { label: "limits", colour: "--bad", width: 1, dash: [3, 4] },
  high: { colour: "--bad", width: 1, dash: [3, 4] },
};
const TIME_STEPS = [0.01, 0.05, 0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200];
const PLAN_SHARE = 0.2; // of the width, at most

const colour = name => () => getComputedStyle(document.body).getPropertyValue(name);
const number = value => (value === null || value === undefined ? "–" : String(Number(value.toPrecision(4))));
const fromTemplate = id => document.querySelector(`template#${id}`).content.firstElementChild.cloneNode(true);

function clock(seconds, decimals = 0) {
  const whole = Math.floor(seconds + 1e-6), two = part => String(part).padStart(2, "0");
  const minutes = Math.floor(whole / 60) % 60, hours = Math.floor(whole / 3600);
  const fraction = decimals ? Math.abs(seconds - whole).toFixed(decimals).slice(1) : "";
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}${fraction}`;
}

class Chart {
  // `onZoom` gets the start and the end of a stretch that was dragged over.
  constructor(parent, kind, onZoom) {
    this.figure = parent.appendChild(fromTemplate("chart"));
    this.height = kind === "output" ? 260 : 130;
    this.limits = [];
    const holder = this.figure.lastElementChild;
    const axis = { stroke: colour("--muted"), grid: { stroke: colour("--rule"), width: 1 }, ticks: { show: false } };
    const times = (_, ticks, __, ___, step) => ticks.map(tick => (tick < 0 ? "" : clock(tick, step < 1 ? 2 : 0)));
    const zoom = plot => {
      const { left, width } = plot.select;
      if (width > 8) onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
      plot.setSelect({ width: 0, height: 0 }, false);
    };
    this.styles = kind === "output" ? SERIES : { ...SERIES, value: { colour: "--input", width: 1.5 } };
    const line = each => ({ stroke: colour(each.colour), width: each.width, dash: each.dash, points: { show: false } });
    const options = {
      width: holder.clientWidth,
      height: this.height,
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false } },
      hooks: { setSelect: [zoom] },
      scales: { x: { time: false, range: () => this.span ?? [0, 1] }, y: { range: plot => this.range(plot.data) } },
      axes: [
        { ...axis, size: 28, space: 70, incrs: TIME_STEPS, values: times },
        { ...axis, size: 54, values: (_, ticks) => ticks.map(tick => Number(tick.toPrecision(7))) },
      ],
      series: [{}, ...Object.values(this.styles).map(line)],
    };
    this.plot = new uPlot(options, [[], ...Object.keys(SERIES).map(() => [])], holder);
    new ResizeObserver(() => this.plot.setSize({ width: holder.clientWidth, height: this.height })).observe(holder);
  }

  // The readings and the set-point decide, and not a young model's wild guess. A limit is taken in once it is near.
  range([, value, setpoint]) {
    const seen = [...setpoint, ...value].filter(each => each !== null);
    if (!seen.length) return [0, 1];
    let low = Math.min(...seen), high = Math.max(...seen);
    const reach = high - low;
    for (const limit of this.limits.filter(each => low - reach < each && each < high + reach)) {
      [low, high] = [Math.min(low, limit), Math.max(high, limit)];
    }
    const margin = 0.08 * (high - low || Math.abs(high) || 1);
    return [low - margin, high + margin];
  }

  draw(signal, history, seconds, status) {
    const own = (table, name) => (signal.kind !== "parameter" && Object.hasOwn(table, name) ? table[name] : undefined);
    const { plan, end_s: end } = history;
    const past = Math.min(seconds, Math.max(end, 1)), last = history.time_s.at(-1) ?? end;
    const ahead = plan ? plan.time_s.filter(time => time > last) : [];
    const before = history.time_s.map(() => null), after = ahead.map(() => null);
    const planned = plan && own(plan.outputs, signal.name);
    const times = [...history.time_s, ...ahead];
    this.limits = own(status.limits, signal.name) ?? [];
    this.span = [Math.max(end - past, 0), Math.max(end, past) + Math.min((ahead.at(-1) ?? end) - end, PLAN_SHARE * past)];
    const data = {
      value: [...signal.value, ...after],
      setpoint: [...(signal.setpoint ?? before), ...after],
      predicted: [...(signal.predicted ?? before), ...after],
      plan: [...before, ...(planned ? planned.slice(planned.length - ahead.length) : after)],
      low: times.map(() => this.limits[0] ?? null),
      high: times.map(() => this.limits[1] ?? null),
    };
    this.plot.setData([times, ...Object.values(data)]);

    const labels = { predicted: `model, ${number(history.lead_s)} s ahead`, low: `limits ${this.limits.map(number).join(" to ")}` };
    const drawn = Object.keys(SERIES).filter(key => this.styles[key].label && data[key].some(each => each !== null));
    const keys = drawn.map(key => {
      const element = Object.assign(document.createElement("span"), { textContent: labels[key] ?? SERIES[key].label });
      element.className = SERIES[key].dash ? "key dashed" : "key";
      element.style.setProperty("--stroke", `var(${SERIES[key].colour})`);
      return element;
    });
    const newest = own(status.outputs, signal.name) ?? own(status.commands, signal.name) ?? signal.value.at(-1);
    const latest = status.state === "ended" ? null : newest; // the last command is not what the rig has now
    this.figure.querySelector("b").textContent = `${signal.name}  ${number(latest)} ${own(status.units, signal.name) ?? ""}`;
    this.figure.querySelector("span").replaceChildren(...keys.flatMap(key => [key, " "]));
  }
}
