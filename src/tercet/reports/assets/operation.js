"use strict";
// Users' text reaches the page through textContent and attributes only, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [video, track, scroller, ruler] = ["video", "track", "scroller", "ruler"].map(byId);
const ROW_PX = 24, LANE_EDGES_PX = 9, LABEL_FROM_PX = 34, LETTER_PX = 6.2, MOST_PX_PER_S = 80, MOST_TRACK_PX = 4e6;
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200];
const rows = [];
let now = 0, zoom = 1, wanted = data.classes.map(() => true);

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function clock(seconds) {
  const whole = Math.floor(seconds + 1e-3), two = (n) => String(n).padStart(2, "0");
  return `${Math.floor(whole / 3600)}:${two(Math.floor(whole / 60) % 60)}:${two(whole % 60)}`;
}

const share = (seconds) => `${(100 * seconds) / data.duration}%`;
const within = (spans) => spans.some(([start, end]) => start <= now && now < end);

function buildTimeline() {
  for (const lane of data.lanes) {
    const box = element("div", "lane");
    for (const kind of ["predicted", "true"]) {
      for (const segments of lane[kind]) {
        const row = { kind, segments, box: element("div", kind === "true" ? "row labels" : "row"), buttons: new Map(), stop: null };
        row.box.setAttribute("role", "toolbar");
        row.box.ariaLabel = `${lane.name}, ${kind}`;
        row.box.addEventListener("keydown", (event) => moveAlong(row, event));
        rows.push(row);
        box.append(row.box);
      }
    }
    const name = element("div", "", lane.name);
    name.style.height = `${box.children.length * ROW_PX + LANE_EDGES_PX}px`;
    byId("names").append(name);
    track.append(box);
  }
  for (const [start, end] of data.hidden) {
    const span = element("div", "left-out hatched");
    Object.assign(span.style, { left: share(start), width: share(end - start) });
    track.append(span);
  }
}

function segmentButton(row, segment) {
  const [column, start, end, percent] = segment, { name, colour } = data.classes[column];
  const button = element("button", `segment c${colour} ${row.kind}`);
  button.title = `${name}, ${clock(start)} to ${clock(end)}, ${row.kind === "true" ? "true label" : `${percent}%`}`;
  button.ariaLabel = button.title;
  button.dataset.time = start;
  button.segment = segment;
  Object.assign(button.style, { left: share(start), width: share(end - start) });
  return button;
}

// Only what is in view has a button, and only one for each pixel, so a long operation costs no more than a short one.
function draw() {
  const scale = track.clientWidth / data.duration;
  const from = scroller.scrollLeft / scale, to = from + scroller.clientWidth / scale;
  const step = TICKS_S.find((each) => each * scale >= 80) ?? TICKS_S.at(-1), ticks = [];
  for (let time = Math.floor(from / step) * step; time < to && (data.duration - time) * scale > 55; time += step) {
    ticks.push(element("span", "", clock(time)));
    ticks.at(-1).style.left = share(time);
  }
  ruler.replaceChildren(...ticks);
  for (const row of rows) {
    const shown = new Set(row.stop && wanted[row.stop[0]] ? [row.stop] : []);
    let covered = -Infinity;
    for (const segment of row.segments) {
      const [column, start, end] = segment;
      if (wanted[column] && end > from && start < to && end * scale > covered) {
        shown.add(segment);
        covered = Math.max(end * scale, start * scale + 2) + 1;
      }
    }
    for (const [segment, button] of row.buttons) {
      if (!shown.has(segment)) button.remove(), row.buttons.delete(segment);
    }
    const [tabStop] = shown;
    for (const segment of shown) {
      if (!row.buttons.has(segment)) row.buttons.set(segment, row.box.appendChild(segmentButton(row, segment)));
      const { parts } = data.classes[segment[0]], button = row.buttons.get(segment);
      const said = (parts.length > 1 ? parts.slice(1) : parts).filter((part) => part !== "?");
      const label = said.join(" ") || "in view", room = (segment[2] - segment[1]) * scale;
      button.textContent = room >= LETTER_PX * label.length ? label : room >= LABEL_FROM_PX ? said.at(-1) ?? "" : "";
      button.tabIndex = segment === tabStop ? 0 : -1;
    }
  }
}

function moveAlong(row, event) {
  const segments = row.segments.filter(([column]) => wanted[column]), at = segments.indexOf(event.target.segment);
  const next = segments[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: segments.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  row.stop = next;
  draw();
  row.buttons.get(next).focus();
}

function frameRow() {
  const frame = Math.floor((now + 1e-3) * data.fps);
  let low = 0, high = data.frames.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    data.frames[middle] < frame ? (low = middle + 1) : (high = middle);
  }
  return data.frames[low] === frame ? low : null;
}

// Boxes are fractions of the picture, which the player centres within its own box.
function showBoxes() {
  const row = frameRow(), layer = byId("boxes");
  const boxes = byId("show-boxes")?.checked && video.videoWidth && row !== null ? data.boxes[row] : [];
  layer.replaceChildren(...boxes.map(({ action, x, y, w, h }) => {
    const box = element("div", x + w / 2 > 0.5 ? "box right" : "box");
    box.append(element("span", "", action));
    Object.assign(box.style, { left: `${100 * x}%`, top: `${100 * y}%`, width: `${100 * w}%`, height: `${100 * h}%` });
    return box;
  }));
  if (!boxes.length) return;
  const scale = Math.min(video.clientWidth / video.videoWidth, video.clientHeight / video.videoHeight);
  Object.assign(layer.style, { width: `${scale * video.videoWidth}px`, height: `${scale * video.videoHeight}px` });
}

