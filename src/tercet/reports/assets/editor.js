// The editor. The page shows only what the server has saved: an edit is sent, and the answer is drawn.
const SPEEDS = [0.5, 1, 2, 4, 8], NEW_S = 5, EDGE_PX = 8, DRAG_PX = 4, POLL_MS = 2000;
let state, chosenId = null, span = null, queue = Promise.resolve(), unsaved = 0;

const chosen = () => segments.find(({ id }) => id === chosenId);
const isConfirmed = ({ start, end }) => state.confirmed.some(([from, to]) => from <= start && end <= to);
hooks.takesArrows = true;
hooks.describe = (segment) => (segment.accepted || isConfirmed(segment) ? ", a label" : ", a draft");
hooks.decorate = (button, segment) => {
  button.classList.toggle("done", segment.accepted || isConfirmed(segment));
  button.classList.toggle("chosen", segment.id === chosenId);
  button.addEventListener("focus", () => choose(segment.id));
};

function tell(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, className: failed ? "failed" : "quiet" });
}

function take(next) {
  if (next.revision === undefined || next.revision < (state?.revision ?? 0)) return;
  const hadFocus = document.activeElement?.segment;
  state = next;
  data.classes = state.classes;
  segments = state.segments.map((each) => ({ ...each, kind: "predicted" })).sort((a, b) => a.start - b.start || a.column - b.column);
  layOut();
  if (hadFocus && chosen() && inView(chosen().start)) focusOn(chosen());
  byId("progress").textContent = `${clock(state.confirmed.reduce((all, [start, end]) => all + end - start, 0))} confirmed`;
  showChoice();
  moveTo(now);
}

function showChoice() {
  const own = chosen(), bands = [["blank", data.unpictured], ["confirmed", state.confirmed], ["hatched", state.outside], ["selected", span ? [span] : []]];
  byId("bands").replaceChildren(...bands.flatMap(([name, spans]) => spans.map((each) => band(name, each))));
  byId("of-segment").textContent = own ? `${data.classes[own.column].words}, ${clock(own.start)} to ${clock(own.end)}` : "No segment is chosen";
  byId("of-span").textContent = span ? `The span from ${clock(span[0])} to ${clock(span[1])}` : "No span is chosen";
  for (const button of document.querySelectorAll("[data-command]")) button.disabled = !isPossible(button.dataset.command);
  for (const button of document.querySelectorAll(".segment")) button.classList.toggle("chosen", button.segment.id === chosenId);
  document.querySelector("[data-command=accept]").firstChild.textContent = own?.accepted ? "Withdraw it" : "Accept";
}

const choose = (id) => ((chosenId = id), showChoice());
const select = (start, end) => ((span = end > start ? [start, end] : null), showChoice());

async function refresh() {
  const answer = await fetch(`${data.number}/state?revision=${state.revision}`);
  if (answer.ok) take(await answer.json());
}

// Edits go one at a time, so that each is made on what the one before left. `describe` is asked when its turn comes.
function send(describe) {
  unsaved += 1;
  tell("Saving…");
  queue = queue.then(async () => {
    try {
      const known = new Set(segments.map(({ id }) => id)), edit = { ...describe(), revision: state.revision };
      const answer = await fetch(`${data.number}/edit`, { method: "POST", body: JSON.stringify(edit), keepalive: true });
      if (!answer.ok) return tell(`Not saved. ${await answer.text()}`, true), await refresh(), layOut();
      take(await answer.json());
      if (edit.kind === "add" || edit.kind === "split") {
        choose(state.segments.findLast(({ id }) => !known.has(id)).id);
        if (!naming.open) focusOn(chosen());
      }
      tell(unsaved > 1 ? "Saving…" : "Saved");
    } catch {
      tell("Not saved: the review has stopped. Start it again, and open the address that it prints.", true);
      layOut();
    } finally {
      unsaved -= 1;
    }
  });
}

function editChosen(kind, details = () => ({})) {
  const id = chosenId;
  send(() => ({ kind, id, ...details(segments.find((each) => each.id === id) ?? {}) }));
}

function editSpan(kind) {
  const [start, end] = span;
  send(() => ({ kind, start, end }));
}

function editAtPlayhead(kind, details) {
  const time = now;
  editChosen(kind, (own) => details(own, time));
}

function step(direction) {
  const at = segments.indexOf(chosen());
  const fresh = direction > 0 ? segments.find(({ end }) => end > now) : segments.findLast(({ start }) => start <= now);
  const next = at < 0 ? fresh : segments[at + direction];
  if (next) seek(next.start), choose(next.id), focusOn(next);
}

function changeSpeed(direction) {
  video.playbackRate = video.defaultPlaybackRate = SPEEDS[SPEEDS.indexOf(video.defaultPlaybackRate) + direction] ?? video.playbackRate;
  byId("speed").textContent = `${video.playbackRate}×`;
}

async function nextSuggestion() {
  await queue;
  const all = await (await fetch("suggestions")).json(), here = all.findIndex(({ page }) => location.href.endsWith(`/${page}`));
  all.length ? location.assign(all[(here + 1) % all.length].page) : tell("Everything is confirmed.");
}

