// Draws the dashboard's charts. A point is [median, launches, low quartile, high quartile],
// "failed", "skipped", or null where the series was not run.
"use strict";

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const isFigure = Array.isArray;
const PLOT_CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
const UNITS = {
  seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]],
  bytes: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]],
};

function unitFor(metric, value) {
  const choices = Object.hasOwn(UNITS, metric.unit) ? UNITS[metric.unit] : [[1, metric.unit]];
  const [scale, name] = choices.find(([least]) => Math.abs(value) >= least) ?? choices.at(-1);
  return { scale, name };
}

function amount(metric, value) {
  const { scale, name } = unitFor(metric, value);
  const digits = Math.abs(value / scale) >= 1000 ? 4 : 3;
  return `${(value / scale).toLocaleString("en", { maximumSignificantDigits: digits })} ${name}`;
}

// Plotly reads tags in any text that it draws.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function highest(points) {
  return points.reduce((most, point) => (isFigure(point) ? Math.max(most, point[0], point[3] ?? 0) : most), 0);
}

function baseLayout(points, scale) {
  const least = points.reduce((low, point) => (isFigure(point) ? Math.min(low, point[0]) : low), 0);
  const axis = { gridcolor: token("--rule"), zeroline: false, automargin: true };
  return {
    font: { color: token("--muted"), size: 11, family: "system-ui, sans-serif" },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 20, r: 26, l: 44, b: 26 },
    showlegend: false,
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, showgrid: false, tickangle: 0, ticks: "outside", tickcolor: token("--rule") },
    yaxis: {
      ...axis,
      fixedrange: true,
      range: [(1.1 * least) / scale, (1.18 * highest(points)) / scale || 1],
      showticklabels: points.some(isFigure),
      tickformat: ",~g",
    },
    // Marks that have no value, such as failures, lie on this fixed scale.
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
}

function scatter(places, y, more) {
  return { x: places.map((place) => place.x), y: places.map(y), hoverinfo: "none", mode: "markers", ...more };
}

function missingMarks(line, row, size) {
  const styles = {
    failed: { symbol: "x", color: token("--worse"), size: size + 1 },
    skipped: { symbol: "square-open", color: line.colour, size },
  };
  return Object.entries(styles).map(([state, marker]) => {
    const places = line.places.filter((place) => place.point === state);
    return scatter(places, () => 0.035 + 0.03 * (row % 3), { meta: state, yaxis: "y2", marker });
  });
}

function historyTraces(line, row, scale, dense) {
  const figures = line.places.filter((place) => isFigure(place.point));
  const joined = figures.filter((place) => place.onBranch);
  const value = (place) => place.point[0] / scale;
  const outline = [...joined, ...joined.toReversed()];
  const edge = (place, at) => (place.point[at < joined.length ? 2 : 3] ?? place.point[0]) / scale;
  const once = (place) => place.point[1] === 1;
  const size = dense ? 4 : 7;
  return [
    scatter(outline, edge, { meta: "band", mode: "none", hoverinfo: "skip", fill: "toself", fillcolor: `${line.colour}38` }),
    scatter(joined, value, {
      meta: "line",
      mode: dense && joined.length > 1 ? "lines" : "lines+markers",
      line: { color: line.colour, width: dense ? 1.1 : 2, dash: line.dash },
      marker: { size: size - 1 },
      // A band needs two points.
      error_y: joined.length === 1 ? errorBars(joined, scale) : { visible: false },
    }),
    scatter(joined.filter(once), value, {
      meta: "once",
      marker: { size: size + 1, color: token("--panel"), line: { color: line.colour, width: dense ? 1 : 1.5 } },
    }),
    scatter(figures.filter((place) => !place.onBranch), value, {
      meta: "apart",
      marker: { symbol: "diamond-open", size: size + 2, color: line.colour },
    }),
    ...missingMarks(line, row, size),
  ];
}

function errorBars(places, scale) {
  const reach = (index) => places.map(({ point }) => Math.abs((point[index] ?? point[0]) - point[0]) / scale);
  return { array: reach(3), arrayminus: reach(2), thickness: 1, width: 3 };
}