function goingOn(kind) {
  return rows.filter((row) => row.kind === kind).flatMap(({ segments }) => segments)
    .filter(([, start, end]) => start <= now && now < end).map(([column]) => data.classes[column]);
}

function showNow() {
  showBoxes();
  byId("now").textContent = ruler.ariaValueText = clock(now);
  ruler.ariaValueNow = now;
  byId("playhead").style.left = share(now);
  const hidden = data.hidden.find((span) => within([span]));
  const row = frameRow(), top = row === null || hidden ? [] : data.top[row];
  byId("top").replaceChildren(...top.map((column, rank) => {
    const item = element("li", `c${data.classes[column].colour}`), percent = `${data.percent[row][rank]}%`;
    item.append(element("span", "", data.classes[column].name), element("b", "number", percent), element("i", "meter"));
    item.style.setProperty("--share", percent);
    return item;
  }));
  const further = goingOn("predicted").filter((each) => each.further).map(({ parts }) => parts.join(": "));
  byId("top-note").textContent =
    hidden ? `This part of the video is hidden: ${hidden[2]}.` : row === null ? "No frame was scored here." : further.join(", ");
  if (data.labelled) {
    const going = goingOn("true").map(({ name }) => name);
    const texts = going.length ? going : [hidden ? "Hidden" : within(data.labelled) ? "No action" : "Not labelled"];
    byId("truth").replaceChildren(...texts.map((text) => element("li", going.length ? "" : "quiet", text)));
  }
}

function follow(seconds) {
  now = Math.min(Math.max(seconds, 0), data.duration);
  const x = (now / data.duration) * track.clientWidth;
  if (x < scroller.scrollLeft || x > scroller.scrollLeft + scroller.clientWidth) scroller.scrollLeft = x - 40;
  showNow();
}

function seek(seconds) {
  follow(seconds);
  if (video) video.currentTime = now;
}

// Zooms about a point, given in pixels from the view's left edge; by default, the playhead.
function setZoom(next, about) {
  const view = scroller.clientWidth, most = Math.min(data.duration * MOST_PX_PER_S, MOST_TRACK_PX) / view;
  const place = about === undefined ? now / data.duration : (scroller.scrollLeft + about) / track.clientWidth;
  zoom = Math.max(Math.min(next, Math.max(most, 4)), 1);
  track.style.width = `${100 * zoom}%`;
  scroller.scrollLeft = place * track.clientWidth - (about ?? view / 2);
  draw();
}

function filter(text) {
  const query = text.trim().toLowerCase(), words = query.split(/\s+/).map((word) => word.split("*"));
  const holds = (name, pieces) => {
    let at = 0;
    return pieces.every((piece) => (at = name.indexOf(piece, at)) >= 0 && ((at += piece.length), true));
  };
  const exact = data.classes.some(({ name }) => name === query);
  wanted = data.classes.map(({ name }) => (exact ? name === query : words.every((pieces) => holds(name, pieces))));
  for (const row of document.querySelectorAll("[data-class]")) row.hidden = !wanted[row.dataset.class];
  const count = rows.filter(({ kind }) => kind === "predicted").flatMap(({ segments }) => segments)
    .filter(([column]) => wanted[column]).length;
  byId("matches").textContent = query ? `${count} predicted segments match` : "";
  draw();
}

document.addEventListener("click", (event) => {
  const timed = event.target.closest("[data-time]"), box = track.getBoundingClientRect();
  if (timed) seek(Number(timed.dataset.time));
  else if (track.contains(event.target)) seek(((event.clientX - box.left) / box.width) * data.duration);
  else if (event.target.matches("#totals .link")) {
    const name = event.target.textContent;
    filter((byId("filter").value = byId("filter").value === name ? "" : name));
  }
  if (timed?.matches(".still")) scrollTo({ top: 0 });
});
document.addEventListener("keydown", (event) => {
  const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
  if (factor && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) setZoom(zoom * factor);
});
ruler.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -60, PageDown: 60, Home: -Infinity, End: Infinity }[event.key];
  if (step) event.preventDefault(), seek(now + step);
});
scroller.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  setZoom(zoom * (event.deltaY < 0 ? 1.25 : 0.8), event.clientX - scroller.getBoundingClientRect().left);
}, { passive: false });
scroller.addEventListener("scroll", draw);
addEventListener("resize", () => (draw(), showBoxes()));
byId("show-boxes")?.addEventListener("change", showBoxes);
video?.addEventListener("loadedmetadata", showBoxes);
byId("zoom-in").addEventListener("click", () => setZoom(zoom * 2));
byId("zoom-out").addEventListener("click", () => setZoom(zoom / 2));
byId("zoom-fit").addEventListener("click", () => setZoom(1));
byId("filter").addEventListener("input", (event) => filter(event.target.value));
byId("maps")?.addEventListener("change", (event) => {
  for (const image of document.querySelectorAll("[data-map]")) image.src = image.dataset[event.target.checked ? "map" : "plain"];
});
video?.addEventListener("timeupdate", () => follow(video.currentTime));
const showMissing = () => ([video.hidden, byId("no-video").hidden] = [true, false]);
video?.addEventListener("error", showMissing);
if (video?.error) showMissing();

buildTimeline();
draw();
seek(Number(new URLSearchParams(location.hash.slice(1)).get("t")) || 0);
