// The wall's own part: it stays awake, vibrates, and is a microphone too if this device is one.

import { keepAwake, listen, microphoneRoom, notes } from "./microphone.js";

const GLANCE_MS = 60_000;
const SMALLEST_FIT = 0.3;

const [wall, dialog] = ["wall", "window"].map((id) => document.getElementById(id));
const note = notes(document.getElementById("notes"));
const needTap = notes(document.getElementById("tap"));
let mayVibrate = false;

function fit() {
  for (const words of document.querySelectorAll(".words")) {
    const overflows = () => words.scrollWidth > words.clientWidth + 1 || words.scrollHeight > words.clientHeight + 1;
    let scale = 1;
    words.classList.remove("breaks");
    words.style.setProperty("--fit", scale);
    while (overflows() && scale > SMALLEST_FIT) words.style.setProperty("--fit", (scale *= 0.93));
    words.classList.toggle("breaks", overflows());
  }
}

// Whatever changes the wall must not stay hidden behind the events.
let shown = "";
function follow() {
  document.body.classList.toggle("has-alarm", Boolean(wall.querySelector(".unanswered-alarm")));
  const now = [document.body.className, ...[...wall.children].map((child) => child.id)].join();
  if (now !== shown && !wall.querySelector(".calm, #signed-out")) dialog.close();
  if (now !== shown && document.body.matches(".stale")) dialog.close();
  shown = now;
  fit();
}

let announced = null;
setInterval(() => {
  const screen = wall.querySelector(".urgent, .lesser");
  if (screen && mayVibrate && (screen.matches(".urgent") || screen.id !== announced)) {
    navigator.vibrate?.(screen.matches(".urgent") ? [700] : [300, 150, 300]);
  }
  announced = screen?.id;
}, 1000);

// Leaving this page would end its microphone and its watch, so other pages open over it.
let closing = null;
const frame = dialog.querySelector("iframe");
function stayOpen() {
  clearTimeout(closing);
  closing = setTimeout(() => dialog.close(), GLANCE_MS);
}
frame.addEventListener("load", () => {
  if (frame.contentDocument?.getElementById("wall")) dialog.close();
  for (const type of ["pointerdown", "keydown"]) frame.contentDocument?.addEventListener(type, stayOpen);
});
dialog.addEventListener("close", () => (frame.src = "about:blank"));
document.addEventListener("click", (event) => {
  mayVibrate = true;
  needTap("vibration", "");
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  frame.src = link.href;
  dialog.showModal();
  stayOpen();
});

let isMicrophone = false;
async function beMicrophone() {
  if (!(await microphoneRoom()) || isMicrophone) return;
  isMicrophone = true;
  await listen({
    onState: (text, works, name) => note("microphone", works ? `Microphone in ${name}.` : text),
    onTap: (text) => needTap("microphone", text),
  });
  isMicrophone = false;
}

function watch() {
  const observer = new MutationObserver(follow);
  observer.observe(wall, { childList: true, subtree: true });
  observer.observe(document.body, { attributeFilter: ["class"] });
  new ResizeObserver(fit).observe(wall);
  follow();
  if (navigator.vibrate) needTap("vibration", "Tap the screen once");
  keepAwake((text) => needTap("screen", text), (text) => note("screen", text));
  beMicrophone();
  dialog.addEventListener("close", beMicrophone); // it may have become one meanwhile
}

if (window === window.top) watch();
