// Mouse, touch and keys on a chart. Plotly draws static charts, since its own handlers report a tap
// twice, keep a swipe from scrolling the page, and know no keys.
"use strict";

const LEAST_DRAG = { mouse: 8, other: 32 }; // Pixels. Less is a click or a tap.
const DOUBLE_CLICK_MS = 300;

const pointerX = (plot, event) => valueOf(plot.layout, event.clientX - plot.getBoundingClientRect().left);
const nearest = (places, x) => places.reduce((best, place) => (Math.abs(place.x - x) < Math.abs(best.x - x) ? place : best), places[0]);

function hideTooltip() {
  byId("tip").hidden = true;
}

// `rows` gives the tooltip's lines for one of the places.
function addTooltip(plot, places, rows, onTap) {
  const tip = byId("tip");
  const show = (event) => {
    if (!places.length) return;
    tip.replaceChildren(...rows(nearest(places, pointerX(plot, event))).map((parts) => element("p", {}, ...parts)));
    tip.hidden = false;
    const { clientX, clientY } = event;
    const below = clientY + tip.offsetHeight + 24 <= innerHeight;
    tip.style.left = `${Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.max(4, below ? clientY + 14 : clientY - tip.offsetHeight - 14)}px`;
  };
  plot.addEventListener("pointermove", (event) => event.pointerType !== "touch" && !event.buttons && show(event));
  plot.addEventListener("pointerleave", hideTooltip);
  if (onTap) plot.addEventListener("click", show);
}

// `actions` has select(stop), zoom(x, x), unzoom() and the flag `zoomed`.
function addPointer(plot, stops, actions) {
  const brush = plot.appendChild(element("div", { className: "brush", hidden: true }));
  let start, waiting;
  const dragged = (event) => start && Math.abs(event.clientX - start.clientX) >= (LEAST_DRAG[event.pointerType] ?? LEAST_DRAG.other);
  const end = () => {
    start = null;
    brush.hidden = true;
  };
  plot.addEventListener("pointerdown", (event) => {
    if (event.button || !event.isPrimary) return end();
    start = event;
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    brush.hidden = !dragged(event);
    if (brush.hidden) return;
    const { left, right } = plot.getBoundingClientRect();
    brush.style.left = `${Math.max(0, Math.min(start.clientX, event.clientX) - left)}px`;
    brush.style.right = `${Math.max(0, right - Math.max(start.clientX, event.clientX))}px`;
  });
  plot.addEventListener("pointercancel", end); // The browser took a swipe, to scroll.
  plot.addEventListener("pointerup", (event) => {
    if (!start) return;
    const [from, isDrag] = [pointerX(plot, start), dragged(event)];
    end();
    if (isDrag) return actions.zoom(...[from, pointerX(plot, event)].sort(ascending));
    if (!stops.length) return;
    const select = () => plot.isConnected && actions.select(nearest(stops, from));
    clearTimeout(waiting);
    // A selection scrolls the page, so wait out a double click where that has a zoom to undo.
    if (actions.zoomed && event.pointerType === "mouse") waiting = setTimeout(select, DOUBLE_CLICK_MS);
    else select();
  });
  plot.addEventListener("dblclick", () => {
    clearTimeout(waiting);
    if (actions.zoomed) actions.unzoom();
  });
}

// Here `actions` also has current(), which is the selected stop, and the commits' `span`.
function addKeys(plot, stops, actions) {
  const scale = (by) => {
    const [first, last] = actions.span;
    const [centre, reach] = [actions.current().commit, Math.max(1, (by * (last - first)) / 2)];
    actions.zoom(centre - reach, centre + reach);
  };
  const moves = {
    ArrowLeft: (x) => stops.findLast((stop) => stop.x < x) ?? stops[0],
    ArrowRight: (x) => stops.find((stop) => stop.x > x) ?? stops.at(-1),
    Home: () => stops[0],
    End: () => stops.at(-1),
    Enter: (x) => nearest(stops, x),
  };
  const zooms = { "+": () => scale(0.5), "=": () => scale(0.5), "-": () => scale(2), 0: actions.unzoom };
  plot.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (moves[event.key] && stops.length) actions.select(moves[event.key](actions.current().x), { stepping: true });
    else if (zooms[event.key]) zooms[event.key]();
    else return;
    event.preventDefault();
  });
}
