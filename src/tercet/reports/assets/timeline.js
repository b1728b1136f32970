// The timeline. A segment is { kind, column, start, end }, where kind is "predicted" or "true", and column its class.
const [track, scroller, ruler] = ["track", "scroller", "ruler"].map(byId);
const ROW_PX = 24, LANE_EDGES_PX = 9, LABEL_FROM_PX = 34, LETTER_PX = 6.2, MOST_PX_PER_S = 80, MOST_TRACK_PX = 4e6;
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200];
const hooks = { describe: () => "", decorate() {}, decorateRow() {} };
let segments = [], rows = [], zoom = 1, leftmost = 0;

const share = (seconds) => `${(100 * seconds) / data.duration}%`;
const within = (spans, time = now) => spans.some(([start, end]) => start <= time && time < end);
const pixelsPerSecond = () => track.clientWidth / data.duration;
const timeAt = (x) => Math.min(Math.max((x - track.getBoundingClientRect().left) / pixelsPerSecond(), 0), data.duration);
const goingOn = (kind) => segments.filter((each) => each.kind === kind && each.start <= now && now < each.end);

function band(className, [start, end]) {
  const box = element("div", `band ${className}`);
  Object.assign(box.style, { left: share(start), width: share(end - start) });
  return box;
}

function addLane(name, laneRows) {
  const box = element("div", "lane"), label = element("div", "", name);
  box.append(...laneRows);
  label.style.height = `${laneRows.length * ROW_PX + LANE_EDGES_PX}px`;
  byId("names").append(label);
  byId("lanes").append(box);
}

// Gives each lane as few rows as keep its segments apart. A lane with none takes no room.
function layOut(shown = segments) {
  const order = [...new Set([...data.classes].sort((a, b) => !a.further - !b.further).map(({ lane }) => lane))];
  const lanes = new Map(order.map((name) => [name, { predicted: [], true: [] }]));
  for (const segment of [...shown].sort((a, b) => a.start - b.start)) {
    const own = lanes.get(data.classes[segment.column].lane)[segment.kind];
    (own.find((row) => row.at(-1).end <= segment.start) ?? own[own.push([]) - 1]).push(segment);
  }
  rows = [];
  for (const id of ["names", "lanes"]) byId(id).replaceChildren();
  for (const [name, kinds] of lanes) {
    const own = Object.entries(kinds).flatMap(([kind, packed]) => packed.map((each) => newRow(name, kind, each)));
    if (own.length) addLane(name, own.map(({ box }) => box));
    rows.push(...own);
  }
  const verbs = new Map(shown.map(({ column }) => data.classes[column]).filter(({ verb }) => verb).map((c) => [c.verb, c.colour]));
  byId("legend").replaceChildren(...[...verbs].map(([verb, colour]) => {
    const item = element("span", "", verb);
    item.prepend(element("i", `swatch c${colour}`));
    return item;
  }));
  draw();
}

function newRow(lane, kind, own) {
  const row = { kind, segments: own, box: element("div", kind === "true" ? "row labels" : "row"), buttons: new Map() };
  row.box.setAttribute("role", "toolbar");
  row.box.setAttribute("aria-label", `${lane}, ${kind === "true" ? "labelled" : kind}`);
  row.box.addEventListener("keydown", (event) => moveAlong(row, event));
  hooks.decorateRow(row);
  return row;
}

function segmentButton(segment) {
  const { words, colour } = data.classes[segment.column], button = element("button", `segment c${colour} ${segment.kind}`);
  button.title = `${words}, ${clock(segment.start)} to ${clock(segment.end)}${hooks.describe(segment)}`;
  button.setAttribute("aria-label", button.title);
  button.segment = segment;
  Object.assign(button.style, { left: share(segment.start), width: share(segment.end - segment.start) });
  hooks.decorate(button, segment);
  return button;
}

