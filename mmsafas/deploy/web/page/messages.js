// Display text for results and camera errors.

const TITLES = {
  live: "Live",
  spoof: "Spoof",
  multiple_faces: "Spoof beside the face",
  pending: "Hold still",
  no_face: "No face to judge",
  low_quality: "Too poor to judge",
  error: "Not judged",
};

/** "too dark; add light" gives "Too dark." and "Add light." */
const splitSentences = (text) =>
  text.split("; ").map((part) => `${part.charAt(0).toUpperCase()}${part.slice(1)}.`);

export function formatResult(result) {
  const notes = result.reason ? splitSentences(result.reason) : [];
  if (typeof result.live_score === "number") {
    notes.push(
      `Probability of live: ${result.live_score.toFixed(3)}`,
      `Needed to pass: ${result.threshold.toFixed(3)}`,
      `Source of that limit: ${result.threshold_source}`,
    );
    if (result.frames_seen > 1) {
      notes.push(`Frames scored: ${result.frames_scored} of ${result.frames_seen}`);
    }
    if (result.faces > 1) notes.push(`Faces in view: ${result.faces}`);
  }
  return { title: TITLES[result.decision], notes, decision: result.decision };
}

export const NO_RESPONSE = {
  title: "No answer",
  notes: ["The server did not reply.", "Check that mmsafas demo is still running."],
};

const CAMERA_ERRORS = {
  NotFoundError: ["No camera was found.", "Connect one, or choose a file."],
  NotAllowedError: ["This page may not use the camera.", "Allow it in the browser's address bar."],
  NotReadableError: ["The camera is busy.", "Close other programs that use it."],
  Ended: ["The camera has stopped.", "Connect it, and start the webcam again."],
};

export const formatCameraError = (name) => ({
  title: "No camera",
  notes: CAMERA_ERRORS[name] ?? ["The camera could not be started.", "Choose a file instead."],
});
