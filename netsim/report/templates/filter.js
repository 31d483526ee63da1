// Keeps the rows that match each of the terms between commas. A number must be a whole cell, or 8 would find 18.
document.querySelector("#results input")?.addEventListener("input", ({ target }) => {
  const terms = target.value.toLowerCase().split(", ").map((term) => term.trim()).filter(Boolean);
  const matches = (cell, term) =>
    /^[\d.,]+$/.test(term) ? cell === term : /^\d/.test(term) ? cell.startsWith(term) : cell.includes(term);
  for (const row of document.querySelectorAll("#results tbody tr")) {
    const cells = Array.from(row.cells, (cell) => cell.textContent.toLowerCase());
    row.hidden = !terms.every((term) => cells.some((cell) => matches(cell, term)));
  }
});
