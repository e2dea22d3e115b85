// One input is active at a time. Starting another aborts the previous one and clears its output,
// so the decision on the page always belongs to the current input.

import { NO_RESPONSE, formatCameraError, formatResult } from "./messages.js";

const FILE_TIMEOUT_MS = 120_000;
const FRAME_TIMEOUT_MS = 3_000;
const FRAME_INTERVAL_MS = 100;

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
let controller = new AbortController();
let webcamIsOn = false;

/** Returns a signal that is aborted when the next input begins. */
function beginInput(source, message) {
  controller.abort();
  controller = new AbortController();
  page.source.textContent = source;
  showElement(page.hint);
  page.preview.removeAttribute("src");
  showMessage(message);
  return controller.signal;
}

function showMessage({ title, notes = [], decision = "" }) {
  document.body.dataset.decision = decision;
  // Unchanged text is left alone, or a screen reader would repeat it for every frame.
  if (page.title.textContent !== title) page.title.textContent = title;
  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
  page.notes.replaceChildren(...notes.map(item));
}

function showElement(visible) {
  for (const element of page.stage.children) element.hidden = element !== visible;
}

/** Returns the server's result, or null if the request fails, times out or is aborted. */
async function postUpload(path, body, abortSignal, timeout) {
  try {
    const signal = AbortSignal.any([abortSignal, AbortSignal.timeout(timeout)]);
    return await (await fetch(path, { method: "POST", body, signal })).json();
  } catch {
    return null;
  }
}

async function classifyFiles(files) {
  if (files.length > 1) {
    const notes = ["Choose one file at a time."];
    beginInput(`${files.length} files`, { title: "Not judged", notes });
    return;
  }
  const abortSignal = beginInput(files[0].name, { title: "Judging…" });
  const result = await postUpload("file", files[0], abortSignal, FILE_TIMEOUT_MS);
  if (abortSignal.aborted) return;
  showMessage(result ? formatResult(result) : NO_RESPONSE);
  if (result?.preview) {
    page.preview.src = result.preview;
    showElement(page.preview);
  }
}

async function startWebcam() {
  const notes = ["Allow the camera if asked."];
  const abortSignal = beginInput("Webcam", { title: "Starting…", notes });
  setWebcamButton(true);
  abortSignal.addEventListener("abort", () => setWebcamButton(false));
  try {
    await openCamera(abortSignal);
    await classifyFrames(abortSignal);
  } catch (error) {
    if (!abortSignal.aborted) beginInput("Webcam", formatCameraError(error.name));
  }
}

function setWebcamButton(on) {
  webcamIsOn = on;
  page.webcam.textContent = on ? "Stop the webcam" : "Start the webcam";
}

async function openCamera(abortSignal) {
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user" } });
  const [track] = stream.getVideoTracks();
  if (abortSignal.aborted) track.stop(); // while the browser was asking for permission
  abortSignal.throwIfAborted();
  abortSignal.addEventListener("abort", () => track.stop());
  track.addEventListener("ended", () => beginInput("Webcam", formatCameraError("Ended")));
  page.video.srcObject = stream;
  await page.video.play();
  abortSignal.throwIfAborted();
  showBox(null);
  showElement(page.mirror);
}

/** Sends one frame at a time, so requests cannot accumulate on a slow machine. */
async function classifyFrames(abortSignal) {
  const path = `cameras/${crypto.randomUUID()}`;
  while (!abortSignal.aborted) {
    const pause = new Promise((resolve) => setTimeout(resolve, FRAME_INTERVAL_MS));
    const result = await postUpload(path, await captureFrame(), abortSignal, FRAME_TIMEOUT_MS);
    if (abortSignal.aborted) return;
    showMessage(result ? formatResult(result) : NO_RESPONSE);
    showBox(result?.turned ? null : result?.box); // a rotated box has other coordinates
    await pause;
  }
}

function captureFrame() {
  const canvas = new OffscreenCanvas(page.video.videoWidth, page.video.videoHeight);
  canvas.getContext("2d").drawImage(page.video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 }); // attacks show in texture
}

function showBox(box) {
  const [x, y, right, bottom] = box ?? [0, 0, 0, 0];
  page.overlay.setAttribute("viewBox", `0 0 ${page.video.videoWidth} ${page.video.videoHeight}`);
  for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
    page.box.setAttribute(name, value);
  }
}

page.choose.addEventListener("click", () => page.file.click());
page.file.addEventListener("change", () => {
  if (page.file.files.length) classifyFiles([...page.file.files]);
  page.file.value = ""; // so that the same file can be chosen again
});
page.webcam.addEventListener("click", () =>
  webcamIsOn ? beginInput("", { title: "The webcam is off" }) : startWebcam(),
);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) classifyFiles([...event.dataTransfer.files]);
});

const model = await (await fetch("model")).json();
page.model.textContent = `Model: ${model.name}.`;
if (model.simulated) page.model.append(" It was trained on simulated data, and protects nothing.");
