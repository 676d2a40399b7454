// The dashboard's filters, table and tooltips. The view is kept in the address, after the #.
// Users' text enters the page only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const MOST_LINES = 12;
const ALL = "*";
const plotlyLoaded = new Promise((resume) => addEventListener("DOMContentLoaded", resume));
let undrawn = [];
const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const counted = (count, noun, plural = `${noun}s`) => `${count} ${count === 1 ? noun : plural}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

for (const timeline of data.timelines) {
  // A commit that was measured again after an upgrade has its earlier results just left of it.
  const later = new Map();
  timeline.x = [];
  for (let run = timeline.commits.length - 1; run >= 0; run--) {
    const commit = timeline.commits[run];
    const count = later.get(commit) ?? 0;
    timeline.x[run] = commit - 0.8 * (1 - 0.5 ** count);
    later.set(commit, count + 1);
  }
}
for (const series of data.series) {
  const timeline = data.timelines[series.timeline];
  series.machine = timeline.machine;
  series.label = [series.reader || series.workload, timeline.variant].filter(Boolean).join(", ");
}

// Each filter offers what the ones before it leave, so no choice gives an empty page.
function currentView() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const view = { filters: [], series: data.series };
  const choose = (key, title, options, fallback = options[0][0]) => {
    view[key] = options.some(([value]) => value === asked.get(key)) ? asked.get(key) : fallback;
    view.filters.push({ key, title, options });
  };
  const narrow = (key, title, all, fallback) => {
    const values = distinct(view.series.map((series) => series[key])).filter((value) => value !== null && value !== "");
    if (!values.length) return;
    if (key === "gpus") values.sort((one, other) => one - other);
    const options = values.map((value) => [String(value), String(value)]);
    if (all && values.length > 1) options.splice(key === "gpus" ? options.length : 0, 0, [ALL, all]);
    choose(key, title, options, fallback);
    const kept = (series) => view[key] === ALL || String(series[key] ?? view[key]) === view[key];
    view.series = view.series.filter(kept);
  };
  const newest = (timeline) => timeline.commits.findLast((commit) => data.commits[commit].onBranch) ?? -1;
  const busiest = data.timelines.toSorted((a, b) => newest(b) - newest(a) || b.commits.length - a.commits.length)[0];
  narrow("machine", "Machine", "All, apart", busiest.machine);
  narrow("workload", "Workload");
  view.workloadSeries = view.series;
  narrow("reader", "Reader", "All");
  view.readerSeries = view.series;
  narrow("gpus", "GPUs", "All");
  const spans = [30, 100, 300].filter((count) => count < data.commits.length);
  if (spans.length) choose("last", "Commits", [[ALL, "All"], ...spans.map((count) => [String(count), `Last ${count}`])]);
  const found = asked.get("commit") ? data.commits.findIndex(({ hash }) => hash.startsWith(asked.get("commit"))) : -1;
  view.commit = found < 0 ? null : found;
  return view;
}

function address(view, changes) {
  const chosen = Object.fromEntries(view.filters.map(({ key }) => [key, view[key]]));
  if (view.commit !== null) chosen.commit = data.commits[view.commit].hash.slice(0, 12);
  return `#${new URLSearchParams(Object.entries({ ...chosen, ...changes }).filter(([, value]) => value !== null))}`;
}

function showFilters(view) {
  const focused = document.activeElement?.name;
  const labels = view.filters.map(({ key, title, options }) => {
    const choices = options.map(([value, text]) => new Option(text, value, false, value === view[key]));
    const onchange = (event) => (location.hash = address(view, { [key]: event.target.value }));
    return element("label", {}, title, element("select", { name: key, onchange }, ...choices));
  });
  byId("filters").replaceChildren(...labels);
  if (focused) byId("filters").elements[focused]?.focus();
}

// A reader keeps its colour whichever filters are set.
function styles(view) {
  const palette = token("--lines").split(/\s+/);
  const name = (series) => (view.machine === ALL ? `${series.label}, ${series.machine}` : series.label);
  const names = distinct(view.workloadSeries.map(name));
  const counts = distinct(view.series.map((series) => series.gpus)).sort((one, other) => one - other);
  return (series, withGpus) => {
    const apart = withGpus && counts.length > 1 && series.gpus !== null;
    return {
      name: name(series) + (apart ? `, ${counted(series.gpus, "GPU")}` : ""),
      colour: palette[names.indexOf(name(series)) % palette.length],
      dash: apart ? ["solid", "dash", "dot"][counts.indexOf(series.gpus) % 3] : "solid",
    };
  };
}

