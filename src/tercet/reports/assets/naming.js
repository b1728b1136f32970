// The dialog in which an action is named: one of the classes by a few letters, or a new one.
const MOST_CHOICES = 8, naming = byId("naming"), newFields = [...byId("new").querySelectorAll("input")];
let choices = [], choice = 0, onNamed = null;

function askForName(then) {
  onNamed = then;
  byId("typed").value = "";
  [byId("known").hidden, byId("new").hidden] = [false, true];
  offer();
  naming.showModal();
}

function named(parts, isPhase) {
  naming.close();
  onNamed({ parts, is_phase: isPhase });
}

function offer() {
  const text = byId("typed").value.trim(), fits = matches(text, data.classes), uses = data.classes.map(() => 0);
  for (const { column } of segments) uses[column] += 1;
  const found = [...data.classes.keys()].filter((column) => fits[column]).sort((a, b) => uses[b] - uses[a]);
  choices = found.slice(0, MOST_CHOICES).map((column) => {
    const { words, parts, further } = data.classes[column];
    return { words, take: () => named(further ? parts.slice(1) : parts, Boolean(further)) };
  });
  choices.push({ words: "A new action…", take: () => describeNew(text) });
  if (text) choices.push({ words: `A new phase: ${text}`, take: () => named([text], true) });
  highlight(0);
}

function describeNew(text) {
  const words = text.split(/\s+/), last = newFields.length - 1;
  newFields.forEach((field, place) => (field.value = (place < last ? words[place] : words.slice(last).join(" ")) ?? ""));
  [byId("known").hidden, byId("new").hidden] = [true, false];
  newFields[0].focus();
}

function highlight(place) {
  choice = (place + choices.length) % choices.length;
  byId("choices").replaceChildren(...choices.map(({ words, take }, number) => {
    const item = Object.assign(element("li", "", words), { id: `choice-${number}`, onclick: take });
    item.setAttribute("role", "option");
    item.setAttribute("aria-selected", number === choice);
    return item;
  }));
  byId("typed").setAttribute("aria-activedescendant", `choice-${choice}`);
}

byId("typed").addEventListener("input", offer);
byId("typed").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) event.preventDefault(), highlight(choice + step);
});
byId("known").addEventListener("submit", (event) => (event.preventDefault(), choices[choice].take()));
byId("new").addEventListener("submit", (event) => (event.preventDefault(), named(newFields.map(({ value }) => value), false)));
naming.addEventListener("click", (event) => event.target === naming && naming.close());
