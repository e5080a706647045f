// The history's search, filters and comparison. The address holds all state, so a link shows what its sender saw.
"use strict";

const MOST_ROWS = 300;
const MOVED = 0.02; // A smaller change in time, memory or error is not listed as one.
const controls = [...document.querySelectorAll("[data-in-address]")];
const control = (name) => controls.find((each) => each.name === name);
const valueOf = (input) => (input && (input.type !== "checkbox" || input.checked) ? input.value : "");
const state = (name) => valueOf(control(name));
const hidesExperiments = () => Boolean(control("experiments")) && !state("experiments");

function readAddress() {
  const given = new URLSearchParams(location.search);
  for (const input of controls) {
    const value = given.get(input.name) ?? "";
    if (input.type === "checkbox") input.checked = Boolean(value);
    else {
      // A link may name what the store no longer has, and must not then show something else.
      if (input.options && ![...input.options].some((each) => each.value === value)) input.add(new Option(value));
      input.value = value;
    }
  }
}

function writeAddress() {
  const query = new URLSearchParams(location.search);
  for (const input of controls) valueOf(input) ? query.set(input.name, valueOf(input)) : query.delete(input.name);
  const address = new URL(location.href);
  address.search = query;
  history.replaceState(null, "", address);
  document.getElementById("share").href = address;
}

function keepExperiments(event) {
  const link = event.target.closest("a[href]:not(#share)");
  if (!(link instanceof HTMLAnchorElement) || link.pathname.endsWith("/report.html")) return;
  const address = new URL(link.href);
  state("experiments") ? address.searchParams.set("experiments", "1") : address.searchParams.delete("experiments");
  link.href = address;
}

function isSought(id) {
  return state("q").toLowerCase().split(/[\s*]+/).every((word) => id.toLowerCase().includes(word));
}

function counted(found) {
  return `${found} case${found === 1 ? "" : "s"}${found > MOST_ROWS ? `, of which the first ${MOST_ROWS} are shown` : ""}.`;
}

function filterCases() {
  let found = 0;
  for (const row of document.querySelectorAll("#cases tr[data-id]")) {
    const fits =
      isSought(row.dataset.id) &&
      ["kernel", "target", "status"].every((name) => !state(name) || row.dataset[name] === state(name)) &&
      !(hidesExperiments() && row.classList.contains("experiment"));
    row.hidden = !fits || ++found > MOST_ROWS;
  }
  document.getElementById("count").textContent = counted(found);
}

// Strings become text nodes, so nothing that a user named is ever parsed.
function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function table(id, header, rows) {
  const cell = (content, column) => make("td", column ? { "data-label": header[column] } : { class: "lead" }, ...[content].flat().filter(Boolean));
  const heading = make("tr", {}, ...header.map((title) => make("th", {}, title)));
  return make("table", { id, class: "cards" }, heading, ...rows.map((row) => make("tr", {}, ...row.map(cell))));
}

const runs = new Map(); // Undefined until asked for, then null until it arrives.

function receiveRun(values) {
  runs.set(values.run, values);
  compareRuns();
}

function load(run) {
  if (runs.has(run)) return runs.get(run);
  runs.set(run, null);
  const script = make("script", { src: `runs/${encodeURIComponent(run)}/values.js` });
  script.onerror = () => receiveRun({ run, isMissing: true });
  document.head.append(script);
  return null;
}

function chooseDefaultRuns() {
  const listed = [...control("b").options].filter((each) => each.value);
  const counts = (option) => !(hidesExperiments() && option.classList.contains("experiment"));
  control("b").value ||= listed.find(counts)?.value ?? "";
  control("a").value ||= listed.slice(listed.findIndex((each) => each.selected) + 1).find(counts)?.value ?? "";
}

function paired(before, after, keyOf) {
  const pairs = new Map();
  [before, after].forEach((items, side) => {
    for (const item of items) pairs.set(keyOf(item), Object.assign(pairs.get(keyOf(item)) ?? [undefined, undefined], { [side]: item }));
  });
  return [...pairs];
}

function figures(a, b) {
  const shown = (value) => (value == null ? "none" : typeof value === "number" ? String(Number(value.toPrecision(4))) : value);
  if (a == null && b == null) return "";
  if (shown(a) === shown(b)) return shown(a);
  const change = b >= 2 * a ? `×${shown(b / a)}` : `${b > a ? "+" : ""}${(100 * (b / a - 1)).toFixed(1)}%`;
  return `${shown(a)} → ${shown(b)}${a > 0 && b > 0 && Number.isFinite(b / a) ? ` (${change})` : ""}`;
}

