// The set-up page: the camera's live view, and form values that follow the active recipe.
"use strict";
const FRAME_INTERVAL_MS = 100;
const cameraForm = getElement("camera");
const streamButton = getElement("watch");
const viewfinderHint = getElement("viewfinder-hint");
let activeStream = null;
let appliedRecipe;

const getDefaults = () => getElement("defaults").querySelector("data");

function applyDefaultExposure() {
  cameraForm.elements.exposure_us.value = JSON.parse(getDefaults().dataset.exposures)[cameraForm.elements.camera.value];
}

function applyActiveRecipe() {
  if (appliedRecipe === getDefaults().value) return;
  appliedRecipe = getDefaults().value;
  getElement("recipe").value = appliedRecipe;
  applyDefaultExposure();
}

// A frame and its sharpness are shown only while they are current.
function removeFrame(hint) {
  showFragments({viewfinder: ""});
  Object.assign(viewfinderHint, {textContent: hint, hidden: false});
}

function stopStream(hint) {
  activeStream = null;
  streamButton.ariaPressed = false;
  removeFrame(hint);
}

async function runStream() {
  const stream = Symbol();
  activeStream = stream;
  streamButton.ariaPressed = true;
  while (activeStream === stream) {
    const {error, status, fragments} = await postFields("/actions/frame", getFilledFields(cameraForm));
    if (activeStream !== stream) return;
    if (error === undefined) {
      viewfinderHint.hidden = true;
      showFragments(fragments);
    } else if (status === 400 || status === 423) {  // an exposure is half typed, or a part is being captured
      removeFrame(error);
    } else {
      stopStream(error);
      showReply(error);
    }
    await sleep(FRAME_INTERVAL_MS);
  }
}

streamButton.addEventListener("click", () => activeStream ? stopStream("The live view is off.") : runStream());
cameraForm.elements.camera.addEventListener("change", applyDefaultExposure);
getElement("defaults").addEventListener("fragmentchange", applyActiveRecipe);
applyActiveRecipe();
