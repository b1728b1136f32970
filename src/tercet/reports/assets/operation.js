// A report's page of one operation.
const LEAST_PERCENT = 5;
segments = ["predicted", "true"].flatMap((kind) =>
  data[kind].map(([column, start, end, percent]) => ({ kind, column, start, end, percent })));
hooks.describe = ({ kind, percent }) => (kind === "true" ? ", as labelled" : `, ${percent}% sure`);
hooks.decorateRow = (row) => row.kind === "true" && row.box.append(...data.unlabelled.map((span) => band("blank", span)));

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
    box.append(element("span", "", data.classes.find(({ name }) => name === action)?.lane ?? action));
    Object.assign(box.style, { left: `${100 * x}%`, top: `${100 * y}%`, width: `${100 * w}%`, height: `${100 * h}%` });
    return box;
  }));
  if (!boxes.length) return;
  const scale = Math.min(video.clientWidth / video.videoWidth, video.clientHeight / video.videoHeight);
  Object.assign(layer.style, { width: `${scale * video.videoWidth}px`, height: `${scale * video.videoHeight}px` });
}

watchers.push(() => {
  showBoxes();
  const hidden = data.hidden.find((span) => within([span])), row = frameRow();
  const gap = hidden ? `This part of the video is hidden: ${hidden[2]}.` : row === null ? "There is no picture here." : "";
  listGoing(byId("going"), goingOn("predicted"), gap || "No action is found here.");
  Object.assign(byId("cover"), { hidden: !gap || !video || video.hidden, textContent: gap });
  const top = gap ? [] : data.top[row].map((column, rank) => [column, data.percent[row][rank]]);
  byId("top").replaceChildren(...top.filter(([, percent]) => percent >= LEAST_PERCENT).map(([column, percent]) => {
    const item = element("li", `c${data.classes[column].colour}`);
    item.append(element("span", "", data.classes[column].words), element("b", "number", `${percent}%`), element("i", "meter"));
    item.style.setProperty("--share", `${percent}%`);
    return item;
  }));
  byId("top-title").hidden = !byId("top").children.length;
  if (data.unlabelled) {
    listGoing(byId("truth"), goingOn("true"), hidden ? "Hidden" : within(data.unlabelled) ? "Not labelled here" : "No action");
  }
});

function filter() {
  const text = byId("filter").value, wanted = matches(text, data.classes);
  const shown = segments.filter(({ column }) => wanted[column]), found = shown.filter(({ kind }) => kind === "predicted");
  for (const row of document.querySelectorAll("[data-class]")) row.hidden = !wanted[row.dataset.class];
  byId("matches").textContent = text.trim() ? `Found ${counted(found.length, "time")}` : "";
  layOut(shown);
}

// A page that is opened from disk may not load a track's file, so the cues come with the page.
function addSubtitles() {
  const subtitles = video.addTextTrack("subtitles", "Actions", "en");
  const seconds = (stamp) => stamp.split(":").reduce((total, field) => 60 * total + Number(field), 0);
  for (const [times, ...lines] of data.subtitles.trim().split("\n\n").slice(1).map((cue) => cue.split("\n"))) {
    subtitles.addCue(new VTTCue(...times.split(" --> ").map(seconds), lines.join("\n")));
  }
}

document.addEventListener("click", (event) => {
  const timed = event.target.closest("[data-time]"), named = event.target.closest("#totals .link");
  if (event.target.segment) seek(event.target.segment.start);
  else if (timed) seek(Number(timed.dataset.time)), document.querySelector(".stage").scrollIntoView();
  else if (track.contains(event.target)) seek(timeAt(event.clientX));
  else if (named) (byId("filter").value = byId("filter").value === named.textContent ? "" : named.textContent), filter();
});
byId("subtitles").href = URL.createObjectURL(new Blob([data.subtitles], { type: "text/vtt" }));
byId("filter").addEventListener("input", filter);
byId("show-boxes")?.addEventListener("change", showBoxes);
byId("maps")?.addEventListener("change", (event) => {
  for (const image of document.querySelectorAll("[data-map]")) image.src = image.dataset[event.target.checked ? "map" : "plain"];
});
video?.addEventListener("loadedmetadata", showBoxes);
addEventListener("resize", showBoxes);
addEventListener("pageshow", () => setTimeout(() => byId("filter").value && filter())); // Back puts the text in again.

byId("bands").append(...data.unscored.map((span) => band("blank", span)), ...data.hidden.map((span) => band("left-out hatched", span)));
if (video) addSubtitles();
layOut();
seek(timeInAddress());
