// The list of questions. Text only ever enters the page as text nodes. The view is kept in the address, after the "#".
"use strict";

const PAGE_SIZE = 20;
const OUTCOMES = {
  p: { name: "passed", sign: "✓", title: "Passed" },
  w: { name: "wrong", sign: "✕", title: "Wrong" },
  u: { name: "unscored", sign: "!", title: "Unscored" },
  n: { name: "pending", sign: "…", title: "Pending" },
  r: { name: "rubric_only", sign: "◇", title: "Rubric only" },
};
const FILTERS = ["search", "only", "answerer", "judge", "outcome", "keyword"];

const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const number = (count) => count.toLocaleString("en");
const data = JSON.parse(byId("data").textContent);
const { models, heads, answers, tags, tagged, before } = data;
// The verdicts are a grid of letters, with a line for each question. A capital marks one that a person overruled.
const columns = data.columns.map(([answerer, replicate, judge], at) => ({ answerer, replicate, judge, at }));
const verdicts = data.verdicts.toLowerCase();
const markOf = (question, column) => verdicts[question * columns.length + column.at];
const questions = tagged.map((_, question) => question);
const answerers = distinct(columns.map((column) => column.answerer));
const judges = distinct(columns.map((column) => column.judge));
const hasReplicates = columns.some((column) => column.replicate > 1);
const units = groups(columns, (column) => `${column.answerer} ${column.replicate}`);
const hasTurnAfter = new Set(Object.values(before));
if (hasTurnAfter.size) OUTCOMES.r.title = "No verdict";
const form = byId("filters");
const list = byId("list");
let view = new URLSearchParams();
let matches = questions;
let patterns = [];

function groups(items, key) {
  const found = new Map();
  for (const item of items) found.set(key(item), [...(found.get(key(item)) ?? []), item]);
  return [...found.values()];
}

// `name` may carry classes, as in "p.passage". Children that are empty are left out.
function element(name, ...children) {
  const [kind, ...classes] = name.split(".");
  const node = document.createElement(kind);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Searching. The command line folds and searches by the same rules.

const PLAIN = [[/[\u0300-\u036f]/g, ""], [/[‘’ʼ]/g, "'"], [/[“”„]/g, '"'], [/[‐‑–—−]/g, "-"], [/ß/g, "ss"], [/ς/g, "σ"]];
// A letter or digit, unless it is of a script that puts no spaces between its words.
const IN_A_WORD = "(?![\\u0e00-\\u0eff\\u3040-\\u30ff\\u3400-\\u9fff])[\\p{L}\\p{N}]";
const isInAWord = (character) => new RegExp(IN_A_WORD, "u").test(character ?? "");
const folded = (text) => PLAIN.reduce((so, [from, to]) => so.replace(from, to), text.normalize("NFKD").toLowerCase());

function patternsOf(query) {
  const terms = [...folded(query).matchAll(/"([^"]*)"?|([^\s"]+)/g)].map((found) => [...(found[1] ?? found[2]).trim()]);
  return terms.filter((term) => term.length).map((term) => {
    const isOpen = term.at(-1) === "*" && isInAWord(term.at(-2));
    const literal = term.slice(0, isOpen ? -1 : undefined).join("").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const start = isInAWord(term[0]) ? `(?<!${IN_A_WORD})` : "";
    const end = isInAWord(term.at(-1)) ? `(?!${IN_A_WORD})` : "";
    return new RegExp(start + literal.replace(/\s+/g, "\\s+") + end, "gu");
  });
}

const searchable = [];
function hasWords(question, among) {
  const [id, text = "", expected = ""] = heads[question] ?? [];
  searchable[question] ??= [`${text}\0${expected}`, ...(answers[question] ?? []).map((cell) => cell?.answer ?? "")].map(folded);
  const texts = [searchable[question][0], ...among.map((column) => searchable[question][column.at + 1] ?? "")];
  const typed = view.get("search").trim();
  return id === typed || (typed.length >= 6 && id?.endsWith(typed)) || patterns.every((pattern) => texts.some((own) => own.search(pattern) >= 0));
}

