// @ts-check
// Keeps the parts of a page that are marked data-live current. Every page also works without this.
"use strict";

const POLL_MS = 1500;
const GIVE_UP_MS = 20000;

/** @type {Map<string, string>} What the server last sent for each part, which typing does not change. */
const shown = new Map();

/** @param {Document} page */
function liveParts(page) {
  return Array.from(page.querySelectorAll("[data-live]"));
}

/**
 * Without the ids that each showing of a form gets.
 * @param {Element} part
 */
function contentOf(part) {
  return part.outerHTML.replaceAll(/name="(submission|request_id)" value="[^"]*"/g, "");
}

/**
 * Puts the fields in which something has been typed, with their faults, into the part that replaces theirs.
 * @param {Element} part
 * @param {Element} fresh
 */
function carryOver(part, fresh) {
  for (const input of part.querySelectorAll("input")) {
    const [field, successor] = [input, fresh.ownerDocument.getElementById(input.id)].map((it) => it?.closest(".field"));
    if (field && (input.value || input.ariaInvalid || input === document.activeElement)) successor?.replaceWith(field);
  }
}

/**
 * Keeps what is being typed and the keyboard's place, and leaves alone a part in which text is selected.
 * @param {Element} fresh
 * @returns {boolean} Whether the part is now current.
 */
function update(fresh) {
  const part = document.getElementById(fresh.id);
  const selection = getSelection();
  if (!part || shown.get(fresh.id) === contentOf(fresh)) return true;
  if (selection && !selection.isCollapsed && part.contains(selection.anchorNode)) return false;
  shown.set(fresh.id, contentOf(fresh));
  const focusable = () => Array.from(part.querySelectorAll("a, button, input"));
  const focused = document.activeElement ?? part;
  const place = focusable().indexOf(focused);
  carryOver(part, fresh);
  part.setAttribute("data-live", fresh.getAttribute("data-live") ?? "");
  part.replaceChildren(...fresh.childNodes);
  if (place < 0) return true;
  // A button may now do something else, so the keyboard is not left on it.
  const successor = part.contains(focused) ? focused : focusable()[place];
  const isSafe =
    successor instanceof HTMLAnchorElement || (successor instanceof HTMLInputElement && successor === focused);
  part.tabIndex = -1;
  (isSafe ? successor : part).focus({ preventScroll: true });
  return true;
}

/** @returns {Promise<string>} Why the page could not be refreshed, or nothing. */
async function refresh() {
  try {
    // With this parameter, the console would send the page as it was when a form was answered.
    const address = new URL(location.href);
    address.searchParams.delete("answer");
    const response = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.redirected) return "You are signed out. Reload the page.";
    if (!response.ok) return page.querySelector("[role=alert]")?.textContent || `HTTP ${response.status}.`;
    const parts = liveParts(page);
    if (parts.length === 0) return "The answer was not the console's.";
    return parts.map(update).every(Boolean) ? "" : "It is paused while text is selected.";
  } catch {
    return "The console does not answer.";
  }
}

async function poll() {
  const notice = document.getElementById("stale");
  let current = new Date();
  while (notice && document.querySelector("[data-live=poll]")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (document.hidden) continue;
    const problem = await refresh();
    if (!problem) current = new Date();
    notice.hidden = !problem;
    notice.textContent = problem && `This page is from ${current.toISOString().slice(11, 19)} UTC. ${problem}`;
  }
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

for (const part of liveParts(document)) shown.set(part.id, contentOf(part));
poll();
