// The table of answers. Text only ever enters the page as text nodes.
"use strict";

const PAGE_SIZE = 25;
const OUTCOMES = {
  passed: "✓ Passed",
  wrong: "✕ Wrong",
  unscored: "! Unscored",
  pending: "… Pending",
  rubric_only: "◇ Rubric only",
};
const FLAGS = { disputed: "Disputed", suspect: "Failed by all" };

const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const { models, answers } = JSON.parse(byId("data").textContent);
const inOrder = [...answers].sort((a, b) => a.question - b.question || a.answerer - b.answerer || a.replicate - b.replicate);
const hasReplicates = answers.some((answer) => answer.replicate > 1);
const judges = distinct(answers.flatMap((answer) => answer.verdicts.map((verdict) => verdict.judge)));
const form = byId("filters");
const filters = form.elements;
const list = byId("list").tBodies[0];
const state = { matches: inOrder, page: 0, question: null, open: new Set() };

// `name` may carry classes, as in "td.name". Children that are empty are left out.
function element(name, ...children) {
  const [kind, ...classes] = name.split(".");
  const node = document.createElement(kind);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.filter(Boolean));
  return node;
}

const heading = (scope, ...children) => Object.assign(element("th", ...children), { scope });
const outcome = (verdict) => element(`span.outcome.${verdict.outcome}`, OUTCOMES[verdict.outcome]);

// Filtering

function offer(select, values, label) {
  for (const value of values) select.append(new Option(label(value), value));
  select.parentElement.hidden = values.length < (select === filters.keyword ? 1 : 2);
}

function searchable(answer) {
  const verdicts = answer.verdicts.map((verdict) => [verdict.answer, verdict.reasons, verdict.fields?.map((field) => field.slice(0, 3))]);
  return [answer.id, answer.text, answer.expected, answer.answer, answer.keywords, verdicts].flat(4).join("\n").toLowerCase();
}

function filter() {
  const words = filters.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const [answerer, judge, wanted, keyword] = ["answerer", "judge", "outcome", "keyword"].map((name) => filters[name].value);
  const flags = Object.keys(FLAGS).filter((flag) => filters[flag].checked);
  const allows = (chosen, value) => chosen === "" || chosen === String(value);
  state.matches = inOrder.filter(
    (answer) =>
      (state.question === null || answer.question === state.question) &&
      allows(answerer, answer.answerer) &&
      (keyword === "" || answer.keywords.includes(keyword)) &&
      (!flags.length || flags.includes(answer.flag)) &&
      answer.verdicts.some((verdict) => allows(judge, verdict.judge) && allows(wanted, verdict.outcome)) &&
      words.every((word) => (answer.searchable ??= searchable(answer)).includes(word)),
  );
  state.page = 0;
}

// An opened answer

function passage(title, text, kind = "") {
  return text && element("div", element("h4", title), element(`p.passage${kind}`, text));
}

function sideBySide(verdicts) {
  const line = (name, expected, cell) =>
    element("tr", heading("row", name), element("td", expected), ...verdicts.map((verdict) => element("td", ...cell(verdict))));
  const named = (verdict, part, name) => verdict[part]?.find((item) => item[0] === name);
  const names = (part) => distinct(verdicts.flatMap((verdict) => (verdict[part] ?? []).map((item) => item[0])));
  const fields = names("fields").map((name) => {
    const expected = distinct(verdicts.map((verdict) => named(verdict, "fields", name)?.[1]).filter(Boolean));
    return line(name, element("code", expected.join("\n")), (verdict) => {
      const [, , found, passed] = named(verdict, "fields", name) ?? [];
      const mark = passed != null && element(`span.mark.${passed ? "passed" : "wrong"}`, passed ? "✓ matches" : "✕ differs");
      return [element("code", found ?? "–"), mark];
    });
  });
  const traits = names("traits").map((name) => line(`Trait: ${name}`, "", (verdict) => [named(verdict, "traits", name)?.[1] ?? "–"]));
  const reasons =
    verdicts.some((verdict) => verdict.reasons) &&
    line("Reasons", "", (verdict) => (verdict.reasons ?? []).map((reason) => element("p", reason)));
  const titles = ["Field", "Expected", ...verdicts.map((verdict) => `Read by ${models[verdict.judge]}`)];
  const table = element(
    "table.readings",
    element("thead", element("tr", ...titles.map((title) => heading("col", title)))),
    element("tbody", ...fields, line("Outcome", "", (verdict) => [outcome(verdict)]), reasons, ...traits),
  );
  return Object.assign(element("div.scroll", table), { tabIndex: 0, role: "group", ariaLabel: "The judges' readings" });
}

