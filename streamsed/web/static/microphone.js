// Sends this device's microphone to the daemon, and starts again whenever it stops.
// It uses POST, since iOS refuses a WebSocket to a certificate that was accepted by hand.

const EARLIER_KEY = "streamsed-microphone"; // where release 0.3 kept it. It is a cookie now.
const BACKLOG_S = 5;
const TIMEOUT_MS = 2500;
const RETRY_MS = 500;
const STUCK_MS = 2000;
const SILENT = "streamsed cannot hear through this microphone. Is it muted or covered?";
// Each of these fades a steady alarm tone away within seconds.
const PROCESSING = ["echoCancellation", "noiseSuppression", "autoGainControl"];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Returns a function that sets one kind of note. The element shows them all, each text once.
export function notes(element) {
  const texts = {};
  return (kind, text) => {
    texts[kind] = text;
    const joined = [...new Set(Object.values(texts))].filter(Boolean).join(" ");
    if (element.textContent !== joined) element.textContent = joined;
    element.hidden = !joined;
  };
}

// Null if this device is no microphone.
export async function microphoneRoom() {
  for (;;) {
    const earlier = JSON.parse(localStorage.getItem(EARLIER_KEY));
    try {
      const response = await fetch("/microphone/room", { headers: earlier ? { Authorization: `Bearer ${earlier.key}` } : {} });
      const room = await response.json();
      localStorage.removeItem(EARLIER_KEY);
      if (room || !earlier) return room;
    } catch {
      await pause(4 * RETRY_MS);
    }
  }
}

// An iPhone grants the lock only after a tap on this very page, and again whenever it was hidden.
export function keepAwake(onTap, onNote) {
  let lock = null;
  let isRefused = !navigator.wakeLock;
  async function hold(event) {
    if (document.hidden || (lock && !lock.released)) return;
    try {
      lock = await navigator.wakeLock.request("screen");
      isRefused = false;
    } catch {
      isRefused ||= event?.type === "click";
    }
    onTap(isRefused || (lock && !lock.released) ? "" : "Tap the screen once");
    onNote(isRefused ? "This browser cannot keep the screen on. Set the screen never to lock." : "");
  }
  hold();
  setInterval(hold, 5000);
  for (const type of ["visibilitychange", "click"]) document.addEventListener(type, hold);
}

export function openMicrophone() {
  if (!navigator.mediaDevices) throw new DOMException("", "SecurityError");
  const off = Object.fromEntries(PROCESSING.map((name) => [name, false]));
  return navigator.mediaDevices.getUserMedia({ audio: { ...off, channelCount: 1 } });
}

export function explain(error) {
  return {
    SecurityError: "A browser gives its microphone only to an https:// page.",
    NotAllowedError: "The microphone is blocked. Allow it in the browser's settings for this page.",
    NotFoundError: "This device has no microphone.",
  }[error.name] ?? `The microphone does not start (${error.name}). Trying again.`;
}

// One start of the microphone, and the samples that the daemon has yet to confirm.
class Run {
  constructor(rate) {
    Object.assign(this, { rate, id: Date.now(), first: 0, pieces: [], isSending: false });
  }

  add(piece) {
    this.pieces.push(piece);
    while (this.pieces.length * piece.length > BACKLOG_S * this.rate) this.first += this.pieces.shift().length;
  }

  async send() {
    const abort = new AbortController();
    const timer = setTimeout(() => abort.abort(), TIMEOUT_MS);
    const end = this.first + this.pieces.length * this.pieces[0].length;
    try {
      const response = await fetch(`/microphone/audio?run=${this.id}&rate=${this.rate}&first=${this.first}`, {
        method: "POST",
        body: new Blob(this.pieces),
        signal: abort.signal,
      });
      while (response.ok && this.first < end) this.first += this.pieces.shift().length;
      return response;
    } catch {
      return null;
    } finally {
      clearTimeout(timer);
    }
  }
}

// Runs until the daemon removes this microphone. While another page has it, this one stands by.
export async function listen({ onState, onTap, onLevel = () => {}, onProcessing = () => {} }, stream = null) {
  let isRemoved = false;

  async function flush(run) {
    if (run.isSending) return;
    run.isSending = true;
    const response = await run.send();
    isRemoved = response?.status === 403;
    if (response?.status === 204) {
      const state = response.headers.get("Streamsed-State");
      const words = { listening: "Listening.", silent: SILENT }[state] ?? "Starting.";
      onState(words, state === "listening", decodeURIComponent(response.headers.get("Streamsed-Room")));
    } else if (!isRemoved) {
      onState(response?.status === 409 ? "Another tab has this microphone." : "streamsed does not answer. Trying again.", false);
      await pause(RETRY_MS);
    }
    run.isSending = false;
  }

  async function capture(context) {
    const [track] = stream.getAudioTracks();
    onProcessing(PROCESSING.some((name) => track.getSettings()[name]));
    await context.audioWorklet.addModule("/static/microphone-worklet.js");
    const node = new AudioWorkletNode(context, "pieces", { channelCount: 1, channelCountMode: "explicit" });
    const run = new Run(context.sampleRate);
    let heardAt = performance.now();
    node.port.onmessage = ({ data: piece }) => {
      if (track.muted || isRemoved) return;
      heardAt = performance.now();
      onTap("");
      onLevel(10 * Math.log10(piece.reduce((sum, sample) => sum + sample * sample, 1) / piece.length / 32768 ** 2));
      run.add(piece);
      flush(run);
    };
    context.createMediaStreamSource(stream).connect(node).connect(context.destination);
    while (!isRemoved && track.readyState === "live" && performance.now() - heardAt < STUCK_MS) {
      context.resume();
      await pause(250);
    }
    if (isRemoved) return;
    onState("The microphone has stopped.", false);
    onTap("Tap the screen once");
  }

  while (!isRemoved) {
    let context = null;
    try {
      const asking = setTimeout(() => onTap("Tap Allow, so that the microphone can listen"), STUCK_MS);
      stream = stream ?? (await openMicrophone().finally(() => clearTimeout(asking)));
      clearTimeout(asking);
      context = new (window.AudioContext ?? window.webkitAudioContext)();
      if (context.sampleRate > 96000) {
        context.close();
        context = new AudioContext({ sampleRate: 48000 });
      }
      document.onclick = () => context?.resume();
      await capture(context);
    } catch (error) {
      onState(explain(error), false);
      onTap(error.name === "NotAllowedError" ? "Allow the microphone in the browser's settings" : "");
      await pause(4 * RETRY_MS);
    }
    stream?.getTracks().forEach((track) => track.stop());
    context?.close();
    stream = context = null;
  }
  onTap("");
  onState("This microphone has been removed.", false);
}
