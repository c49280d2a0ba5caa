// Keeps the page current by fetching it again, and sends forms without a reload.
// Within each [data-live] element, children are matched by id, and only changed ones are replaced.

const REFRESH_MS = Number(document.body.dataset.refreshMs ?? 1000);
const TIMEOUT_MS = 5000;
const SETTLING_MS = 700;
const LOST = "streamsed does not answer. What you see here may be out of date.";
const UNSAVED = "Nothing was saved, since streamsed did not answer. Try it again.";

const problem = document.getElementById("problem");
const news = document.getElementById("news");
const rendered = new WeakMap(); // each element's HTML as the server sent it
const isWall = Boolean(document.getElementById("wall"));
let requests = 0;

function remember(root) {
  for (const element of [root, ...root.querySelectorAll("[id]")]) rendered.set(element, element.outerHTML);
  root.querySelectorAll(".marking").forEach(showMarks);
}

// A control that has just appeared or moved takes no tap, since that was meant for another.
function settling(change) {
  const controls = () => [...document.querySelectorAll("button, summary, a.button")];
  const place = (control) => Math.round(control.getBoundingClientRect().top / 4);
  const before = new Map(controls().map((control) => [control, place(control)]));
  change(before);
  for (const control of controls().filter((each) => before.get(each) !== place(each))) {
    control.classList.add("settling");
    clearTimeout(control.settles);
    control.settles = setTimeout(() => control.classList.remove("settling"), SETTLING_MS);
  }
}

function isInUse(element) {
  return element.matches("[data-edited]") || element.querySelector("details[open]") || [...element.querySelectorAll("audio")].some((audio) => !audio.paused);
}

function update(old, fresh, acted) {
  // While a row is open, its list neither gains nor loses any.
  const holds = "holds" in old.dataset && isInUse(old);
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (!holds && !wanted.has(child.id) && (child.contains(acted) || !isInUse(child))) child.remove();
  }
  let previous = null;
  for (const child of [...fresh.children]) {
    let current = [...old.children].find((each) => each.id === child.id);
    if (holds && !current) continue;
    if (current && "live" in child.dataset) {
      update(current, child, acted);
    } else if (!current || (rendered.get(current) !== child.outerHTML && (current.contains(acted) || !isInUse(current)))) {
      const hadFocus = current?.contains(document.activeElement);
      if (current) current.replaceWith(child);
      else if (previous) previous.after(child);
      else old.prepend(child);
      remember(child);
      if (child.dataset.news) news.textContent = child.dataset.news;
      if (hadFocus) child.querySelector("button, summary, audio")?.focus();
      if (current?.contains(acted)) news.textContent = child.querySelector("p")?.textContent ?? "Done";
      current = child;
    }
    previous = current;
  }
}

async function load(url, options, acted = null) {
  const request = ++requests;
  const abort = new AbortController();
  setTimeout(() => abort.abort(), TIMEOUT_MS);
  let response, page;
  try {
    response = await fetch(url, { ...options, signal: abort.signal });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    response = null;
  }
  settling(() => show(response, page, acted, request === requests));
}

function show(response, page, acted, isLatest) {
  // A proxy answers 502 for a daemon that is gone.
  // The wall takes only a wall for an answer, and never leaves: it may be a microphone too.
  const hasWall = Boolean(page?.getElementById("wall"));
  const isLost = !response || (!acted && (response.status >= 500 || (isWall && !hasWall)));
  document.body.classList.toggle("stale", isLost);
  if (isLost) {
    // This one stays until the next try, also when the contact comes back.
    if (acted) problem.textContent = UNSAVED;
    else if (![LOST, UNSAVED].includes(problem.textContent)) problem.textContent = LOST;
    return;
  }
  if (acted || problem.textContent === LOST) problem.textContent = "";
  if (acted && (response.ok || response.status === 409)) delete acted.dataset.edited;
  if (acted && response.ok && "closes" in acted.dataset) acted.closest("details").open = false;
  if (response.status === 401 && !isWall) {
    location.reload();
  } else if (!response.ok && !hasWall) {
    problem.textContent = (page.getElementById("cause") ?? page.body).textContent;
  } else if (new URL(response.url).pathname !== location.pathname) {
    location.assign(response.url);
  } else if (acted || isLatest) {
    for (const fresh of page.querySelectorAll("[data-live]")) {
      const old = document.getElementById(fresh.id);
      if (old && !fresh.parentElement?.closest("[data-live]") && page.contains(fresh)) update(old, fresh, acted);
    }
  }
}

function showMarks(form) {
  const sliders = [form.elements.start_s, form.elements.end_s];
  for (const slider of sliders) slider.parentElement.querySelector("span").textContent = `${slider.value} s`;
  const [start, end] = sliders.map((slider) => (100 * slider.value) / slider.max).sort((a, b) => a - b);
  const picture = form.closest(".card").querySelector(".picture");
  picture?.classList.add("marked");
  picture?.style.setProperty("--start", `${start}%`);
  picture?.style.setProperty("--end", `${end}%`);
}

document.addEventListener("input", ({ target }) => {
  if (target.form && "revision" in target.form.elements) target.form.dataset.edited = "";
  if (target.type !== "range") return;
  showMarks(target.form);
  const audio = target.closest(".card").querySelector("audio");
  if (audio) audio.currentTime = target.form.elements.start_s.value;
});

let sending = false;
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  sending = true;
  await load(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) }, form);
  sending = false;
});

remember(document.body);
settling((before) => before.clear());
(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden && !sending) await load(location.href);
  }
})();
