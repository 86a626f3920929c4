// Keeps the page current. The server renders everything; this fetches the same address again and
// changes only what differs, leaving alone whatever the reader is using.
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const root = document.documentElement;
let timer;
let latest = 0;
let pressed = false;

function remember(name, value) {
  document.cookie = `dispatcher_${name}=${value}; path=/; max-age=31536000; samesite=lax`;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function inUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

// A list of things to act on holds still, so that a click never lands on a neighbour.
function isHeld(element) {
  const pointedAt = matchMedia("(hover: hover)").matches && element.matches(":hover");
  return element.hasAttribute("data-holds")
    && (pointedAt || inUse(element) || element.querySelector("details[open]") !== null);
}

function keyOf(node) {
  return node.id || `${node.nodeName} ${node.classList?.[0] ?? ""}`;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-own") || old.isEqualNode(fresh)) return;
  if (old.classList.toggle("held", isHeld(old))) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const child of [...spare.values()].flat()) {
    if (!inUse(child)) child.remove();
  }
  // Moving a node drops its focus and selection, so the others move round one that is in use.
  let next = null;
  for (const child of wanted.reverse()) {
    const stays = child.parentNode === old && (child.nextSibling === next || inUse(child));
    if (!stays) old.insertBefore(child, next);
    next = child;
  }
}

function showTrouble(message) {
  const banner = document.getElementById("trouble");
  if (banner.textContent !== message) banner.textContent = message;
  root.classList.toggle("stale", message !== "");
}

async function refresh() {
  const own = ++latest;
  const started = performance.now();
  clearTimeout(timer);
  try {
    // Not `location.href`: fetch refuses an address that was opened with a password in it.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (own !== latest) return;
    if (!response.ok) {
      const cause = page.getElementById("cause")?.textContent ?? `Error ${response.status}.`;
      showTrouble(document.getElementById("cause") ? "" : `Not updating. ${cause}`);
    } else if (!pressed) {
      for (const id of ["sections", "main", "about"]) {
        morph(document.getElementById(id), page.getElementById(id));
      }
      document.title = page.title;
      showTrouble("");
    }
  } catch {
    if (own !== latest) return;
    showTrouble("Not updating. The dashboard's server doesn't answer. Trying again…");
  }
  // A slow page is asked for less often, so that open tabs can't crowd out Redis's real work.
  timer = setTimeout(tick, Math.min(Math.max(REFRESH_MS, 5 * (performance.now() - started)), 10000));
}

function tick() {
  const isLive = sessionStorage.paused !== "yes" && !document.getElementById("still");
  if (isLive && !document.hidden) refresh();
}

function setPaused(paused) {
  const button = document.getElementById("live");
  sessionStorage.paused = paused ? "yes" : "no";
  button.setAttribute("aria-pressed", !paused);
  button.lastElementChild.textContent = paused ? "Frozen" : "Live";
}

document.getElementById("live").addEventListener("click", () => {
  setPaused(sessionStorage.paused !== "yes");
  tick();
});

document.getElementById("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
  // Choosing the system's own theme goes back to following the system.
  remember("theme", root.dataset.theme === preferred ? "" : root.dataset.theme);
});

document.addEventListener("input", ({ target }) => {
  if (target.id !== "filter") return;
  const query = new URLSearchParams(new FormData(target.form));
  history.replaceState(null, "", `${location.pathname}?${query}`);
  clearTimeout(timer);
  timer = setTimeout(refresh, 120);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("pointerdown", () => { pressed = true; });
for (const name of ["pointerup", "pointercancel", "pointermove"]) {
  document.addEventListener(name, (event) => { pressed &&= event.buttons > 0; });
}
document.addEventListener("visibilitychange", tick);

// The server writes times in the reader's zone, once it knows which that is.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const knewZone = document.cookie.split("; ").includes(`dispatcher_zone=${zone}`);
remember("zone", zone);
root.classList.add("scripted");
setPaused(sessionStorage.paused === "yes");
timer = setTimeout(tick, knewZone ? REFRESH_MS : 0);