// Folding changes a text's length, so each folded character remembers the one that it came from.
function highlighted(text) {
  if (!patterns.length) return [text];
  const characters = [...text];
  const plain = characters.map(folded);
  const origins = plain.flatMap((part, at) => Array(part.length).fill(at));
  const isFound = characters.map(() => false);
  for (const found of patterns.flatMap((pattern) => [...plain.join("").matchAll(pattern)])) {
    isFound.fill(true, origins[found.index], origins[found.index + found[0].length] ?? characters.length);
  }
  const starts = isFound.flatMap((is, at) => (is === isFound[at - 1] ? [] : [at]));
  return starts.map((start, at) => {
    const part = characters.slice(start, starts[at + 1]).join("");
    return isFound[start] ? element("mark", part) : part;
  });
}

// Filtering

// The share of passes among the columns' verdicts, which is NaN if they have none.
function share(question, among) {
  let [passed, scored] = [0, 0];
  for (const column of among) {
    const mark = markOf(question, column);
    passed += mark === "p";
    scored += mark === "p" || mark === "w";
  }
  return passed / scored;
}

const isMixed = (question, among) => share(question, among) % 1 > 0;
const contests = groups(columns, (column) => column.judge).map((own) => groups(own, (column) => column.answerer));
const differ = (shares) => distinct(shares.filter((value) => value >= 0)).length > 1;
const LISTS = {
  split: { title: "Answerers differ", has: (q) => contests.some((sides) => differ(sides.map((side) => share(q, side)))) },
  disputed: { title: "Disputed", isFlag: true, has: (q) => units.some((unit) => isMixed(q, unit)) },
};
for (const [key, { title, questions: listed }] of Object.entries(data.lists)) {
  const members = new Set(listed);
  LISTS[key] = { title, isFlag: true, has: (question) => members.has(question) };
}

const chosen = (name) => (view.has(name) ? Number(view.get(name)) : null);
const isComparing = () => models[chosen("better")] !== undefined && models[chosen("than")] !== undefined;

function filter() {
  const [answerer, judge, only] = [chosen("answerer"), chosen("judge"), chosen("question")];
  const of = (who) => columns.filter((column) => (who ?? column.answerer) === column.answerer && (judge ?? column.judge) === column.judge);
  const [among, better, worse] = [answerer, chosen("better"), chosen("than")].map(of);
  const marks = Object.keys(OUTCOMES).filter((mark) => (view.get("outcome") ?? OUTCOMES[mark].name) === OUTCOMES[mark].name);
  const keyword = view.get("keyword");
  const sides = answerer !== null ? [answerer] : isComparing() ? [chosen("better"), chosen("than")] : answerers;
  const searched = columns.filter((column) => sides.includes(column.answerer));
  patterns = patternsOf(view.get("search") ?? "");
  const tests = [
    only !== null && ((question) => question === only),
    (question) => among.some((column) => marks.includes(markOf(question, column))),
    keyword !== null && ((question) => tags[tagged[question]].includes(keyword)),
    isComparing() && ((question) => share(question, better) > share(question, worse)),
    LISTS[view.get("only")]?.has,
    patterns.length && ((question) => hasWords(question, searched)),
  ].filter(Boolean);
  matches = questions.filter((question) => tests.every((test) => test(question)));
}

// An opened question

const passage = (title, text) => text && element("div", element("h4", title), element("p.passage", highlighted(text)));
const outcomeOf = (question, column) => OUTCOMES[markOf(question, column)];
const isOverruled = (question, column) => /[A-Z]/.test(data.verdicts[question * columns.length + column.at]);
const present = (question, among) => among.filter((column) => outcomeOf(question, column));

function verdictOf(question, column) {
  const { name, sign, title } = outcomeOf(question, column);
  const by = isOverruled(question, column) ? `by a person, overruling ${models[column.judge]}` : `by ${models[column.judge]}`;
  return element("p.verdict", element(`span.outcome.${name}`, `${sign} ${title}`), element("small", by));
}

