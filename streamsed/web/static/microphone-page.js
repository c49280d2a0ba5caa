// The page at /microphone: it asks for the room once, and then shows that it listens.

import { explain, keepAwake, listen, microphoneRoom, notes, openMicrophone } from "./microphone.js";

const TYPED = "streamsed-room";
const PROCESSED = "This browser filters its microphone, which can hide an alarm. Try another browser, and test your alarm.";

const [name, state, joining, running, level] = ["name", "state", "joining", "running", "level"].map((id) => document.getElementById(id));
const note = notes(document.getElementById("notes"));
const needTap = notes(document.getElementById("tap"));

function showState(text, works, room = null) {
  if (state.textContent !== text) state.textContent = text;
  if (room && name.textContent !== room) name.textContent = room;
  state.className = works ? "listening" : text === "Starting." ? "paused" : "failing";
}

async function run(room, stream = null) {
  [joining.hidden, running.hidden] = [true, false];
  showState("Starting.", false, room);
  const onLevel = (dbfs) => (level.value = dbfs);
  const onProcessing = (isOn) => note("processing", isOn ? PROCESSED : "");
  await listen({ onState: showState, onTap: (text) => needTap("microphone", text), onLevel, onProcessing }, stream);
  [joining.hidden, running.hidden] = [false, true];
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
    await run((await response.json()).room, stream);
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

keepAwake((text) => needTap("screen", joining.hidden ? text : ""), (text) => note("screen", text));
joining.elements.room.value = sessionStorage.getItem(TYPED) ?? "";
microphoneRoom().then((room) => (room ? run(room) : (joining.hidden = false)));