const OF_SEGMENT = {
  accept: () => editChosen("accept"),
  delete: () => editChosen("delete"),
  relabel() {
    const id = chosenId;
    askForName((name) => (choose(id), editChosen("relabel", () => name)));
  },
  split: () => editAtPlayhead("split", (_, time) => ({ start: time })),
  begin: () => editAtPlayhead("move", ({ end }, time) => ({ start: time, end })),
  end: () => editAtPlayhead("move", ({ start }, time) => ({ start, end: time })),
};
const OF_SPAN = Object.fromEntries(["confirm", "unconfirm", "outside", "inside"].map((kind) => [kind, () => editSpan(kind)]));
const COMMANDS = {
  ...OF_SEGMENT,
  ...OF_SPAN,
  add() {
    const [start, end] = span && span[0] <= now && now <= span[1] ? span : [now, now + NEW_S];
    askForName((name) => send(() => ({ kind: "add", start, end, ...name })));
  },
  from: () => select(now, span && span[1] > now ? span[1] : Math.min(now + 1, data.duration)),
  to: () => select(span && span[0] < now ? span[0] : state.confirmed.findLast(([, end]) => end < now)?.[1] ?? 0, now),
  play: () => (video.paused ? video.play().catch(() => {}) : video.pause()),
  slower: () => changeSpeed(-1),
  faster: () => changeSpeed(1),
  undo: () => send(() => ({ kind: "undo" })),
  suggestion: nextSuggestion,
};
const isPossible = (name) => (name in OF_SEGMENT ? Boolean(chosen()) : name in OF_SPAN ? Boolean(span) : name !== "undo" || state.undoable);
const KEYS = new Map([...document.querySelectorAll("[data-command]")].map((each) => [each.getAttribute("aria-keyshortcuts").toLowerCase(), each.dataset.command]));

document.addEventListener("keydown", (event) => {
  const key = { " ": "space", Backspace: "delete" }[event.key] ?? event.key.toLowerCase(), plain = !event.ctrlKey && !event.metaKey && !event.altKey;
  if (naming.open || isTyping(event) || !(plain || key === "z")) return;
  const name = KEYS.get(event.shiftKey ? `shift+${key}` : key), arrow = { arrowleft: -1, arrowright: 1 }[key], hop = { j: -1, k: 1 }[key];
  if (name || arrow || hop) event.preventDefault();
  if (name && (isPossible(name) || (name === "undo" && unsaved))) COMMANDS[name]();
  else if (arrow) seek(Math.round(now) + arrow * (event.shiftKey ? 10 : 1));
  else if (hop) step(hop);
  else if (key === "escape") (chosenId = null), select(0, 0);
});
document.addEventListener("keyup", (event) => event.key === " " && !naming.open && event.preventDefault()); // Or it clicks.
document.addEventListener("click", (event) => {
  COMMANDS[event.target.closest("[data-command]")?.dataset.command]?.();
  if (event.target.segment && !event.detail) seek(event.target.segment.start);
});

// A drag moves a segment or one of its ends, or else chooses a span. Without one, it is a click.
track.addEventListener("pointerdown", (down) => {
  const button = down.target, segment = button.segment, box = button.getBoundingClientRect(), edge = Math.min(EDGE_PX, box.width / 3);
  const [movesStart, movesEnd] = [down.clientX < box.right - edge, down.clientX > box.left + edge], from = timeAt(down.clientX);
  const listening = new AbortController(), options = { signal: listening.signal }, tenths = (time) => Math.round(10 * time) / 10;
  let moved = null;
  if (down.button) return;
  addEventListener("pointermove", (event) => {
    if (!moved && Math.abs(event.clientX - down.clientX) < DRAG_PX) return;
    const to = timeAt(event.clientX);
    if (!segment) return select(...(moved = [Math.min(from, to), Math.max(from, to)].map(tenths)));
    moved = [movesStart ? tenths(segment.start + to - from) : segment.start, movesEnd ? tenths(segment.end + to - from) : segment.end];
    Object.assign(button.style, { left: share(moved[0]), width: share(Math.max(moved[1] - moved[0], 0)) });
    seek(moved[movesStart ? 0 : 1]);
  }, options);
  addEventListener("pointercancel", () => (listening.abort(), layOut()), options);
  addEventListener("pointerup", () => {
    listening.abort();
    if (segment) choose(segment.id);
    if (segment && moved) editChosen("move", () => ({ start: moved[0], end: moved[1] }));
    else seek(moved ? moved[0] : from);
  }, options);
});

watchers.push(() => {
  const outside = within(state.outside), looking = span && within([span]);
  listGoing(byId("going"), goingOn("predicted"), within(state.confirmed) ? "No action" : "No segment here");
  Object.assign(byId("cover"), { hidden: !outside || looking, textContent: "Outside the body. To look at it, choose a span here." });
});
for (const name of ["play", "pause"]) {
  video.addEventListener(name, () => (document.querySelector("[data-command=play]").firstChild.textContent = video.paused ? "Play" : "Pause"));
}
// Asking for one byte of the next piece has the server encode it meanwhile.
video.addEventListener("loadeddata", () => nextPiece() && fetch(nextPiece().url, { headers: { Range: "bytes=0-0" } }).catch(() => {}));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
setInterval(() => unsaved || document.hidden || refresh().catch(() => {}), POLL_MS);

function openAddress() {
  const end = Number(new URLSearchParams(location.hash.slice(1)).get("end")), start = timeInAddress();
  seek(start);
  if (!end) return;
  select(start, Math.min(end, data.duration));
  setZoom(data.duration / (2 * Math.max(end - start, 10)));
  scrollToTime((start + end) / 2, scroller.clientWidth / 2);
}

addEventListener("hashchange", openAddress);
take(data.state);
openAddress();