function swatch({ colour, dash }) {
  const made = element("i", { className: "swatch" });
  Object.assign(made.style, { color: colour, borderTopStyle: { dash: "dashed", dot: "dotted" }[dash] ?? "solid" });
  return made;
}

function showLegend(id, lines, ...more) {
  const named = new Map(lines.map((line) => [line.name, line]));
  byId(id).replaceChildren(...[...named.values()].map((line) => element("span", {}, swatch(line), line.name)), ...more);
}

function commitText(index) {
  const { hash, subject, author, day, url, onBranch } = data.commits[index];
  const link = element(url ? "a" : "span", { className: "hash", ...(url && { href: url, rel: "noreferrer" }) }, hash.slice(0, 8));
  const about = subject === null ? ["a commit that this clone lacks", day] : [clipped(subject, 200), author, day];
  return [link, ` ${[...about, ...(onBranch ? [] : [`not on ${data.branch}`])].join(" · ")}`];
}

function pointText(metric, point) {
  if (!isFigure(point)) return point;
  const band = point.length > 2 ? `${amount(metric, point[2])} to ${amount(metric, point[3])}, ` : "";
  return `${amount(metric, point[0])} (${band}${counted(point[1], "launch", "launches")})`;
}

function addTooltip(plot, metric, lines, heading) {
  const tip = byId("tip");
  plot.on("plotly_hover", ({ points: [{ x }], event }) => {
    const rows = lines.flatMap((line) =>
      line.places.filter((place) => place.x === x).map((place) => [swatch(line), `${line.name}: ${pointText(metric, place.point)}`]),
    );
    tip.replaceChildren(...[...heading(x), ...rows].map((parts) => element("p", {}, ...parts)));
    tip.hidden = false;
    const { clientX = 0, clientY = 0 } = event ?? {};
    tip.style.left = `${Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${clientY + tip.offsetHeight + 24 > innerHeight ? clientY - tip.offsetHeight - 14 : clientY + 14}px`;
  });
  plot.on("plotly_unhover", () => (tip.hidden = true));
}

function showCharts(id, lines, draw) {
  byId(id).querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  const panels = distinct(lines.map((line) => line.metric)).sort((one, other) => one - other).map((number) => {
    const metric = data.metrics[number];
    const unit = element("span", { className: "muted small" });
    const plot = element("div", { className: "plot", role: "img", ariaLabel: `Chart of ${metric.title}` });
    const figure = element("figure", { className: "panel" }, element("figcaption", {}, metric.title, unit), plot);
    return { number, metric, unit, plot, figure };
  });
  byId(id).replaceChildren(...panels.map((panel) => panel.figure));
  for (const { number, metric, unit, plot } of panels) {
    undrawn.push(() => {
      const name = draw(plot, metric, lines.filter((line) => line.metric === number));
      unit.textContent = [name, `${metric.higherIsBetter ? "higher" : "lower"} is better`].filter(Boolean).join(", ");
    });
  }
}

// One chart at a time, so that the page answers in between.
async function drawCharts(queue) {
  await plotlyLoaded;
  for (const draw of queue) {
    await new Promise((resume) => setTimeout(resume));
    if (queue !== undrawn) return;
    draw();
  }
  document.body.dataset.drawn = location.hash;
}

function historyLine(series, style, first) {
  const { commits, x } = data.timelines[series.timeline];
  const places = series.points
    .map((point, run) => ({ point, x: x[run], commit: commits[run], onBranch: data.commits[commits[run]].onBranch }))
    .filter((place) => place.point !== null && place.commit >= first);
  const steps = series.steps.map((step) => {
    const there = places.filter((place) => place.commit === step.commit && isFigure(place.point));
    return { ...step, place: step.sameCommit ? there.at(-1) : there[0] };
  });
  return { ...style(series, true), metric: series.metric, places, steps: steps.filter((step) => step.place) };
}

