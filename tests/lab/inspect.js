// Run inside the lab by its tests and its benchmark, to read it and to find what is wrong with how it looks.

window.lab = {
  text: (selector) => document.querySelector(selector).textContent,
  stops: JSON.parse(document.querySelector("#numbers").textContent).controls,

  // Moves sliders to these places as a drag would, with one redraw, and gives the milliseconds that it took.
  move(places) {
    const began = performance.now();
    for (const [name, place] of Object.entries(places)) {
      const slider = document.getElementById(name);
      if (slider.valueAsNumber === place) continue;
      slider.value = place;
      slider.dispatchEvent(new Event("input"));
    }
    document.body.getBoundingClientRect();
    return performance.now() - began;
  },

  flaws() {
    const found = [];
    const raw =
      /\d[eE][-+]?\d|NaN|undefined|null|Infinity|\bnan\b|\binf\b|\b1 (passes|rounds|agencies)|\.\d{9}/;
    const width = document.documentElement.clientWidth;
    const text = lab.text("section:not([hidden])");
    if (raw.test(text)) found.push(`raw: ${text.match(raw)}`);
    if (document.documentElement.scrollWidth > width) found.push("the page scrolls sideways");
    if ([...document.querySelectorAll("section")].filter((each) => each.offsetParent).length !== 1)
      found.push("not one lesson");
    const boxes = "nav a, section:not([hidden]) :is(.control, th, td, dt, p, h2, legend, label)";
    for (const each of document.querySelectorAll(boxes)) {
      const cut = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
      if (cut || each.getBoundingClientRect().right > width) found.push(`cut: ${each.textContent}`);
    }
    for (const output of document.querySelectorAll("section:not([hidden]) output")) {
      const words = new Range();
      words.selectNodeContents(output.previousElementSibling);
      const [label, value] = [words, output].map((each) => each.getBoundingClientRect());
      if (value.top < label.bottom - 2 && value.left < label.right + 4) found.push(`touching: ${words}`);
    }
    for (const chart of Object.values(Chart.instances).filter(({ canvas }) => canvas.offsetParent)) {
      const say = (what) => found.push(`${chart.canvas.id}: ${what}`);
      const labels = lab.labels(chart);
      if (labels.length < 4 || chart.width > chart.canvas.parentNode.clientWidth + 1)
        say("not drawn to size");
      labels.forEach((label, rank) => {
        if (raw.test(label.text)) say(`raw: ${label.text}`);
        if (
          label.left < -1 ||
          label.top < -1 ||
          label.right > chart.width + 1 ||
          label.bottom > chart.height + 1
        )
          say(`cut: ${label.text}`);
        for (const other of labels.slice(0, rank))
          if (
            label.left < other.right &&
            other.left < label.right &&
            label.top < other.bottom &&
            other.top < label.bottom
          )
            say(`${label.text} overlaps ${other.text}`);
      });
      const { left, right, top, bottom } = chart.chartArea;
      for (const { data, label } of chart.data.datasets)
        for (const point of data) {
          const xs = [point.x].flat().map((x) => chart.scales.x.getPixelForValue(x));
          const y = chart.scales.y.getPixelForValue(point.y);
          if (!(y > top - 1 && y < bottom + 1 && xs.every((x) => x > left - 1 && x < right + 1)))
            say(`${label} is off the chart at ${JSON.stringify(point)}`);
        }
    }
    return found;
  },

  // The box of each piece of text that a chart paints.
  labels(chart) {
    const { ctx, currentDevicePixelRatio: ratio } = chart;
    const labels = [];
    ctx.fillText = (text, x, y) => {
      const ink = ctx.measureText(text);
      const [a, b] = [
        { x: x - ink.actualBoundingBoxLeft, y: y - ink.actualBoundingBoxAscent },
        { x: x + ink.actualBoundingBoxRight, y: y + ink.actualBoundingBoxDescent },
      ].map((corner) => ctx.getTransform().transformPoint(corner));
      const [left, right] = [a.x / ratio, b.x / ratio].sort((p, q) => p - q);
      const [top, bottom] = [a.y / ratio, b.y / ratio].sort((p, q) => p - q);
      labels.push({ text, left, right, top, bottom });
      CanvasRenderingContext2D.prototype.fillText.call(ctx, text, x, y);
    };
    chart.draw();
    delete ctx.fillText;
    return labels;
  },
};
