// The video, on the operation's clock. It may come in several pieces, each with the time at which it starts.
const video = byId("video"), watchers = [];
let now = 0, piece = null;

function moveTo(seconds) {
  const before = now;
  now = Math.min(Math.max(seconds, 0), data.duration);
  for (const watcher of watchers) watcher(before);
}

function seek(seconds, playing = video && !video.paused) {
  moveTo(seconds);
  reveal(now);
  if (!video) return;
  const wanted = data.pieces.findLast(({ start }) => start <= now) ?? data.pieces[0];
  if (wanted !== piece) {
    video.src = (piece = wanted).url;
    video.hidden = false;
    byId("no-video").hidden = true;
    if (playing) video.play().catch(() => {}); // A further seek may interrupt it.
  }
  video.currentTime = now - piece.start;
}

const nextPiece = () => data.pieces[data.pieces.indexOf(piece) + 1];
video?.addEventListener("timeupdate", () => video.readyState && !video.seeking && moveTo(piece.start + video.currentTime));
video?.addEventListener("ended", () => nextPiece() && seek(nextPiece().start, true));
video?.addEventListener("error", () => ([video.hidden, byId("no-video").hidden] = [true, false]));

const timeInAddress = () => Number(new URLSearchParams(location.hash.slice(1)).get("t") ?? data.opening) || 0;
addEventListener("hashchange", () => seek(timeInAddress()));
