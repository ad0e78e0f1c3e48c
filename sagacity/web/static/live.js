// Keeps a page up to date: fetches it again, and changes only the nodes that differ. So the reader
// keeps the scroll position, open folds, the focus and typed text. Every page works without this.
"use strict";

const interval = Number(document.body.dataset.live);
const indicator = document.getElementById("live");
let isPaused = false;
let isLeaving = false;

const keyOf = (node) => node.dataset?.key || node.id || "";
const kindOf = (node) => `${node.nodeName} ${keyOf(node) || node.getAttribute?.("class") || ""}`;

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Make `node` look like `fresh`. A child is paired with the next old child of its tag and its key,
// or of its tag and its class if it has no key.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const old = new Map();
  for (const child of [...node.childNodes].reverse()) {
    const kind = kindOf(child);
    if (!old.has(kind)) old.set(kind, []);
    old.get(kind).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [old.get(kindOf(child))?.pop(), child]);
  for (const unpaired of [...old.values()].flat()) unpaired.remove();
  let next = node.firstChild;
  for (const [kept, child] of pairs) {
    if (kept && kept === next) next = next.nextSibling;
    else node.insertBefore(kept ?? child, next);
    if (kept) morph(kept, child);
  }
}

function update(fresh) {
  const focused = document.activeElement;
  const anchors = (scrollY ? [...document.querySelectorAll("main :is([data-key], [id])")] : [])
    .filter(isInView)
    .map((element) => [element, element.getBoundingClientRect().top]);
  morph(document.querySelector("main"), fresh.querySelector("main"));
  document.title = fresh.title;
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  const kept = anchors.filter(([element]) => element.isConnected);
  const [anchor, top] = kept.find(([, top]) => top >= 0) ?? kept.at(-1) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

// Say why the page must stay as it is, if it must. A button must not move under the pointer, nor a
// question change before its answer. And new events must not push out the rows that are being read.
function reasonToHold(fresh) {
  // On a touch screen, the last thing that was tapped stays hovered.
  const pointedAt = matchMedia("(hover: none)").matches ? "" : ", .confirm:hover";
  const deciding = `.confirm[open], form[method=post]:hover${pointedAt}`;
  if (document.querySelector(deciding)) return "while you decide";
  const rows = "[data-feed] [data-key]";
  const remaining = new Set([...fresh.querySelectorAll(rows)].map(keyOf));
  const isRead = (row) =>
    row.querySelector("[open], :focus") ||
    (row.closest("[data-feed]").getBoundingClientRect().top < 0 && isInView(row));
  const lost = [...document.querySelectorAll(rows)].filter((row) => !remaining.has(keyOf(row)));
  return lost.some(isRead) ? "while you read" : "";
}

// Unlike fetch(), this parses the page without handing a string of HTML to the document.
function fetchPage() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.setRequestHeader("Accept", "text/html");
    request.responseType = "document";
    request.timeout = 60_000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function show(state, text) {
  indicator.dataset.state = state;
  indicator.textContent = text;
}

async function follow() {
  let updatedAt = new Date();
  for (let took = 0; ; ) {
    // A slow page is fetched less often, so that a forgotten tab cannot keep the store busy.
    await new Promise((resolve) => setTimeout(resolve, Math.max(interval, 5 * took)));
    took = 0;
    if (isPaused || document.hidden) continue;
    const began = performance.now();
    const { status, response } = await fetchPage();
    took = Math.min(performance.now() - began, 12_000);
    if (isPaused) continue;
    if (!response?.body?.dataset.live) {
      const why = status === 401 || status === 403 ? "Signed out" : "No connection";
      show("stale", `${why}: as of ${updatedAt.toISOString().slice(11, 19)} UTC`);
    } else if (reasonToHold(response)) {
      show("held", `Held ${reasonToHold(response)}`);
    } else {
      update(response);
      updatedAt = new Date();
      show("live", "Live");
    }
  }
}

// A second click while the first is on its way would only hide what the first one did.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (isLeaving) event.preventDefault();
  isLeaving = true;
  setTimeout(() => (isLeaving = false), 5_000);
});

// If a double click began on the previous page, its second click was not aimed at this page.
let hasBeenClicked = false;
addEventListener("click", (event) => {
  if (event.detail > 1 && !hasBeenClicked) event.preventDefault();
  else hasBeenClicked = true;
});
addEventListener("pageshow", () => (isLeaving = false));

if (interval) {
  indicator.hidden = false;
  indicator.addEventListener("click", () => {
    isPaused = !isPaused;
    show(isPaused ? "held" : "live", isPaused ? "Paused" : "Live");
  });
  follow();
}
