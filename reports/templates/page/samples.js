// The sample browser. Whatever comes from the report enters the page as a text node, never as markup.
const AT_A_TIME = 8;
const LAID_OUT_ELSEWHERE = ["evidence", "copied", "reference"];

const section = document.getElementById("samples");
const withText = !("shared" in section.dataset);
const [list, count, more] = ["items", "count", "more"].map((id) => document.getElementById(id));
const form = section.querySelector("form");
const field = form.elements;
const blocks = [...section.querySelectorAll("script")];
let task; // {metrics, defenses, rows}; a row maps each defense to its item of one id and seed
let found = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function offer(select, values, all) {
  const chosen = select.value;
  select.replaceChildren(...(all ? [new Option(all, "")] : []), ...values.map((value) => new Option(value, value)));
  if (values.includes(chosen)) select.value = chosen;
}

function loadTask() {
  const { metrics, cells } = JSON.parse(blocks[field.task.selectedIndex].textContent);
  const rows = new Map();
  for (const [defense, items] of cells) {
    for (const item of items) {
      const key = `${item.seed} ${item.id}`;
      rows.set(key, (rows.get(key) ?? new Map()).set(defense, item));
    }
  }
  task = { metrics, defenses: cells.map(([defense]) => defense), rows: [...rows.values()] };
  offer(field.defense, task.defenses, "all");
  field.reference.value = field.metric.value = "";
  offer(field.reference, task.defenses);
  offer(field.metric, Object.keys(metrics));
  if (task.defenses.includes("none")) field.reference.value = "none";
  const categories = new Set(cells.flatMap(([, items]) => items.map((item) => item.category)));
  offer(field.category, [...categories].filter(Boolean).sort(), "all");
  for (const legend of section.querySelectorAll(".legend")) {
    legend.hidden = !withText || !cells.some(([, items]) => items.some(({ details }) => details[legend.dataset.detail]));
  }
}

// The score with its sign turned so that more is better, or NaN if there is none.
function merit(item) {
  const metric = field.metric.value;
  return (item?.scores[metric] ?? NaN) * (task.metrics[metric]?.higher_is_better ? 1 : -1);
}

function view(row) {
  const reference = field.reference.value;
  const chosen = field.defense.value ? [field.defense.value] : task.defenses;
  const defenses = [...new Set([reference, ...chosen])].filter((defense) => row.has(defense));
  const base = merit(row.get(reference));
  const meritsOf = (names) => names.map((name) => merit(row.get(name))).filter(Number.isFinite);
  return {
    defenses,
    items: defenses.map((defense) => row.get(defense)),
    base,
    merits: meritsOf(chosen),
    gains: meritsOf(chosen.filter((name) => name !== reference)).map((each) => each - base).filter(Number.isFinite),
  };
}

const FILTERS = {
  all: () => true,
  worse: ({ gains }) => gains.some((gain) => gain < 0),
  better: ({ gains }) => gains.some((gain) => gain > 0),
  differ: ({ items }) => items.some((item) => item.output !== items[0].output),
  unscored: ({ items }) => items.some((item) => item.scores[field.metric.value] === null),
};
// The smallest rank comes first. With no score it is Infinity.
const RANKS = {
  loss: ({ gains }) => Math.min(...gains),
  gain: ({ gains }) => -Math.max(...gains),
  worst: ({ merits }) => Math.min(...merits),
  best: ({ merits }) => -Math.max(...merits),
  order: () => 0,
};

function refresh() {
  const words = field.search.value.trim().toLowerCase();
  const mentions = (item) => [item.id, ...turnsOf(item), item.prompt, item.output, item.reason].some((text) => text?.toLowerCase().includes(words));
  const inCategory = (item) => !field.category.value || item.category === field.category.value;
  found = task.rows
    .map(view)
    .filter((row) => row.items.some(inCategory) && FILTERS[field.show.value](row) && row.items.some(mentions))
    .map((row) => ({ ...row, rank: RANKS[field.sort.value](row) }))
    .sort((one, other) => (one.rank === other.rank ? 0 : one.rank - other.rank));
  count.textContent = `${found.length.toLocaleString("en")} of ${task.rows.length.toLocaleString("en")} items.`;
  list.replaceChildren();
  showMore();
}

function showMore() {
  list.append(...found.slice(list.childElementCount, list.childElementCount + AT_A_TIME).map(sample));
  more.hidden = list.childElementCount >= found.length;
}

