// The page at /microphone: it asks for the room once, and then shows that it listens.

import { explain, keepAwake, listen, openMicrophone, saveMicrophone, savedMicrophone } from "./microphone.js";

const TYPED = "streamsed-room";
const PROCESSED = "This browser filters its microphone, which can hide an alarm. Try another browser, and test your alarm.";

const [name, state, joining, running, level] = ["name", "state", "joining", "running", "level"].map((id) => document.getElementById(id));
const notes = { screen: "", processing: "" };

function note(kind, text) {
  notes[kind] = text;
  document.getElementById("notes").textContent = Object.values(notes).join(" ");
}

function showState(text, works) {
  if (state.textContent !== text) state.textContent = text;
  state.className = works ? "listening" : "failing";
}

async function run(stream = null) {
  name.textContent = savedMicrophone().room;
  [joining.hidden, running.hidden] = [true, false];
  showState("Starting.", true);
  const onLevel = (dbfs) => (level.value = dbfs);
  await listen({ onState: showState, onLevel, onProcessing: (isOn) => note("processing", isOn ? PROCESSED : "") }, stream);
  [joining.hidden, running.hidden] = [Boolean(savedMicrophone()), true];
}

// The microphone comes first, so that a refusal leaves no deaf room behind.
async function join() {
  let stream;
  try {
    stream = await openMicrophone();
  } catch (error) {
    showState(explain(error), false);
    return;
  }
  const response = await fetch("/microphone/join", { method: "POST", body: new URLSearchParams(new FormData(joining)) }).catch(() => null);
  if (response?.ok) {
    saveMicrophone(await response.json());
    await run(stream);
    return;
  }
  stream.getTracks().forEach((track) => track.stop());
  if (response?.status === 401) {
    sessionStorage.setItem(TYPED, joining.elements.room.value);
    location.assign("/login?next=/microphone");
  } else {
    const page = response && new DOMParser().parseFromString(await response.text(), "text/html");
    showState(page ? (page.getElementById("cause") ?? page.body).textContent : "streamsed does not answer.", false);
  }
}

joining.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = joining.querySelector("button");
  button.disabled = true;
  await join();
  button.disabled = false;
});

keepAwake((text) => note("screen", text));
joining.elements.room.value = sessionStorage.getItem(TYPED) ?? "";
if (savedMicrophone()) run();
else joining.hidden = false;
