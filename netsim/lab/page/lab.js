// Looks up what the engine worked out for the sliders' stops, and shows it. Nothing is simulated here.
// It shares a module with charts.js, which has `draw`.

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const { controls, tables, sandbox } = JSON.parse(one("#numbers").textContent);
const sections = all("section");
const SIDES = { centralized: "Centralized", federated: "Federated" };

// The lesson's number, or 0 for the sandbox, and each slider's place among its stops.
const state = {};
const stop = (name) => controls[name].stops[state[name]];
const compact = (text) => String(text).replaceAll(" ", "");

function lookUp(name, at = state) {
  const { by, index, values } = tables[name];
  return values[index[by.reduce((row, control) => row * controls[control].stops.length + at[control], 0)]];
}

// Text that has not changed is not laid out again, nor read out again.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function address(lesson) {
  const moved = Object.keys(controls).filter((name) => stop(name) !== controls[name].start);
  return `#${[`lesson=${lesson}`, ...moved.map((name) => `${name}=${compact(stop(name))}`)].join("&")}`;
}

function follow() {
  const asked = new URLSearchParams(location.hash.slice(1));
  state.lesson = Math.max(0, Object.keys(sections).indexOf(asked.get("lesson")));
  for (const [name, { stops, start }] of Object.entries(controls)) {
    const place = stops.map(compact).indexOf(compact(asked.get(name)));
    state[name] = place < 0 ? stops.indexOf(start) : place;
  }
  const taken = new Map(Object.keys(controls).map((name) => [name, stop(name)])).set("lesson", state.lesson);
  const missed = [...asked].filter(([name, value]) => compact(taken.get(name)) !== compact(value));
  const listed = missed.map((pair) => pair.join("=")).join(", ");
  write(one("#notice"), listed && `This link asks for settings that the lab does not have: ${listed}`);
  one("#notice").hidden = !listed;
  show();
  remember();
}

function remember() {
  history.replaceState(null, "", address(state.lesson));
}

function show() {
  const section = sections[state.lesson];
  all("nav a").forEach((link, lesson) => {
    link.href = address(lesson);
    link.setAttribute("aria-current", lesson === state.lesson ? "page" : "false");
    sections[lesson].hidden = lesson !== state.lesson;
  });
  for (const slider of all("[type=range]", section)) {
    slider.value = state[slider.id];
    slider.setAttribute("aria-valuetext", stop(slider.id));
    write(slider.previousElementSibling, String(stop(slider.id)));
  }
  for (const each of all("[data-text]", section)) write(each, lookUp(each.dataset.text));
  for (const each of all("[data-class]", section)) each.setAttribute("class", lookUp(each.dataset.class));
  if (state.lesson) showLesson(section);
  else showSandbox();
}

function showSandbox() {
  for (const cell of all("#map td")) {
    const at = { ...state, ...placeOf(cell) };
    cell.className = lookUp("winner", at);
    write(cell, cell.className[0].toUpperCase());
    cell.setAttribute("aria-current", at.bandwidth === state.bandwidth && at.model === state.model);
  }
  const scenario = sandbox.scenario.replace(/"@(\w+)"/g, (_, name) => JSON.stringify(stop(name)));
  one("#save").href = `data:application/toml;charset=utf-8,${encodeURIComponent(scenario)}`;

  const [unit, seconds] = lookUp("unit");
  const runs = Object.keys(SIDES).map((side) => runOf(side, seconds));
  const x = { title: `Time (${unit})`, min: 0, max: Math.max(...runs.map((run) => run.end)) };
  const target = `${sandbox.target}%`;
  const marks = (y) =>
    runs.map((run) => ({
      like: run.name,
      style: "marks",
      points: run.reached ? [[run.reached[0], y(run)]] : [],
    }));
  const key = { name: `Reaches ${target}`, style: "marks", points: [] };
  const guide = { name: target, style: "guide", points: [0, x.max].map((time) => [time, sandbox.target]) };
  draw(one("#curves"), {
    x,
    y: { title: "Accuracy (%)", min: lookUp("floor"), max: 100 },
    series: [...runs, guide, key, ...marks((run) => run.reached[1])],
    gutter: 7,
  });
  draw(one("#timelines"), {
    x,
    rows: runs.map((run) => [run.name, run.spans]),
    series: marks((run) => run.name),
    gutter: 7,
  });
}

// The tables hold each side's longest run, which is cut here to the rounds that were chosen.
function runOf(side, seconds) {
  const times = lookUp(`${side}_times`);
  const points = lookUp(`${side}_curve`).map((accuracy, pass) => [times[pass] / seconds, accuracy]);
  const [end] = points.at(-1);
  const cut = (spans) =>
    spans.map((span) => span.map((time) => Math.min(time / seconds, end))).filter(([start]) => start < end);
  const spans = Object.entries(lookUp(`${side}_spans`)).map(([activity, each]) => [activity, cut(each)]);
  const reached = points[lookUp(`${side}_target_point`)];
  return { name: SIDES[side], points, end, reached, spans: Object.fromEntries(spans) };
}

function placeOf(cell) {
  return { bandwidth: Number(cell.dataset.bandwidth), model: Number(cell.dataset.model) };
}

// Predictions stay in the browser and out of the address, so that a link gives no answer away.
// Where a browser forbids storage, they last until the page is closed or reloaded.
const STORE = "netsim lab ";

function predicted(form) {
  try {
    return localStorage.getItem(STORE + form.id);
  } catch {
    return form.dataset.prediction;
  }
}

function predict(form, option) {
  try {
    localStorage.setItem(STORE + form.id, option);
  } catch {
    form.dataset.prediction = option;
  }
}

function showLesson(section) {
  if (one("#values", section)) draw(one("#values"), lookUp("values"));
  let open = true;
  for (const form of all("form", section)) {
    const prediction = predicted(form);
    const right = prediction === form.dataset.answer;
    form.hidden = !open;
    open &&= Boolean(prediction);
    one("fieldset", form).disabled = open;
    one(".answer", form).hidden = !open;
    if (!open) continue;
    form.elements.prediction.value = prediction;
    form.className = right ? "right" : "wrong";
    one(".mark", form).textContent = right ? "Yes:" : `No. You predicted “${prediction}”. The answer:`;
    draw(one("canvas", form), JSON.parse(form.dataset.chart));
  }
  one(".again", section).hidden = one(".answer", section).hidden;
}

for (const slider of all("[type=range]")) {
  slider.addEventListener("input", () => {
    state[slider.id] = slider.valueAsNumber;
    show();
  });
  // Not on every move of a drag, since browsers limit how often a page may change its address.
  slider.addEventListener("change", remember);
}
for (const cell of all("#map td")) {
  cell.addEventListener("click", () => {
    Object.assign(state, placeOf(cell));
    show();
    remember();
  });
}
for (const form of all("form")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // Another tab may have made one since this form was drawn.
    predict(form, predicted(form) || form.elements.prediction.value);
    show();
    one(".answer", form).focus();
  });
}
for (const button of all(".again")) {
  button.addEventListener("click", () => {
    const forms = all("form", button.closest("section"));
    for (const form of forms) {
      predict(form, "");
      form.reset();
    }
    show();
    one("input", forms[0]).focus();
  });
}
addEventListener("hashchange", follow);
addEventListener("resize", show);
follow();
