// Keeps the page current by fetching it again, and sends forms without a reload.
// Within each [data-live] element, children are matched by id, and only changed ones are replaced.

const REFRESH_MS = 1000;
const TIMEOUT_MS = 8000;
const LOST = "streamsed does not answer. What you see here may be out of date.";

const problem = document.getElementById("problem");
const news = document.getElementById("news");
const rendered = new WeakMap(); // each element's HTML as the server sent it
let requests = 0;

function remember(root) {
  for (const element of [root, ...root.querySelectorAll("[id]")]) rendered.set(element, element.outerHTML);
  root.querySelectorAll(".marking").forEach(showMarks);
}

function isInUse(element) {
  return element.querySelector("details[open]") || [...element.querySelectorAll("audio")].some((audio) => !audio.paused);
}

function update(old, fresh, acted) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (!wanted.has(child.id) && (child.contains(acted) || !isInUse(child))) child.remove();
  }
  let previous = null;
  for (const child of [...fresh.children]) {
    let current = [...old.children].find((each) => each.id === child.id);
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
  let response, page;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    if (problem.textContent !== LOST) problem.textContent = LOST;
    document.body.classList.add("stale");
    return;
  }
  document.body.classList.remove("stale");
  if (acted || problem.textContent === LOST) problem.textContent = "";
  if (response.status === 401) {
    location.reload();
  } else if (!response.ok) {
    problem.textContent = (page.getElementById("cause") ?? page.body).textContent;
  } else if (new URL(response.url).pathname !== location.pathname) {
    location.assign(response.url);
  } else if (acted || request === requests) {
    for (const fresh of page.querySelectorAll("[data-live]:not([data-live] *)")) {
      const old = document.getElementById(fresh.id);
      if (old) update(old, fresh, acted);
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
  await load(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) }, form);
  sending = false;
});

remember(document.body);
(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden && !sending) await load(location.href);
  }
})();
