// The table of all operations, which can be searched, sorted, and asked about order.
const PAGE_ROWS = 25;
let sorting = { heading: "Operation", direction: 1 }, limit = PAGE_ROWS;

// An instrument's time is that of its actions, so only actions and phases are searched.
function meant(text) {
  const found = text.trim() ? matches(text, data.classes) : [];
  const kind = ["action", "phase"].find((each) => data.classes.some((own, n) => found[n] && own.kind === each));
  return kind ? found.map((fits, n) => fits && data.classes[n].kind === kind) : null;
}

function total(operation, wanted) {
  const own = operation.figures.filter(([column]) => wanted[column]), sum = (n) => own.reduce((all, each) => all + each[n], 0);
  return { seconds: sum(1), times: sum(2), first: own.length ? Math.min(...own.map((each) => each[3])) : null };
}

const link = (operation, text, time) =>
  operation.page ? Object.assign(element("a", "", text), { href: operation.page + (time === undefined ? "" : `#t=${time}`) }) : text;
const span = (heading, value) => ({ heading, value, show: (each) => clock(value(each)), number: true });
const moment = (heading, value) =>
  ({ heading, value, show: (each) => (value(each) === null ? "never" : link(each, clock(value(each)), value(each))), number: true });
const longest = (operation) => data.classes[operation.figures.find(([n]) => data.classes[n].kind === "action")?.[0]]?.words ?? "";

function answer(first, second) {
  if (first === null) return second === null ? "Neither is found" : "Only the second is found";
  return second === null ? "Only the first is found" : first < second ? "Yes" : "No";
}

function columnsAndRows() {
  const text = byId("filter").value.trim(), wanted = meant(text), [before, after] = ["before", "after"].map((id) => meant(byId(id).value));
  const named = (each) => each.name.toLowerCase().includes(text.toLowerCase());
  const found = data.operations.filter((each) => named(each) || (wanted && total(each, wanted).times));
  const columns = [{ heading: "Operation", value: (each) => each.name, show: (each) => link(each, each.name) }];
  columns.push(span("Length", (each) => each.observed));
  if (wanted) {
    columns.push(span("Time", (each) => total(each, wanted).seconds), moment("First at", (each) => total(each, wanted).first));
    columns.push({ heading: "How often", value: (each) => total(each, wanted).times, number: true });
  } else if (!before || !after) {
    columns.push(span("Nothing found for", (each) => each.idle), { heading: "Longest action", value: longest });
  }
  byId("matches").textContent = text ? `${found.length} of ${counted(data.operations.length, "operation")}` : "";
  byId("answer").textContent = byId("before").value.trim() && byId("after").value.trim() ? "No action that was found has those words." : "";
  if (before && after) {
    const [first, second] = [before, after].map((own) => (each) => total(each, own).first);
    const said = (each) => answer(first(each), second(each)), count = (word) => found.filter((each) => said(each) === word).length;
    columns.push({ heading: "In that order", value: said }, moment("The first at", first), moment("The second at", second));
    byId("answer").textContent = `Yes in ${count("Yes")}, no in ${count("No")}, of ${counted(found.length, "operation")}.`;
  }
  return [columns, found];
}

function show() {
  const [columns, found] = columnsAndRows(), { value } = columns.find(({ heading }) => heading === sorting.heading) ?? columns[0];
  const names = new Intl.Collator("en", { numeric: true }), keyed = found.map((each) => [value(each) ?? Number.MAX_VALUE, each]);
  keyed.sort(([a], [b]) => sorting.direction * (typeof a === "string" ? names.compare(a, b) : a - b));
  const focused = document.activeElement?.closest("th") && sorting.heading;
  byId("operations").tHead.rows[0].replaceChildren(...columns.map(({ heading, number }) => {
    const cell = element("th", number ? "number" : ""), button = cell.appendChild(element("button", "link", heading));
    if (heading === sorting.heading) cell.setAttribute("aria-sort", sorting.direction > 0 ? "ascending" : "descending");
    button.onclick = () => ((sorting = { heading, direction: heading === sorting.heading ? -sorting.direction : 1 }), show());
    if (heading === focused) queueMicrotask(() => button.focus());
    return cell;
  }));
  byId("operations").tBodies[0].replaceChildren(...keyed.slice(0, limit).map(([, each]) => {
    const row = element("tr", "");
    for (const [place, column] of columns.entries()) {
      const cell = row.appendChild(element(place ? "td" : "th", column.number ? "number" : ""));
      cell.dataset.heading = column.heading;
      cell.append((column.show ?? column.value)(each));
    }
    return row;
  }));
  byId("more").hidden = found.length <= limit;
}

for (const id of ["filter", "before", "after"]) byId(id).addEventListener("input", show);
byId("more").addEventListener("click", () => ((limit *= 4), show()));
addEventListener("pageshow", () => setTimeout(show)); // Back puts the text in again.
show();