function movement(a, b) {
  if (!a || !b) return 1e6;
  const moves = ["ms", "mib", "error"].map((name) => (a[name] === b[name] ? 0 : Math.abs(Math.log(b[name] / a[name])) || 1));
  const isOther = a.hash !== b.hash || a.definition !== b.definition || a.function !== b.function;
  return (a.status !== b.status) * 1e9 + Math.max(Math.min(Math.max(...moves), 1e3), isOther ? MOVED : 0);
}

function caseRow([name, [a, b]]) {
  const badge = (side) => (side ? document.getElementById("badges").content.querySelector(`.${side.status}`).cloneNode(true) : "not in this run");
  const notes = a && b ? [a.definition !== b.definition && "the case itself changed", a.function !== b.function && `${a.function} → ${b.function}`, a.hash && b.hash && a.hash !== b.hash && "other bits"] : [];
  return [
    make("a", { href: (b ?? a).page }, make("code", {}, name)),
    a?.status === b?.status ? badge(a) : [badge(a), " → ", badge(b)],
    ...["ms", "mib", "error"].map((metric) => figures(a?.[metric], b?.[metric])),
    notes.filter(Boolean).join("; "),
  ];
}

function comparison(sides) {
  // Two runs of one target each are compared whatever the targets are called.
  const byTarget = sides.some((run) => new Set(run.checks.map((check) => check.target)).size > 1);
  const named = (name, check) => (byTarget ? `${name} on ${check.target}` : name);
  const changes = paired(...sides.map((run) => run.checks), (check) => named(check.kernel, check)).flatMap(([check, [a, b]]) =>
    a && b
      ? paired(Object.entries(a.environment), Object.entries(b.environment), ([name]) => name)
          .filter(([, [old, now]]) => old?.[1] !== now?.[1])
          .map(([name, pair]) => ({ check, name, values: pair.map((each) => each?.[1] ?? "absent") }))
      : [],
  );
  const software = [...Map.groupBy(changes, (each) => JSON.stringify([each.name, each.values])).values()].map((alike) => [
    alike[0].name,
    ...alike[0].values.map((value) => make("code", {}, value)),
    alike.map((each) => each.check).join(", "),
  ]);
  const casesOf = (run) => run.checks.flatMap((check) => Object.entries(check.cases).map(([id, each]) => ({ ...each, name: named(id, check) })));
  const cases = paired(...sides.map(casesOf), (each) => each.name)
    .filter(([name, pair]) => isSought(name) && (state("all") || movement(...pair) >= MOVED))
    .sort((x, y) => movement(...y[1]) - movement(...x[1]));
  return [
    ...sides.map((run, side) => make("p", {}, make("a", { href: `runs/${run.run}/report.html` }, side ? "After" : "Before"), `: ${run.headline}`)),
    make("h2", {}, "Software and cards"),
    software.length ? table("software", ["What changed", "Before", "After", "In"], software) : make("p", {}, "Nothing that is recorded changed."),
    make("h2", {}, state("all") ? "Cases" : `Cases whose result, bits or figures changed, the figures by ${100 * MOVED}% or more`),
    make("p", { class: "muted" }, counted(cases.length)),
    cases.length ? table("differences", ["Case", "Result", "ms", "Peak MiB", "Error", "Note"], cases.slice(0, MOST_ROWS).map(caseRow)) : "",
  ];
}

function compareRuns() {
  const show = (...content) => document.getElementById("comparison").replaceChildren(...content);
  if (!state("a") || !state("b")) return show("Choose two runs.");
  const sides = [load(state("a")), load(state("b"))];
  const missing = sides.find((run) => run?.isMissing);
  if (missing) return show(`Run ${missing.run} could not be loaded. It is not in the history, or you were signed out.`);
  sides.every(Boolean) ? show(...comparison(sides)) : show("Loading…");
}

function update() {
  if (document.getElementById("cases")) filterCases();
  if (document.getElementById("comparison")) compareRuns();
  writeAddress();
}

readAddress();
if (document.getElementById("comparison")) chooseDefaultRuns();
update();
for (const input of controls) input.addEventListener("input", update);
for (const kind of ["pointerdown", "focusin", "click"]) document.addEventListener(kind, keepExperiments);
