// A table that is wider than the window is stacked, so that no number is cut at its edge.

function fitTables() {
  for (const box of document.querySelectorAll(".wide")) {
    box.classList.remove("stacked");
    if (box.scrollWidth <= box.clientWidth) continue;
    const [head, ...rows] = box.querySelector("table").rows;
    for (const cell of rows.flatMap((row) => [...row.cells])) {
      cell.dataset.title = head.cells[cell.cellIndex].textContent;
    }
    box.classList.add("stacked");
  }
}

fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);
