// Draws the lab's charts, which are either `series` of points or `rows` of spans. See lessons/parts.py.

const look = getComputedStyle(document.documentElement);
const colour = (name) => look.getPropertyValue(`--${name.toLowerCase().replaceAll(" ", "-")}`).trim();
const ink = colour("ink");
const SHAPES = ["circle", "rect", "triangle", "circle", "rect", "triangle"];

Chart.defaults.color = ink;
Chart.defaults.font.family = look.fontFamily;

function axis({ title, min, max, ticks }) {
  const scale = {
    type: "linear",
    min,
    max: max ?? undefined,
    title: { display: true, text: title },
    ticks: { maxRotation: 0, maxTicksLimit: 7, includeBounds: false, autoSkipPadding: 8 },
  };
  if (!ticks) return scale;
  const labels = new Map(ticks);
  scale.ticks.callback = (value) => labels.get(value);
  scale.afterBuildTicks = (built) => {
    built.ticks = ticks.map(([value]) => ({ value }));
  };
  return { ...scale, type: "logarithmic" };
}

function curve({ name, style, points, like }, rank) {
  const data = points.map(([x, y]) => ({ x, y }));
  const fill = like ? colour(like) : ink;
  const shared = { type: "line", label: name, data, clip: false, borderColor: ink, backgroundColor: fill };
  if (style === "guide")
    return { ...shared, order: 2, borderDash: [6, 5], borderWidth: 1.5, pointRadius: 0, pointStyle: "line" };
  if (style === "marks")
    return {
      ...shared,
      showLine: false,
      pointStyle: "rectRot",
      pointRadius: 10,
      borderColor: "#fff",
      borderWidth: 1.5,
    };
  const own = colour(name) || colour(`series-${rank}`);
  return {
    ...shared,
    order: 1,
    borderColor: own,
    backgroundColor: own,
    borderWidth: 3,
    pointRadius: 2.5,
    pointStyle: SHAPES[rank],
  };
}

function bars(rows) {
  const activities = new Set(rows.flatMap(([, spans]) => Object.keys(spans)));
  return [...activities].map((name) => ({
    type: "bar",
    label: name,
    data: rows.flatMap(([row, spans]) => (spans[name] ?? []).map((x) => ({ x, y: row }))),
    backgroundColor: colour(name) || colour("series-0"),
    indexAxis: "y",
    grouped: false,
    barPercentage: 0.85,
    pointStyle: "rect",
    order: 1,
  }));
}

export function draw(canvas, { x, y, series = [], rows, gutter }) {
  const size = 0.85 * Number.parseFloat(look.fontSize);
  const labels = rows?.map(([row]) => row);
  const across = rows
    ? {
        type: "category",
        labels,
        offset: true,
        grid: { display: false },
        ticks: { autoSkip: false, callback: (rank) => labels[rank].split("\n") },
      }
    : axis(y);
  // Charts that share a time axis get the same margins, so that it lines up.
  across.afterFit = (scale) => {
    if (gutter) scale.width = gutter * size;
  };
  Chart.defaults.font.size = size;
  const datasets = [...bars(rows ?? []), ...series.map(curve)];
  const scales = {
    x: { ...axis(x), offset: false, grid: { offset: false } },
    y: { beginAtZero: false, ...across },
  };
  const chart = Chart.getChart(canvas);
  if (chart) {
    // A data set that is kept, with new contents, is redrawn much faster than a new one.
    const kept = chart.data.datasets;
    chart.data.datasets = datasets.map((dataset, rank) => Object.assign(kept[rank], dataset));
    chart.options.scales = scales;
    chart.update();
    return;
  }
  const labelling = {
    usePointStyle: true,
    boxHeight: 0.7 * size,
    padding: 0.8 * size,
    filter: (item) => item.text,
    sort: (a, b) => a.datasetIndex - b.datasetIndex,
  };
  new Chart(canvas, {
    type: "bar",
    data: { datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      events: [],
      locale: "en-US",
      layout: { padding: { top: 4, right: size }, autoPadding: false },
      scales,
      plugins: {
        tooltip: false,
        legend: { display: datasets.some(({ label }) => label), labels: labelling },
      },
    },
  });
}
