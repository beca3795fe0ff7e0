const data = JSON.parse(document.getElementById("data").textContent), PAGE = 50;
const { earnings, priceName, customers } = data.words;
const format = options => new Intl.NumberFormat("en-US", options).format;
const amount = format({ maximumSignificantDigits: 10 }), whole = format({ maximumFractionDigits: 0 });
const percent = format({ style: "percent" }), digits = format({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const figure = value => !value ? "0" : Math.abs(value) >= 100 ? whole(value) : digits(value);
const figures = [[customers, whole], ["sales", whole], ["list " + priceName, amount], ["best " + priceName, amount],
  ["p_best", percent], ["gain", figure], ["low", figure], ["high", figure], ["p_gain", percent], ["total gain", figure]];
const columns = [...data.names.map(name => [name, String]), ...figures], labelled = data.names.length;
const rows = data.labels.map((labels, group) => (
  { group, cells: [...labels, ...data.figures[group]], text: labels.join(" ").toLowerCase() }));
const state = { column: columns.length - 1, sign: -1, page: 0, open: new Set() };
const [search, previous, next, count, table] = ["search", "previous", "next", "count", "groups"].map(id => document.getElementById(id));

// A phone has room for the labels, the two prices and the total gain.
const kind = at => (at < labelled ? "label" : "") + (at < data.by || [2, 3, 9].includes(at - labelled) ? "" : " wide");

function add(parent, tag, text = "", attributes = {}) {
  const svg = tag === "svg" || parent instanceof SVGElement;
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return parent.appendChild(node);
}

function plot(parent, prices, mean, low, high, list, best) {
  const svg = add(parent, "svg", "", { viewBox: "0 0 440 270", role: "img", "aria-label": `${earnings} by ${priceName}, with a 90% band` });
  const scale = (least, most, from, to) => value => most > least ? from + (to - from) * (value - least) / (most - least) : (from + to) / 2;
  const least = Math.min(0, ...low), most = Math.max(...high), last = prices.length - 1;
  const x = scale(prices[0], prices[last], 70, 415), y = scale(least, most, 225, 25);
  const points = values => values.map((value, at) => `${x(prices[at])},${y(value)}`);
  for (const value of [least, (least + most) / 2, most]) {
    add(svg, "line", "", { x1: 62, x2: 425, y1: y(value), y2: y(value), stroke: "#dde3ea" });
    add(svg, "text", figure(value), { x: 58, y: y(value) + 4, "text-anchor": "end" });
  }
  add(svg, "polygon", "", { points: [...points(high), ...points(low).reverse()].join(" "), fill: "#1f77b4", stroke: "#1f77b4", opacity: .2 });
  add(svg, "polyline", "", { points: points(mean).join(" "), fill: "none", stroke: "#1f77b4", "stroke-width": 2 });
  let labelledAt = -Infinity;
  prices.forEach((price, at) => {
    add(svg, "circle", "", { cx: x(price), cy: y(mean[at]), r: price === best ? 5 : 2.5, fill: price === best ? "#e06c00" : "#1f77b4" });
    if (x(price) - labelledAt > 48) add(svg, "text", amount(price), { x: labelledAt = x(price), y: 243, "text-anchor": "middle" });
  });
  if (list >= prices[0] && list <= prices[last]) {
    add(svg, "line", "", { x1: x(list), x2: x(list), y1: 20, y2: 228, stroke: "#556070", "stroke-dasharray": 4 });
  }
  add(svg, "text", earnings, { x: 5, y: 12 });
  add(svg, "text", `${priceName} (dashed: list, orange: best)`, { x: 242, y: 263, "text-anchor": "middle" });
}

function detail(after, group) {
  const [prices, visitors, sales, offered, mean, low, high, chance] = data.curves[group], [, , list, best] = data.figures[group];
  const row = add(after.parentNode, "tr", "", { class: "detail" });
  after.after(row);
  const cell = add(add(row, "td", "", { colspan: columns.length }), "div"), plots = add(cell, "div", "", { class: "plots" });
  plot(plots, prices, mean, low, high, list, best);
  const own = add(add(plots, "div", "", { class: "scroll" }), "table", "", { class: "curve" }), head = add(own, "tr");
  for (const name of [priceName, customers, "sales", earnings.split(" ")[0], "low", "high", "p_best"]) add(head, "th", name);
  prices.forEach((price, at) => {
    const line = add(own, "tr", "", { class: price === best ? "best" : "" });
    const texts = [whole(visitors[at]), whole(sales[at]), ...[mean, low, high].map(each => figure(each[at]))];
    for (const text of [amount(price), ...texts, offered[at] ? percent(chance[at]) : "retired"]) add(line, "td", text);
  });
  for (const note of data.notes[group] ?? []) add(cell, "p", data.texts[note], { class: "warning" });
}

function show() {
  const words = search.value.toLowerCase().split(/\s+/), found = rows.filter(row => words.every(word => row.text.includes(word)));
  const first = state.page * PAGE, body = table.tBodies[0];
  body.replaceChildren();
  for (const { group, cells } of found.slice(first, first + PAGE)) {
    const line = add(body, "tr");
    cells.forEach((value, at) => add(line, "td", at && value !== null ? columns[at][1](value) : "", { class: kind(at) }));
    const button = add(line.firstChild, "button", cells[0], { "aria-expanded": state.open.has(group) });
    button.onclick = () => {
      if (state.open.delete(group)) line.nextSibling.remove(); else { state.open.add(group); detail(line, group); }
      button.setAttribute("aria-expanded", state.open.has(group));
    };
    if (state.open.has(group)) detail(line, group);
  }
  count.textContent = found.length ? `${whole(first + 1)} to ${whole(Math.min(first + PAGE, found.length))} of ${whole(found.length)}` : "No group matches.";
  previous.disabled = !state.page;
  next.disabled = first + PAGE >= found.length;
}

function sort() {
  const { column, sign } = state, text = new Intl.Collator("en", { numeric: true }).compare;
  const compare = column < labelled ? text : (a, b) => a - b;
  rows.sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) => (a === null) - (b === null) || sign * compare(a, b));
  [...table.tHead.rows[0].cells].forEach((head, at) => head.setAttribute("aria-sort", at !== column ? "none" : sign > 0 ? "ascending" : "descending"));
  state.page = 0;
  show();
}

columns.forEach(([name], at) => {
  add(add(table.tHead.rows[0], "th", "", { class: kind(at) }), "button", name).onclick = () => {
    Object.assign(state, { column: at, sign: at === state.column ? -state.sign : at < labelled ? 1 : -1 });
    sort();
  };
});
search.oninput = () => { state.page = 0; show(); };
previous.onclick = () => { state.page -= 1; show(); };
next.onclick = () => { state.page += 1; show(); };
sort();
state.open.add(rows[0].group);
show();