// Only what is in view has a button, unless another covers its pixels, so a long operation costs no more than a short one.
function draw(kept = document.activeElement?.segment) {
  if (!track.clientWidth) return;
  const scale = pixelsPerSecond(), from = scroller.scrollLeft / scale, to = from + scroller.clientWidth / scale;
  const step = TICKS_S.find((each) => each * scale >= 80) ?? TICKS_S.at(-1), ticks = [];
  for (let time = Math.floor(from / step) * step; time < to && (data.duration - time) * scale > 45; time += step) {
    ticks.push(element("span", "", clock(time)));
    ticks.at(-1).style.left = share(time);
  }
  ruler.replaceChildren(...ticks);
  for (const row of rows) {
    // A row keeps one button even with nothing in view, so that the keyboard can reach it.
    const stop = row.segments.includes(kept) ? kept : row.segments.find(({ end }) => end > from) ?? row.segments.at(-1);
    const shown = new Set([stop]);
    let covered = -Infinity;
    for (const segment of row.segments) {
      const right = Math.max(segment.end * scale, segment.start * scale + 2);
      if (segment.end > from && segment.start < to && right >= covered + 0.5) shown.add(segment), (covered = right);
    }
    for (const [segment, button] of row.buttons) {
      if (!shown.has(segment)) button.remove(), row.buttons.delete(segment);
    }
    for (const segment of shown) {
      if (!row.buttons.has(segment)) row.buttons.set(segment, row.box.appendChild(segmentButton(segment)));
      const { short } = data.classes[segment.column], button = row.buttons.get(segment), label = short.join(" ");
      const room = (Math.min(segment.end, to) - Math.max(segment.start, from)) * scale;
      button.textContent = room >= LETTER_PX * label.length ? label : room >= LABEL_FROM_PX ? short.at(-1) : "";
      button.style.textIndent = `${Math.max(from - segment.start, 0) * scale + 4}px`;
      button.classList.toggle("narrow", room < 6);
      button.tabIndex = segment === stop ? 0 : -1;
    }
  }
}

function focusOn(segment) {
  reveal(segment.start);
  draw(segment);
  rows.find((row) => row.buttons.has(segment))?.buttons.get(segment).focus({ preventScroll: true });
}

function moveAlong(row, event) {
  const at = row.segments.indexOf(event.target.segment), last = row.segments.length - 1;
  const next = row.segments[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key]];
  if (next && !hooks.takesArrows) event.preventDefault(), focusOn(next);
}

function inView(seconds) {
  const x = seconds * pixelsPerSecond() - scroller.scrollLeft;
  return x >= 0 && x <= scroller.clientWidth;
}

function reveal(seconds) {
  if (!inView(seconds)) scrollToTime(seconds, 40);
}

// Puts a time so many pixels from the view's left edge.
function scrollToTime(seconds, x) {
  scroller.scrollLeft = seconds * pixelsPerSecond() - x;
  leftmost = scroller.scrollLeft / pixelsPerSecond();
}

// Zooms about a time, which stays where it is on the screen. By default, that is the focused segment or the playhead.
function setZoom(next, about) {
  const view = scroller.clientWidth, most = Math.min(data.duration * MOST_PX_PER_S, MOST_TRACK_PX) / view;
  const time = about ?? document.activeElement?.segment?.start ?? now;
  const x = inView(time) ? time * pixelsPerSecond() - scroller.scrollLeft : view / 2;
  zoom = Math.max(Math.min(next, Math.max(most, 4)), 1);
  track.style.width = `${100 * zoom}%`;
  scrollToTime(time, x);
  draw();
}

watchers.push((before) => {
  // The view turns the page as the playhead runs off it, and stays where it is if the reader has scrolled away.
  if (inView(before)) reveal(now);
  byId("now").textContent = clock(now);
  ruler.setAttribute("aria-valuetext", clock(now));
  ruler.setAttribute("aria-valuenow", now);
  byId("playhead").style.left = share(now);
});

function listGoing(list, going, otherwise) {
  list.replaceChildren(...going.map((segment) => {
    const { words, colour } = data.classes[segment.column], item = element("li", "", words);
    item.prepend(element("i", `swatch c${colour}`));
    item.append(element("span", "quiet", `, ${clock(segment.start)} to ${clock(segment.end)}`));
    return item;
  }));
  if (!going.length) list.append(element("li", "quiet", otherwise));
}

const isTyping = (event) => event.target.matches("input, select, textarea") && event.target.type !== "checkbox";
document.addEventListener("keydown", (event) => {
  const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
  if (factor && !isTyping(event) && !event.ctrlKey && !event.metaKey) setZoom(zoom * factor);
});
ruler.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -60, PageDown: 60, Home: -Infinity, End: Infinity }[event.key];
  if (step) event.preventDefault(), event.stopPropagation(), seek(now + step);
});
scroller.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  setZoom(zoom * (event.deltaY < 0 ? 1.25 : 0.8), timeAt(event.clientX));
}, { passive: false });
// A window of another width keeps the time at the left edge.
let viewWidth = scroller.clientWidth;
scroller.addEventListener("scroll", () => {
  if (viewWidth && scroller.clientWidth === viewWidth) leftmost = scroller.scrollLeft / pixelsPerSecond();
  draw();
});
new ResizeObserver(() => {
  if (scroller.clientWidth && scroller.clientWidth !== viewWidth) scroller.scrollLeft = leftmost * pixelsPerSecond();
  viewWidth = scroller.clientWidth;
  draw();
}).observe(scroller);
byId("zoom-in").addEventListener("click", () => setZoom(zoom * 2));
byId("zoom-out").addEventListener("click", () => setZoom(zoom / 2));
byId("zoom-fit").addEventListener("click", () => setZoom(1));