function showHistory(view, style) {
  const first = Number(view.last) ? data.commits.length - Number(view.last) : 0;
  const names = distinct(view.series.map((series) => style(series, true).name));
  const shown = view.series.filter((series) => names.indexOf(style(series, true).name) < MOST_LINES);
  const lines = shown.map((series) => historyLine(series, style, first));
  const timelines = distinct(shown.map((series) => data.timelines[series.timeline]));
  const events = timelines
    .flatMap((timeline) => timeline.events.map((event) => ({ ...event, timeline, x: timeline.x[event.run], commit: timeline.commits[event.run] })))
    .filter((event) => event.commit >= first)
    .sort((one, other) => one.x - other.x);
  const margin = Math.max(0.6, 0.015 * (data.commits.length - first));
  const frame = { commits: data.commits, range: [first - margin, data.commits.length - 1 + margin], events, selected: view.commit };
  const heading = (x) => [
    commitText(Math.ceil(x)),
    ...events.filter((event) => event.x === x).map((event) => [element("i", { className: "event" }, clipped(event.packages.join(", "), 300))]),
  ];
  showCharts("history", lines, (plot, metric, own) => {
    const unit = drawHistory(plot, metric, own, frame);
    addTooltip(plot, metric, own, heading);
    plot.on("plotly_click", ({ points: [{ x }] }) => {
      // Wait out a double click, which undoes a zoom.
      clearTimeout(plot.selecting);
      const commit = data.commits[Math.ceil(x)].hash.slice(0, 12);
      plot.selecting = setTimeout(() => (location.hash = address(view, { commit })), 320);
    });
    plot.on("plotly_doubleclick", () => setTimeout(() => clearTimeout(plot.selecting)));
    return unit;
  });
  const hidden = names.length - MOST_LINES;
  showLegend("legend", lines, hidden > 0 ? element("b", {}, `${hidden} more are not drawn; narrow the filters.`) : "");
  byId("setup").textContent = timelines.map((timeline) => `${timeline.machine}: ${timeline.hardware}; ${timeline.versions}.`).join(" ");
  byId("events").hidden = !events.length;
  byId("events").firstChild.textContent = counted(events.length, "change of packages", "changes of packages");
  byId("events").lastChild.replaceChildren(
    ...events.toReversed().map(({ commit, packages, timeline }) =>
      element("li", {}, "At ", commitText(commit)[0], `${timelines.length > 1 ? ` on ${timeline.machine}` : ""}: ${packages.join(", ")}`),
    ),
  );
}

// Readers and GPU counts are compared at one commit, never each at its own newest.
function comparedCommit(view) {
  if (view.commit !== null) return view.commit;
  const measured = distinct(
    view.workloadSeries.flatMap((series) => data.timelines[series.timeline].commits.filter((_, run) => series.points[run] !== null)),
  ).sort((one, other) => one - other);
  return measured.findLast((commit) => data.commits[commit].onBranch) ?? measured.at(-1);
}

function pointAt(series, commit) {
  const { commits } = data.timelines[series.timeline];
  const run = commits.lastIndexOf(commit);
  return run < 0 ? null : series.points[run];
}

// Whether the cell was short of cores, and what would feed each number of GPUs.
function needsAt(series, commit) {
  const [short, needs] = series.needs[data.timelines[series.timeline].commits.lastIndexOf(commit)] ?? [false, []];
  return { short, needs };
}

