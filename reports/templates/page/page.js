// Each reference has its own view, written in advance.
for (const comparison of document.querySelectorAll(".comparison")) {
  const choice = comparison.querySelector("select");
  choice.addEventListener("change", () => {
    comparison.querySelectorAll(".view").forEach((view, place) => (view.hidden = place !== choice.selectedIndex));
  });
}
