// Sorts tables and saves plots. The page reads the same without it.
const byText = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isWords = heading.classList.contains("words");
  const order = heading.getAttribute("aria-sort");
  const ascending = order ? order === "descending" : isWords;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const compare = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const [aKnown, bKnown] = [a, b].map((cell) => "value" in cell.dataset);
    // What is unknown goes last in either order.
    if (aKnown !== bKnown) return bKnown - aKnown;
    const difference = aKnown ? a.dataset.value - b.dataset.value : byText(a.textContent, b.textContent);
    return ascending ? difference : -difference;
  };
  body.append(...[...body.rows].sort(compare));
}

function save(figure) {
  const markup = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
  link.download = `${figure.querySelector("h3").textContent.toLowerCase().replace(/\W+/g, "-")}.svg`;
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.closest("th"));
  if (target.matches(".save")) save(target.closest("figure"));
});
