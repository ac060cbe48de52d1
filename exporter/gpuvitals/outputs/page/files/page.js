// Fetches the page again and patches in what changed, so that selections, focus and open
// details survive. No text is ever put together into markup here.

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 5000;
const STUCK_MS = 30000;

const silence = document.getElementById("silence");
let taken = document.getElementById("main").dataset.taken;
let freshAt = new Date();
let unchangedMs = 0;

const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((each) => keyOf(each) === keyOf(child));
    if (index < 0) return child;
    const [kept] = spare.splice(index, 1);
    patch(kept, child);
    return kept;
  });
  for (const gone of spare) gone.remove();
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

function warn(problem) {
  const text = problem && `${problem} What you see is from ${freshAt.toLocaleString()}.`;
  if (silence.textContent !== text) silence.textContent = text;
  document.body.className = problem ? "stale" : "live";
  if (problem) document.title = problem;
}

async function fetchPage() {
  // fetch() refuses an address that holds a user and password, as the document's own may.
  const response = await fetch(location.origin + location.pathname, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return page.querySelector("main[data-taken]") ? page : null;
}

async function refresh() {
  const page = await fetchPage().catch(() => null);
  if (!page) return warn("gpuvitals is not answering.");
  const latest = page.getElementById("main").dataset.taken;
  if (latest === taken) {
    unchangedMs += INTERVAL_MS;
  } else {
    [taken, freshAt, unchangedMs] = [latest, new Date(), 0];
  }
  for (const id of ["top", "main"]) patch(document.getElementById(id), page.getElementById(id));
  document.title = page.title;
  warn(unchangedMs >= STUCK_MS ? "gpuvitals answers, but has stopped updating." : "");
}

// A hidden tab costs the daemon nothing, and catches up as soon as it is shown.
const nextTurn = () =>
  new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, INTERVAL_MS);
  });

async function follow() {
  warn("");
  for (;;) {
    await nextTurn();
    if (!document.hidden) await refresh();
  }
}

follow();