function reading(question, column) {
  const { fields = [], reasons = [], reasoning = [], traits = [], ending = [] } = answers[question]?.[column.at] ?? {};
  const line = (term, ...content) => [element("dt", term), element("dd", ...content)];
  const lines = [
    ...fields.map(([field, expected, read, isMatch]) =>
      line(
        fields.length > 1 || field !== "answer" ? `Read: ${field}` : "Read",
        element("code", read ?? "–"),
        isMatch !== null && element(`span.mark.${isMatch ? "passed" : "wrong"}`, isMatch ? "✓ matches" : "✕ differs"),
        !isMatch && ![null, heads[question][2]].includes(expected) && element("small", "expected ", element("code", expected)),
      ),
    ),
    reasons.length ? line("Why", reasons.map((reason) => element("p", reason))) : [],
    ...reasoning.map(([subject, said]) => line(`Judge on ${subject}`, said)),
    ...traits.map(([trait, score]) => line(`Trait: ${trait}`, score)),
    ...ending.map(([name, value], at) => line(at ? `Outcome: ${name}` : name, value)),
  ];
  return element("div.reading", verdictOf(question, column), element("dl", lines.flat()));
}

const textsOf = (question, unit) => distinct(unit.map((column) => answers[question]?.[column.at]?.answer).filter(Boolean));
const turnsUpTo = (question) => (question === undefined ? [] : [...turnsUpTo(before[question]), question]);

// A turn of a conversation is shown after those that led to it, as this answerer had them.
function earlierTurns(question, unit) {
  if (before[question] === undefined) return [];
  return turnsUpTo(question).map((turn, at) =>
    element(
      "div.turn",
      element("small", `Turn ${at + 1}`),
      element("p.passage", highlighted(heads[turn]?.[1] ?? "")),
      turn !== question && textsOf(turn, units.find((own) => own.includes(unit[0]))).map((text) => element("p.passage.reply", highlighted(text))),
      turn !== question && present(turn, unit).map((column) => verdictOf(turn, column)),
    ),
  );
}

function answer(question, unit) {
  const texts = textsOf(question, unit);
  const lack = answers[question] ? element("p.faint", "No answer.") : element("p.omitted", "This answer's text is left out of the page.");
  return element(
    "article.answer",
    element("h4", element("bdi", models[unit[0].answerer]), hasReplicates && `, replicate ${unit[0].replicate}`),
    earlierTurns(question, unit),
    texts.length ? texts.map((text) => element("p.passage.reply", highlighted(text))) : lack,
    unit.map((column) => reading(question, column)),
  );
}

function details(question) {
  const [id, text, expected] = heads[question] ?? [];
  const keywords = tags[tagged[question]];
  const sides = isComparing() ? [chosen("better"), chosen("than")] : answerers;
  const shown = sides.flatMap((side) => units.filter((unit) => unit[0].answerer === side)).map((unit) => present(question, unit));
  const link = Object.assign(element("a", "Link to this question"), { href: `#questions?question=${question}` });
  return element(
    "div.details",
    element("div.texts", passage("Question", text), passage("Expected", expected)),
    element("div.answers", shown.filter((unit) => unit.length).map((unit) => answer(question, unit))),
    element("small.about", id && `Id: ${id} · `, keywords.length && `Keywords: ${keywords.join(", ")} · `, link),
  );
}

// The list

function tally(question, answerer) {
  const signs = present(question, columns.filter((column) => column.answerer === answerer)).map((column) => {
    const { name, sign, title } = outcomeOf(question, column);
    const said = `${title}, by ${isOverruled(question, column) ? "a person" : models[column.judge]}`;
    return Object.assign(element(`span.outcome.${name}`, sign), { title: said, role: "img", ariaLabel: said });
  });
  return signs.length && element("span.tally", element("bdi", models[answerer]), signs);
}

// Where the reader came to see answers, they are open at first. The address lists the questions that are otherwise.
const opensAtFirst = () => isComparing() || view.has("question") || view.has("search");
const toggled = () => new Set((view.get("toggled") ?? "").split(".").filter(Boolean));