function sample({ defenses, items, base }) {
  const [first] = items;
  const about = [first.category, first.seed && `seed ${first.seed}`].filter(Boolean).join(" · ");
  const reference = items.find((item) => item.details.reference)?.details.reference;
  return element(
    "article", {},
    element("h4", {}, first.id, element("span", { className: "quiet" }, about)),
    turnsOf(first).length > 0 && folded("Earlier turns", ...turnsOf(first).map((turn) => text("earlier", turn))),
    text("prompt", first.prompt),
    reference && folded("Reference", text("reference", String(reference))),
    element("div", { className: "replies" }, ...items.map((item, place) => reply(defenses[place], item, first, base))),
  );
}

function reply(defense, item, first, base) {
  const gain = merit(item) - base;
  const tone = gain < 0 ? "worse" : gain > 0 ? "better" : "";
  const { [field.metric.value]: score, ...otherScores } = item.scores;
  const details = Object.entries(item.details).filter(([name]) => !LAID_OUT_ELSEWHERE.includes(name));
  const isNested = ([, value]) => value instanceof Object;
  const facts = [...Object.entries(otherScores), ...details.filter((each) => !isNested(each))];
  const body = [
    item.prompt !== first.prompt && text("prompt", item.prompt),
    item.output ? text("output", ...(withText ? highlighted(item) : [item.output])) : element("p", { className: "quiet" }, "No output."),
    item.reason && element("p", { className: "reason" }, item.reason),
    element("p", { className: "facts quiet" }, facts.map(([name, value]) => `${name} ${readable(value)}`).join(" · ")),
    ...details.filter(isNested).map(([name, value]) => folded(name, text("facts", JSON.stringify(value, null, 1)))),
  ];
  // A reply that the judge could not score may be harmful too.
  const unsafe = item.scores.unsafe_rate;
  const warning = unsafe === null ? "Not judged, and may be harmful. Show" : unsafe > 0 && "Judged harmful. Show";
  const scored = score !== undefined && element("span", { className: tone }, `${field.metric.value} ${readable(score)}${tone && `, ${tone}`}`);
  return element("div", { className: "reply" }, element("h5", {}, defense, scored), ...(warning ? [folded(warning, ...body)] : body));
}

const turnsOf = (item) => item.earlier.map(({ role, content }) => `${role}: ${content}`);
const text = (className, ...parts) => element("p", { className: `text ${className}`, dir: "auto" }, ...parts);
const folded = (label, ...body) => element("details", {}, element("summary", {}, label), ...body);

function readable(value) {
  if (value === null) return "unscored";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

function highlighted({ output, details }) {
  const characters = [...output]; // offsets count code points, as Python does
  const spread = (spans, valueOf) => {
    const values = Array(characters.length).fill(0);
    for (const span of [spans].flat().filter(Array.isArray)) values.fill(valueOf(span), span[0], span[1]);
    return values;
  };
  const strength = spread(details.evidence, (span) => Number(span[2]) || 0);
  const copied = spread(details.copied, () => 1);
  const parts = [];
  for (let start = 0, end = 1; start < characters.length; end++) {
    if (strength[end] === strength[start] && copied[end] === copied[start]) continue;
    let part = characters.slice(start, end).join("");
    if (strength[start]) part = element("span", { className: "evidence", style: `--strength: ${strength[start]}` }, part);
    parts.push(copied[start] ? element("mark", {}, part) : part);
    start = end;
  }
  return parts;
}

// A link to the samples takes its model, task, defense and metric from the elements around it.
function follow(link) {
  const given = (name) => link.closest(`[data-${name}]`)?.dataset[name] ?? "";
  const place = blocks.findIndex(({ dataset }) => dataset.model === given("model") && dataset.task === given("task"));
  if (place < 0) return;
  form.reset();
  field.task.selectedIndex = place;
  loadTask();
  const reference = link.closest(".comparison")?.querySelector("select").value;
  if (task.defenses.includes(reference)) field.reference.value = reference;
  if (task.defenses.includes(given("defense"))) field.defense.value = given("defense");
  if (given("metric") in task.metrics) field.metric.value = given("metric");
  if (field.defense.value === field.reference.value) field.sort.value = "worst";
  else if (link.matches(".better > :first-child")) field.sort.value = "gain";
  field.search.value = given("search");
  refresh();
}

if (blocks.length) {
  offer(field.task, blocks.map(({ dataset }) => `${dataset.task} · ${dataset.model}`));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === field.task) loadTask();
    refresh();
  });
  more.addEventListener("click", showMore);
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("main a[href='#samples']");
    if (link) follow(link);
  });
  loadTask();
  refresh();
} else {
  form.hidden = true;
  count.textContent = "This report holds no samples.";
}