function showReaders(view, style, commit) {
  const chosen = view.workloadSeries.filter((series) => [ALL, undefined, String(series.gpus ?? view.gpus)].includes(view.gpus));
  const metrics = distinct(chosen.map((series) => series.metric)).sort((one, other) => one - other);
  const cell = (series) => {
    const point = series && pointAt(series, commit);
    if (!isFigure(point)) return element("td", { className: point === "failed" ? "worse" : "muted" }, point ?? "not measured");
    const metric = data.metrics[series.metric];
    const most = highest(chosen.filter((each) => each.metric === series.metric).map((each) => pointAt(each, commit)));
    const bar = element("div", { className: "bar" });
    Object.assign(bar.style, { width: `${(100 * point[0]) / most}%`, background: style(series).colour });
    const short = needsAt(series, commit).short ? element("span", { className: "muted small" }, " short of cores") : "";
    return element("td", { title: pointText(metric, point) }, amount(metric, point[0]), point[1] === 1 ? " ○" : "", short, bar);
  };
  const rows = distinct(chosen.map((series) => style(series, true).name)).map((name) => {
    const own = chosen.filter((series) => style(series, true).name === name);
    const cells = metrics.map((number) => cell(own.find((series) => series.metric === number)));
    return element("tr", {}, element("th", { scope: "row" }, swatch(style(own[0], true)), name), ...cells);
  });
  const titles = [Number(view.gpus) ? `Reader, ${counted(Number(view.gpus), "GPU")}` : "Reader", ...metrics.map((number) => data.metrics[number].title)];
  const head = element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
  byId("readers").replaceChildren(element("thead", {}, head), element("tbody", {}, ...rows));
  const back = view.commit === null ? [] : [" · ", element("a", { href: address(view, { commit: null }) }, "Show the newest")];
  byId("selected").replaceChildren("At ", ...commitText(commit), ...back);
}

function showScaling(view, style, commit) {
  const lines = new Map();
  for (const series of view.readerSeries.toSorted((one, other) => one.gpus - other.gpus)) {
    const point = pointAt(series, commit);
    if (series.gpus === null || point === null) continue;
    const key = JSON.stringify([series.timeline, series.reader, series.metric]);
    if (!lines.has(key)) lines.set(key, { ...style(series), metric: series.metric, places: [] });
    lines.get(key).places.push({ x: series.gpus, point });
  }
  const counts = distinct([...lines.values()].flatMap((line) => line.places.map((place) => place.x)));
  const drawn = counts.length > 1 ? [...lines.values()] : [];
  const note = drawn.length ? `at ${data.commits[commit].hash.slice(0, 8)}` : "This commit was not measured at two or more GPU counts.";
  showLegend("scaling-legend", drawn, element("span", { className: "muted" }, note));
  showCharts("scaling", drawn, (plot, metric, own) => {
    const unit = drawScaling(plot, metric, own, counts);
    addTooltip(plot, metric, own, (x) => [[counted(x, "GPU")]]);
    return unit;
  });
}

// A reader's row is from its fewest GPUs, where ranks disturb each other least.
function showNeeds(view, style, commit) {
  const byGpus = view.workloadSeries.toSorted((one, other) => one.gpus - other.gpus);
  const rows = new Map();
  for (const series of byGpus) {
    const { needs } = needsAt(series, commit);
    if (needs.length && !rows.has(style(series).name)) rows.set(style(series).name, { line: style(series), needs });
  }
  byId("needed").hidden = !rows.size;
  if (!rows.size) return;
  const titles = ["Reader", ...[...rows.values()][0].needs.map(([gpus]) => counted(gpus, "GPU"))];
  const head = element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
  const body = [...rows].map(([name, { line, needs }]) =>
    element("tr", {}, element("th", { scope: "row" }, swatch(line), name), ...needs.map(([, text]) => element("td", {}, text))),
  );
  byId("needs").replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
  const short = byGpus.filter((series) => needsAt(series, commit).short).map((series) => `${style(series).name} on ${counted(series.gpus, "GPU")}`);
  byId("short").textContent = short.length ? `Short of cores, so that the step mostly shows this machine: ${short.join("; ")}.` : "";
}

function show() {
  const view = currentView();
  const style = styles(view);
  const commit = comparedCommit(view);
  undrawn = [];
  delete document.body.dataset.drawn;
  byId("tip").hidden = true;
  showFilters(view);
  showHistory(view, style);
  showReaders(view, style, commit);
  showScaling(view, style, commit);
  showNeeds(view, style, commit);
  drawCharts(undrawn);
}

addEventListener("hashchange", show);
addEventListener("scroll", () => (byId("tip").hidden = true));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
byId("changes")?.addEventListener("click", (event) => {
  if (event.target.closest(".effect")) byId("explore").scrollIntoView();
});
// With one commit, the comparisons say more than the lines do.
if (data.commits.length === 1) byId("explore").append(byId("history").parentElement);
show();
if (location.hash) byId("explore").scrollIntoView();
