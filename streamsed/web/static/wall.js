// The wall's own part: it stays awake, vibrates, and is a microphone too if this device is one.

import { keepAwake, listen, savedMicrophone } from "./microphone.js";

const notes = { screen: "", microphone: "", touch: navigator.vibrate ? "Tap once, so that it can vibrate." : "" };

function note(kind, text) {
  notes[kind] = text;
  document.getElementById("notes").textContent = Object.values(notes).join(" ");
}

function follow() {
  document.body.classList.toggle("has-incident", Boolean(document.querySelector("main form")));
}

let announced = null;
setInterval(() => {
  const screen = document.querySelector(".urgent, .lesser");
  if (screen && !notes.touch && (screen.matches(".urgent") || screen.id !== announced)) {
    navigator.vibrate?.(screen.matches(".urgent") ? [700] : [300, 150, 300]);
  }
  announced = screen?.id;
}, 1000);

new MutationObserver(follow).observe(document.getElementById("wall"), { childList: true });
follow();
document.addEventListener("click", () => note("touch", ""));
keepAwake((text) => note("screen", text));
note("touch", notes.touch);
if (savedMicrophone()) {
  const { room } = savedMicrophone();
  listen({ onState: (text, works) => note("microphone", works ? `Microphone in ${room}.` : text) });
}
