// Labels a chart's changes and upgrades. A label with no free place is left to the tooltip.
"use strict";

const LABEL_HEIGHT = 17;
const labelWidth = (text) => 7.5 * text.length + 6;
// Plotly reads tags in any text that it draws.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Returns a function that reserves the first free one of several centres for a text.
function labelSpace(width, height) {
  const taken = [];
  return (text, centres) => {
    const half = labelWidth(text) / 2;
    const inside = ([x, y]) => [Math.max(half, Math.min(width - half, x)), Math.max(LABEL_HEIGHT / 2, Math.min(height, y))];
    const free = ([x, y]) => taken.every((box) => Math.abs(box.x - x) >= box.half + half || Math.abs(box.y - y) >= LABEL_HEIGHT);
    const centre = centres.map(inside).find(free);
    if (centre) taken.push({ x: centre[0], y: centre[1], half });
    return centre;
  };
}

// Lines that move the same way at one result share a label. The largest change comes first.
function sharedSteps(lines) {
  const groups = new Map();
  for (const step of lines.flatMap((line) => line.places.filter((place) => place.step).map((place) => ({ ...place.step, place })))) {
    const key = `${step.place.x} ${step.verdict}`;
    groups.set(key, [...(groups.get(key) ?? []), step]);
  }
  const size = (step) => Math.abs(Math.log(step.ratio));
  const merged = [...groups.values()].map((steps) => {
    steps.sort((one, other) => size(one) - size(other));
    const { place } = steps.reduce((top, step) => (step.place.point[0] > top.place.point[0] ? step : top));
    return { ...steps.at(-1), place, text: distinct([steps[0].size, steps.at(-1).size]).join(" to ") };
  });
  return merged.sort((one, other) => size(other) - size(one));
}

function chartLabels(layout, lines, events, scale) {
  const { width, height, margin, yaxis } = layout;
  const reserve = labelSpace(width, height - margin.b - LABEL_HEIGHT);
  const [low, high] = yaxis.range;
  const down = (y) => margin.t + ((high - y) / (high - low)) * (height - margin.t - margin.b);
  const labels = [];
  for (const { x, packages } of events.toReversed()) {
    const text = clipped(packages[0], 32) + (packages.length > 1 ? ", …" : "");
    const centre = reserve(text, [[pixelOf(layout, x), 0]]);
    if (!centre) continue;
    const where = { x, xshift: centre[0] - pixelOf(layout, x), y: 1, yref: "paper", yanchor: "bottom" };
    labels.push({ ...where, showarrow: false, text: literal(text), font: { color: token("--event") } });
  }
  for (const { place, verdict, ratio, text } of sharedSteps(lines).slice(0, 8)) {
    const y = place.point[0] / scale;
    const [left, top] = [pixelOf(layout, place.x), down(y)];
    // Best on the side of the step that the line leaves free.
    const aside = (ratio < 1 ? 1 : -1) * (labelWidth(text) / 2 + 4);
    const centre = reserve(text, [-18, -36, 20, -54, 38].flatMap((rise) => [[left + aside, top + rise], [left - aside, top + rise]]));
    if (!centre) continue;
    const color = token(`--${verdict}`);
    const arrow = { arrowcolor: color, arrowhead: 0, arrowwidth: 1, ax: centre[0] - left, ay: centre[1] - top };
    labels.push({ x: place.x, y, text: `<b>${text}</b>`, font: { color }, bgcolor: token("--panel"), ...arrow });
  }
  return labels;
}