function item(question) {
  const [id, text] = heads[question] ?? [];
  const title = id === undefined ? element("span.omitted", `Question ${number(question + 1)}: its text is left out of the page.`) : element("span", highlighted(text.slice(0, 400) || id));
  const isTurn = question in before || hasTurnAfter.has(question);
  const button = Object.assign(element("button", isTurn && id && element("small.place", id), title), { type: "button" });
  const flags = Object.values(LISTS).filter((own) => own.isFlag && own.has(question)).map((own) => element("span.flag", own.title));
  const omitted = id !== undefined && !answers[question] && element("span.flag.omitted", "Answers' text left out");
  const head = element("div.head", button, element("div.tallies", answerers.map((who) => tally(question, who)), flags, omitted));
  const node = element("li.question", head);
  const draw = () => {
    const isOpen = opensAtFirst() !== toggled().has(String(question));
    button.ariaExpanded = isOpen;
    node.querySelector(".details")?.remove();
    if (isOpen) node.append(details(question));
  };
  head.addEventListener("click", () => {
    const others = toggled();
    if (!others.delete(String(question))) others.add(question);
    change({ toggled: [...others].join(".") });
    draw();
  });
  draw();
  return node;
}

const pageCount = () => Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
const page = () => Math.min(Math.max(Math.floor(chosen("page")) || 1, 1), pageCount());

function render() {
  list.replaceChildren(...matches.slice((page() - 1) * PAGE_SIZE, page() * PAGE_SIZE).map(item));
  const scope = isComparing() ? `, on which ${models[chosen("better")]} did better than ${models[chosen("than")]}` : "";
  const hint = patterns.length && !matches.length ? ". The search is by whole words: end one with * for any ending." : "";
  byId("count").textContent = `${number(matches.length)} of ${number(questions.length)} questions${scope}${hint}`;
  byId("position").textContent = `Page ${number(page())} of ${number(pageCount())}`;
  byId("pager").hidden = pageCount() === 1;
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").ariaDisabled = page() === 1;
  byId("next").ariaDisabled = page() === pageCount();
}

function lookAtList() {
  list.querySelector("button")?.focus({ preventScroll: true });
  byId("count").scrollIntoView();
}

// The address

// Some browsers refuse more than a hundred changes of address in ten seconds, so the view changes first.
function change(changes, section = "questions") {
  for (const [name, value] of Object.entries(changes)) value === "" ? view.delete(name) : view.set(name, value);
  queueMicrotask(() => history.replaceState(null, "", `#${section}?${view}`));
}

// A link to a section has no "?", and leaves the view as it is.
function arrive() {
  const [, section, query] = location.hash.match(/^#?([^?]*)(?:\?(.*))?$/);
  if (query !== undefined) view = new URLSearchParams(query);
  else if (view.size) change({}, section);
  for (const name of FILTERS) form.elements[name].value = view.get(name) ?? "";
  filter();
  render();
  if (section === "questions" && query) lookAtList();
  else if (section && query !== undefined) byId(section)?.scrollIntoView();
}

function offer(name, values, label, fewest = 2) {
  for (const value of values) form.elements[name].append(new Option(label(value), value));
  form.elements[name].parentElement.hidden = values.length < fewest;
}

const outcomes = Object.entries(OUTCOMES).filter(([mark]) => verdicts.includes(mark)).map(([, outcome]) => outcome);
offer("only", Object.keys(LISTS).filter((key) => questions.some(LISTS[key].has)), (key) => LISTS[key].title, 1);
offer("answerer", answerers, (model) => models[model]);
offer("judge", judges, (model) => models[model]);
offer("outcome", outcomes.map((outcome) => outcome.name), (name) => outcomes.find((outcome) => outcome.name === name).title);
offer("keyword", distinct(tags.flat()).filter(Boolean).sort().slice(0, 2000), String, 1);

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  change({ [target.name]: target.value, page: "", question: "", toggled: "" });
  filter();
  render();
});
form.addEventListener("reset", () => {
  view = new URLSearchParams();
  change({});
  filter();
  render();
});
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    if (byId(id).ariaDisabled === "true") return;
    change({ page: page() + step, toggled: "" });
    render();
    lookAtList();
  });
}
addEventListener("hashchange", arrive);
// Following a link to the view that is already shown changes no address.
addEventListener("click", ({ target }) => target.closest?.("a")?.href === location.href && arrive());
byId("browser").hidden = false;
arrive();