// A label goes on the side of a step that the line leaves free.
function stepLabels(line, scale) {
  return line.steps.map(({ place, verdict, size }) => ({
    x: place.x,
    y: place.point[0] / scale,
    text: `<b>${size}</b>`,
    font: { color: token(`--${verdict}`) },
    bgcolor: token("--panel"),
    arrowcolor: token(`--${verdict}`),
    arrowhead: 0,
    arrowwidth: 1,
    ax: size.startsWith("-") ? 22 : -22,
    ay: -18,
  }));
}

function commitTicks(commits, [start, stop], width) {
  const first = Math.max(0, Math.ceil(start));
  const last = Math.min(commits.length - 1, Math.floor(stop));
  const stride = Math.max(1, Math.ceil((stop - start) / Math.max(2, (width - 60) / 78)));
  const tickvals = [];
  for (let at = last; at >= first; at -= stride) tickvals.unshift(at);
  return { tickvals, ticktext: tickvals.map((at) => commits[at].hash.slice(0, 8)) };
}

function drawHistory(plot, metric, lines, { commits, range, events, selected }) {
  const points = lines.flatMap((line) => line.places.map((place) => place.point));
  const unit = unitFor(metric, highest(points));
  const layout = baseLayout(points, unit.scale);
  const span = range[1] - range[0];
  const upright = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below", line });
  const major = events.filter((event) => event.major);
  // A label is left to the tooltip where the next would run into it.
  const labelled = major.filter((event, at) => (major[at + 1]?.x ?? Infinity) - event.x > (span * 230) / plot.clientWidth);
  Object.assign(layout.xaxis, { range: [...range], ...commitTicks(commits, range, plot.clientWidth) });
  layout.hovermode = "x";
  layout.shapes = major.map((event) => upright(event.x, { color: token("--event"), width: 1, dash: "dot" }));
  if (selected !== null) layout.shapes.push(upright(selected, { color: `${token("--link")}33`, width: 9 }));
  layout.annotations = [
    ...lines.flatMap((line) => stepLabels(line, unit.scale)).slice(-8),
    ...labelled.map((event) => ({
      x: event.x,
      y: 1,
      yref: "paper",
      yanchor: "bottom",
      xanchor: ["left", "center", "right"][Math.min(2, Math.floor((3 * (event.x - range[0])) / span))],
      showarrow: false,
      text: literal(clipped(event.packages[0], 32)) + (event.packages.length > 1 ? ", …" : ""),
      font: { color: token("--event") },
    })),
  ];
  const traces = lines.flatMap((line, row) => historyTraces(line, row, unit.scale, span > plot.clientWidth / 9));
  const marker = { symbol: "triangle-down", size: 8, color: token("--event") };
  traces.push(scatter(events, () => 0.975, { meta: "event", yaxis: "y2", marker }));
  Plotly.newPlot(plot, traces.filter((trace) => trace.x.length), layout, PLOT_CONFIG);
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes("range"))) return;
    const { tickvals, ticktext } = commitTicks(commits, plot.layout.xaxis.range, plot.clientWidth);
    Plotly.relayout(plot, { "xaxis.tickvals": tickvals, "xaxis.ticktext": ticktext });
  });
  return unit.name;
}

function drawScaling(plot, metric, lines, counts) {
  const points = lines.flatMap((line) => line.places.map((place) => place.point));
  const unit = unitFor(metric, highest(points));
  const layout = baseLayout(points, unit.scale);
  Object.assign(layout.xaxis, { tickvals: counts, title: { text: "GPUs", standoff: 4 }, fixedrange: true });
  layout.hovermode = "x";
  const traces = lines.flatMap((line, row) => {
    const figures = line.places.filter((place) => isFigure(place.point));
    const fill = figures.map((place) => (place.point[1] === 1 ? token("--panel") : line.colour));
    const joined = scatter(figures, (place) => place.point[0] / unit.scale, {
      meta: "line",
      mode: "lines+markers",
      line: { color: line.colour, width: 2, dash: line.dash },
      marker: { size: 7, color: fill, line: { color: line.colour, width: 1.5 } },
      error_y: { ...errorBars(figures, unit.scale), color: line.colour },
    });
    return [joined, ...missingMarks(line, row, 7)];
  });
  Plotly.newPlot(plot, traces.filter((trace) => trace.x.length), layout, PLOT_CONFIG);
  return unit.name;
}
