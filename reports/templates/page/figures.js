// Draws each figure when it nears the screen, at the width and in the colours that it then has.
const NARROWEST_PANEL = 190;
const AXIS = 60;
const GAP = 18;
const LETTER = 6.5;

function theme({ usermeta: { letters = 0 } }, width) {
  const style = getComputedStyle(document.body);
  const [text, quiet, line, paper] = ["text", "quiet", "line", "card"].map((name) => style.getPropertyValue(`--${name}`));
  const labels = { labelColor: quiet, titleColor: quiet, labelFontSize: 11, titleFontSize: 11, titleFontWeight: 400 };
  const columns = Math.max(1, Math.floor((width - 120) / (letters * LETTER + 28)));
  return {
    background: paper,
    font: style.fontFamily,
    view: { stroke: null },
    axis: { ...labels, gridColor: line, domainColor: line, tickColor: line, tickCount: 5, labelLimit: 140 },
    header: { labelColor: text, labelFontSize: 12, labelPadding: 4 },
    legend: { ...labels, labelColor: text, symbolOpacity: 1, orient: "bottom", labelLimit: 240, columns },
    title: { color: text, fontSize: 12, fontWeight: 400 },
    text: { color: text, fontSize: 12 },
    rule: { color: quiet },
    facet: { spacing: GAP },
  };
}

function sized(spec, width) {
  const { panels, aspect } = spec.usermeta;
  if (aspect) {
    const side = Math.min(width - 10, 300);
    return { ...spec, width: side, height: side * aspect };
  }
  if (!panels) return { ...spec, width, autosize: { type: "fit-x", contains: "padding" } };
  const fit = Math.max(1, Math.floor((width - AXIS) / (NARROWEST_PANEL + GAP)));
  const columns = Math.ceil(panels / Math.ceil(panels / fit));
  return { ...spec, columns, spec: { ...spec.spec, width: (width - AXIS) / columns - GAP } };
}

function enliven(figure) {
  const [plot, choice, save] = [".plot", "select", "button"].map((part) => figure.querySelector(part));
  const dark = matchMedia("(prefers-color-scheme: dark)");
  let drawn, drawnWidth, settling;

  function draw() {
    drawnWidth = plot.clientWidth;
    const spec = JSON.parse(figure.querySelector("script").textContent)[choice.selectedIndex];
    // `ast` makes Vega interpret its expressions, since the page's policy forbids eval.
    const options = { mode: "vega-lite", renderer: "svg", ast: true, actions: false, defaultStyle: false };
    const look = { config: theme(spec, drawnWidth), tooltip: { theme: dark.matches ? "dark" : "light" } };
    const earlier = drawn;
    drawn = (async () => {
      (await earlier)?.finalize();
      return vegaEmbed(plot, sized(spec, drawnWidth), { ...options, ...look });
    })();
    return drawn;
  }

  save.addEventListener("click", async () => {
    const { view } = await (drawn ?? draw());
    const name = [figure.querySelector("h3"), figure.querySelector(".source"), ...choice.selectedOptions];
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([await view.toSVG()], { type: "image/svg+xml" }));
    link.download = `${name.flatMap((part) => part.textContent.toLowerCase().match(/\w+/g) ?? []).join("-")}.svg`;
    link.click();
  });
  choice.addEventListener("change", draw);
  dark.addEventListener("change", () => drawn && draw());
  addEventListener("resize", () => {
    clearTimeout(settling);
    settling = setTimeout(() => drawn && plot.clientWidth !== drawnWidth && draw(), 200);
  });
  new IntersectionObserver((seen) => seen.at(-1).isIntersecting && !drawn && draw(), { rootMargin: "400px" }).observe(figure);
}

document.querySelectorAll("figure").forEach(enliven);
