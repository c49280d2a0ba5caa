const player = document.querySelector("audio");
const ticked = new Set();
try {
  for (const id of JSON.parse(localStorage.getItem(STORED)) ?? []) ticked.add(id);
} catch {
  // Some browsers store nothing for a page from the disk.
}

// A page from the disk cannot fetch the files beside it, but it can run them.
function load(src) {
  return new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), { src, onload })));
}

function showTicks(root) {
  for (const box of root.querySelectorAll("input")) box.checked = ticked.has(box.value);
}

function showPart(number, html) {
  const place = document.querySelector(`[data-part="${number}"] div`);
  place.innerHTML = html;
  showTicks(place);
}

async function save() {
  if (!table) await load("parts/table.js");
  const kept = table.lines.filter((_, index) => ticked.has(table.ids[index]) === NEAR_MISSES.has(table.ids[index]));
  const href = URL.createObjectURL(new Blob(["\ufeff", kept.join("\n"), "\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "kept.csv" }).click();
}

document.addEventListener("click", (event) => {
  if (event.target.matches(".play")) {
    event.preventDefault();
    Object.assign(player, { hidden: false, src: event.target.href }).play();
  } else if (event.target.matches("input")) {
    ticked[event.target.checked ? "add" : "delete"](event.target.value);
    localStorage.setItem(STORED, JSON.stringify([...ticked]));
  } else if (event.target.matches("summary") && !event.target.nextSibling.firstChild) {
    load(`parts/${event.target.parentElement.dataset.part}.js`);
  } else if (event.target.id === "save") {
    save();
  }
});
showTicks(document);
