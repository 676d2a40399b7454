// Fits the tables to the screen, and draws `charts`, which page.html defines.

const SYMBOLS = { star: "★", x: "✕" };

function fitTable(table) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = headings[cell.cellIndex];
  const fit = () => {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
  };
  fit();
  addEventListener("resize", fit);
}

function layoutOf(chart) {
  const axis = (text, own) => ({
    title: { text }, rangemode: "tozero", gridcolor: "#8884", zerolinecolor: "#888", automargin: true,
    ...structuredClone(own),
  });
  const marks = chart.marks ?? [];
  return {
    xaxis: axis(chart.x, chart.x_axis),
    yaxis: axis(chart.y, chart.y_axis),
    shapes: marks.map(([x]) => (
      { type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: { color: "#888", width: 1, dash: "dot" } })),
    annotations: marks.map(([x, text]) => (
      { x, text, y: 0, yref: "paper", xanchor: "left", yanchor: "bottom", textangle: -90, showarrow: false })),
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    margin: { t: 10, r: 10, l: 50, b: 45 },
  };
}

// plotly's own legend cuts long names on a phone, and takes no keys.
function addLegend(legend, plot, traces) {
  for (const name of new Set(traces.map((trace) => trace.name))) {
    const own = traces.flatMap((trace, index) => (trace.name === name ? [index] : []));
    const { line, marker, mode } = traces[own[0]];
    const sign = document.createElement("span");
    sign.ariaHidden = "true";
    sign.style.color = line.color;
    sign.textContent = mode === "lines" ? "━" : SYMBOLS[marker.symbol] ?? "●";
    const button = document.createElement("button");
    // A name is escaped for plotly, which renders tags.
    button.append(sign, new DOMParser().parseFromString(name, "text/html").body.textContent);
    button.ariaPressed = "true";
    button.onclick = () => {
      const visible = button.ariaPressed !== "true";
      button.ariaPressed = visible;
      Plotly.restyle(plot, { visible }, own);
    };
    legend.append(button);
  }
}

// A chart that opens on a part of its data, as the timeline does, switches between that and all.
function addZoomButton(button, plot, chart) {
  const opening = chart.x_axis?.range;
  const showsAll = () => plot.layout.xaxis.autorange && plot.layout.yaxis.autorange;
  const update = () => {
    button.hidden = showsAll() && !opening;
    button.textContent = showsAll() ? "Zoom in" : "Show all";
  };
  button.onclick = () => Plotly.relayout(plot, showsAll()
    ? { "xaxis.range": [...opening] }
    : { "xaxis.autorange": true, "yaxis.autorange": chart.y_axis?.autorange ?? true });
  plot.on("plotly_relayout", update);
  update();
}

async function draw(figure, chart) {
  const plot = figure.querySelector(".chart");
  // Kept from plotly, a swipe scrolls the page. A tap still reaches it, as a mouse's click.
  plot.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  addLegend(figure.querySelector(".names"), plot, chart.traces);
  await Plotly.newPlot(plot, chart.traces, layoutOf(chart), { responsive: true, displayModeBar: false, showTips: false });
  addZoomButton(figure.querySelector(".zoom"), plot, chart);
}

document.querySelectorAll(".ranking").forEach(fitTable);
Promise.all([...document.querySelectorAll("figure")].map((figure, index) => draw(figure, charts[index])))
  .then(() => { document.body.dataset.drawn = "true"; });
