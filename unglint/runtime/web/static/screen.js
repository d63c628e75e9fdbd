// Polling and forms. It loads before the body, so that no form can be submitted before its handler exists.
"use strict";
const POLL_INTERVAL_MS = 250;
const POLL_TIMEOUT_MS = 1500;
const REPLY_DURATION_MS = 6000;
const TRENDS_RELOAD_INTERVAL_MS = 30000;
const getElement = id => document.getElementById(id);
const sleep = durationMs => new Promise(resolve => setTimeout(resolve, durationMs));
const shownFragments = {};
let receivedAt = performance.now();
let rejectsFrozenUntil = 0;
let replyTimer;
let submissionQueue = Promise.resolve();

// The server escapes all text in a fragment. An unchanged one is not replaced, so that its images do not reload.
function showFragments(fragments) {
  for (const [id, html] of Object.entries(fragments)) {
    if (shownFragments[id] === html || (id === "rejects" && performance.now() < rejectsFrozenUntil)) continue;
    shownFragments[id] = html;
    getElement(id).innerHTML = html;
    getElement(id).dispatchEvent(new Event("fragmentchange"));
  }
}

function setConnectionLost(isLost) {
  getElement("lost").hidden = !isLost;
  if (!isLost) return;
  const staleIds = ["status", "notices", "verdict", "views", "bits", "result"].filter(getElement);
  showFragments(Object.fromEntries(staleIds.map(id => [id, ""])));
}

async function pollStation() {
  try {
    const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
    const response = await fetch(`/now?page=${document.body.dataset.page}`, {signal});
    if (response.status === 401) location.assign(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
    if (response.ok) {
      showFragments(await response.json());
      receivedAt = performance.now();
    }
    setConnectionLost(!response.ok);
  } catch {
    setConnectionLost(true);
  }
  setTimeout(pollStation, POLL_INTERVAL_MS);
}

function showReply(text) {
  Object.assign(getElement("reply"), {textContent: text, hidden: false});
  clearTimeout(replyTimer);
  replyTimer = setTimeout(() => getElement("reply").hidden = true, REPLY_DURATION_MS);
}

function getFilledFields(form, button) {
  return Object.fromEntries([...new FormData(form, button)].filter(([, value]) => value.trim() !== ""));
}

// Resolves to {fragments} on success, and otherwise to {error, status}.
async function postFields(path, fields) {
  try {
    const response = await fetch(path, {method: "POST", body: JSON.stringify(fields)});
    if (!response.ok) return {error: await response.text(), status: response.status};
    return {fragments: response.status === 204 ? {} : await response.json()};
  } catch {
    return {error: "The station does not answer."};
  }
}

async function submitForm(form, fields) {
  // An untouched note is not sent, so that it cannot overwrite one that was saved from another browser.
  const note = form.querySelector("[data-send-if-changed]");
  if (note) fields[note.name] = note.value === note.defaultValue ? undefined : note.value;
  const {error, fragments} = await postFields(form.action, fields);
  showReply(error ?? "Done.");
  if (error !== undefined) return;
  showFragments(fragments);
  if (note && fields[note.name] !== undefined) note.defaultValue = fields[note.name];
}

// With method="dialog" the browser itself sends nothing. Submissions are queued, so that they arrive in order.
document.addEventListener("submit", event => {
  const form = event.target;
  if (form.method !== "dialog" || !form.hasAttribute("action")) return;
  event.preventDefault();
  const fields = getFilledFields(form, event.submitter);
  submissionQueue = submissionQueue.then(() => submitForm(form, fields));
});

// A link that is replaced between press and release gets no click.
document.addEventListener("pointerdown", event => {
  if (event.target.closest("#rejects")) rejectsFrozenUntil = performance.now() + 5000;
});
for (const type of ["pointerup", "pointercancel"]) {
  document.addEventListener(type, () => rejectsFrozenUntil = Math.min(rejectsFrozenUntil, performance.now() + 500));
}

document.addEventListener("click", ({target}) => {
  if (target.id === "download") target.search = new URLSearchParams(getFilledFields(getElement("search")));
});

// A panel that wakes from sleep must not show what was true before it.
for (const type of ["visibilitychange", "pageshow"]) {
  addEventListener(type, () => performance.now() - receivedAt > POLL_TIMEOUT_MS && setConnectionLost(true), true);
}

document.addEventListener("DOMContentLoaded", () => {
  receivedAt = performance.now();
  pollStation();
  if (document.body.dataset.page === "trends") {
    setInterval(() => getElement("lost").hidden && location.reload(), TRENDS_RELOAD_INTERVAL_MS);
  }
});