function details(answer) {
  const about = [`Id: ${answer.id}`, answer.keywords.length && `Keywords: ${answer.keywords.join(", ")}`];
  const others = answer.verdicts.map((verdict) => passage(`Answer shown to ${models[verdict.judge]}`, verdict.answer, ".reply"));
  const cell = element(
    "td",
    element(
      "div.texts",
      element("div", passage("Question", answer.text), passage("Expected", answer.expected), element("small", about.filter(Boolean).join(" · "))),
      element("div", passage("Answer", answer.answer, ".reply") || passage("Answer", "None was given.", ".faint"), ...others),
    ),
    sideBySide(answer.verdicts),
  );
  return element("tr.details", Object.assign(cell, { colSpan: 3 }));
}

// The list

function lines(answer) {
  const button = Object.assign(element("button", element("span", answer.text.slice(0, 400) || answer.id)), { type: "button" });
  const verdicts = answer.verdicts.map((verdict) =>
    element("div.verdict", outcome(verdict), judges.length > 1 && element("small", models[verdict.judge])),
  );
  const row = element(
    "tr.answer",
    heading("row", button, answer.flag && element("span.flag", FLAGS[answer.flag])),
    element("td", models[answer.answerer], hasReplicates && element("small", `replicate ${answer.replicate}`)),
    element("td", ...verdicts),
  );
  let opened = state.open.has(answer) && details(answer);
  button.ariaExpanded = Boolean(opened);
  row.addEventListener("click", () => {
    if (state.open.delete(answer)) {
      opened.remove();
    } else {
      state.open.add(answer);
      row.after((opened ||= details(answer)));
    }
    button.ariaExpanded = state.open.has(answer);
  });
  return opened ? [row, opened] : [row];
}

const pageCount = () => Math.max(1, Math.ceil(state.matches.length / PAGE_SIZE));

function render() {
  const start = state.page * PAGE_SIZE;
  const number = (count) => count.toLocaleString("en");
  list.replaceChildren(...state.matches.slice(start, start + PAGE_SIZE).flatMap(lines));
  const scope = state.question === null ? "" : " (one question only)";
  byId("count").textContent = `${number(state.matches.length)} of ${number(answers.length)} answers${scope}`;
  byId("position").textContent = `Page ${number(state.page + 1)} of ${number(pageCount())}`;
  byId("pager").hidden = pageCount() === 1;
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").ariaDisabled = state.page === 0;
  byId("next").ariaDisabled = state.page === pageCount() - 1;
}

function turn(step) {
  state.page = Math.min(Math.max(state.page + step, 0), pageCount() - 1);
  render();
  byId("pager").scrollIntoView({ block: "nearest" });
}

function clear() {
  for (const control of filters) {
    if (control.type === "checkbox") control.checked = false;
    else if (control.name) control.value = "";
  }
  state.question = null;
}

// A link from a dispute opens that answer, and one from a question opens the first answer to it.
function follow(link) {
  clear();
  state.question = Number(link.dataset.question);
  filter();
  const target = answers[link.dataset.answer] ?? state.matches[0];
  const index = state.matches.indexOf(target);
  state.open = new Set([target]);
  state.page = Math.floor(index / PAGE_SIZE);
  render();
  location.hash = "answers";
  list.querySelectorAll(".answer button")[index % PAGE_SIZE].focus();
}

offer(filters.answerer, distinct(answers.map((answer) => answer.answerer)).sort((a, b) => a - b), (model) => models[model]);
offer(filters.judge, judges, (model) => models[model]);
const outcomes = new Set(answers.flatMap((answer) => answer.verdicts.map((verdict) => verdict.outcome)));
offer(filters.outcome, Object.keys(OUTCOMES).filter((name) => outcomes.has(name)), (name) => OUTCOMES[name].slice(2));
offer(filters.keyword, distinct(answers.flatMap((answer) => answer.keywords)).filter(Boolean).sort(), String);
for (const flag of Object.keys(FLAGS)) filters[flag].parentElement.hidden = !answers.some((answer) => answer.flag === flag);

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  state.question = null;
  filter();
  render();
});
form.addEventListener("reset", () => {
  clear();
  filter();
  render();
});
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
for (const link of document.querySelectorAll("a[data-question]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    follow(link);
  });
}
render();
byId("browser").hidden = false;
