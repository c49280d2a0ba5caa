// Sends this device's microphone to the daemon, and starts again whenever it stops.
// It uses POST, since iOS refuses a WebSocket to a certificate that was accepted by hand.

const STORED = "streamsed-microphone";
const BACKLOG_S = 5;
const TIMEOUT_MS = 2500;
const RETRY_MS = 500;
const STUCK_MS = 2000;
// Each of these fades a steady alarm tone away within seconds.
const PROCESSING = ["echoCancellation", "noiseSuppression", "autoGainControl"];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const savedMicrophone = () => JSON.parse(localStorage.getItem(STORED));
export const saveMicrophone = (joined) => localStorage.setItem(STORED, JSON.stringify(joined));

export function keepAwake(onNote) {
  let lock = null;
  async function hold() {
    if (document.hidden || (lock && !lock.released)) return;
    try {
      lock = await navigator.wakeLock.request("screen");
      onNote("");
    } catch {
      onNote("This browser cannot keep the screen on. Set the screen never to lock.");
    }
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
  constructor(key, rate) {
    Object.assign(this, { key, rate, id: Date.now(), first: 0, pieces: [], isSending: false });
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
        headers: { Authorization: `Bearer ${this.key}` },
        body: new Blob(this.pieces),
        signal: abort.signal,
      });
      while (response.ok && this.first < end) this.first += this.pieces.shift().length;
      return response.status;
    } catch {
      return 0;
    } finally {
      clearTimeout(timer);
    }
  }
}

// Runs until the daemon removes this microphone, or another page takes over.
export async function listen({ onState, onLevel = () => {}, onProcessing = () => {} }, stream = null) {
  const { key } = savedMicrophone();
  let refusal = null;

  async function flush(run) {
    if (run.isSending) return;
    run.isSending = true;
    const status = await run.send();
    if (status === 403 || status === 409) {
      refusal = status;
    } else if (status === 204) {
      onState("Listening.", true);
    } else {
      onState("streamsed does not answer. Trying again.", false);
      await pause(RETRY_MS);
    }
    run.isSending = false;
  }

  async function capture(context) {
    const [track] = stream.getAudioTracks();
    onProcessing(PROCESSING.some((name) => track.getSettings()[name]));
    await context.audioWorklet.addModule("/static/microphone-worklet.js");
    const node = new AudioWorkletNode(context, "pieces", { channelCount: 1, channelCountMode: "explicit" });
    const run = new Run(key, context.sampleRate);
    let heardAt = performance.now();
    node.port.onmessage = ({ data: piece }) => {
      if (track.muted || refusal) return;
      heardAt = performance.now();
      onLevel(10 * Math.log10(piece.reduce((sum, sample) => sum + sample * sample, 1) / piece.length / 32768 ** 2));
      run.add(piece);
      flush(run);
    };
    context.createMediaStreamSource(stream).connect(node).connect(context.destination);
    while (!refusal && track.readyState === "live" && performance.now() - heardAt < STUCK_MS) {
      context.resume();
      await pause(250);
    }
    if (!refusal) onState("The microphone has stopped. Tap the screen.", false);
  }

  while (!refusal) {
    let context = null;
    try {
      stream = stream ?? (await openMicrophone());
      context = new (window.AudioContext ?? window.webkitAudioContext)();
      if (context.sampleRate > 96000) {
        context.close();
        context = new AudioContext({ sampleRate: 48000 });
      }
      document.onclick = () => context?.resume();
      await capture(context);
    } catch (error) {
      onState(explain(error), false);
      await pause(4 * RETRY_MS);
    }
    stream?.getTracks().forEach((track) => track.stop());
    context?.close();
    stream = context = null;
  }
  if (refusal === 403 && savedMicrophone()?.key === key) localStorage.removeItem(STORED);
  onState(refusal === 403 ? "This microphone has been removed." : "Another tab has taken over this microphone.", false);
}
