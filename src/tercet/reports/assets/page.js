"use strict";
// Users' text reaches a page through textContent and attributes only, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function clock(seconds) {
  const whole = Math.floor(seconds + 1e-3), minutes = Math.floor(whole / 60), two = (n) => String(n).padStart(2, "0");
  return `${minutes >= 60 ? `${Math.floor(minutes / 60)}:${two(minutes % 60)}` : minutes}:${two(whole % 60)}`;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const wordsIn = (text) => text.toLowerCase().split(/[\s/_,*-]+/).filter(Boolean);

// Which classes a search means. A word that is some class's whole word must be matched whole, so that "grasp" does
// not find every grasper. Any other may be the beginning of one.
function matches(text, classes) {
  const exact = classes.map(({ name, words }) => [name, words.toLowerCase()].includes(text.trim().toLowerCase()));
  if (exact.includes(true)) return exact;
  const own = classes.map(({ name, words }) => wordsIn(`${name} ${words}`)), known = new Set(own.flat());
  const fits = (asked, word) => (known.has(asked) ? word === asked : word.startsWith(asked));
  return own.map((words) => wordsIn(text).every((asked) => words.some((word) => fits(asked, word))));
}
