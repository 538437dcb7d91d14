// Keeps a page up to date in place, and sends its forms to the routes. The service makes all markup.

/** A page is asked for so often, or more seldom if that takes long or replays the history. In milliseconds. */
const PERIOD = 2000;
const COSTLY_PERIOD = 5000;
/** A request is slow after so long, and is then given up. */
const SLOW = 6000;
const PATIENCE = 30000;
const TYPING = 300;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** What the editor has last sent. While there is something, the page is asked for with it. */
let posted = /** @type {URLSearchParams | null} */ (null);
/** The token that was typed for a change. It goes with the page. */
let token = "";
let lastAnswer = new Date();
let timer = 0;
/** Of several requests on their way, only the last counts. */
let turn = 0;

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? (node.getAttribute("data-key") ?? node.id) : "");

/**
 * Makes a node like another. It changes only what differs, so the focus, the selection and what was typed all stay.
 * @param {Node} shown
 * @param {Node} wanted
 */
function morph(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.isEqualNode(wanted) || shown.matches("textarea, select, input:not([type=hidden])")) return;
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const keys = new Set([...wanted.childNodes].map(keyOf));
  const known = /** @type {Map<string, Node>} */ (new Map());
  for (const child of [...shown.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(child))) known.set(keyOf(child), child);
    else child.remove();
  }
  let next = shown.firstChild;
  for (const child of [...wanted.childNodes]) {
    const key = keyOf(child);
    const same = key ? known.get(key) : next && !keyOf(next) && next.nodeName === child.nodeName ? next : null;
    known.delete(key);
    // Moving a node would take the focus from it, so what stands in its way goes.
    while (same && next && next !== same && !keyOf(next)) next = removed(next);
    if (same && same === next) next = next.nextSibling;
    else shown.insertBefore(same ?? child, next);
    if (same) morph(same, child);
  }
  while (next) next = removed(next);
}

/**
 * Gives what follows it.
 * @param {ChildNode} node
 */
function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @param {string} address */
function resolved(address) {
  // A page that was opened with a password in its address may not ask with one.
  return Object.assign(new URL(address, document.baseURI), { username: "", password: "" });
}

async function refresh() {
  const [own, began] = [++turn, performance.now()];
  clearTimeout(timer);
  let page = null;
  const watch = setTimeout(() => own === turn && markStale("The service is slow to answer."), SLOW);
  try {
    const request = { method: posted ? "POST" : "GET", body: posted, signal: AbortSignal.timeout(PATIENCE) };
    page = new DOMParser().parseFromString(await (await fetch(resolved(location.href), request)).text(), "text/html");
  } catch {
    // It is shown below, and tried again.
  }
  clearTimeout(watch);
  if (own !== turn) return;
  const parts = ["top", "main"].flatMap((id) => page?.getElementById(id) ?? []);
  const isAnswered = parts.length === 2;
  if (page && isAnswered) {
    for (const part of parts) morph(byId(part.id), part);
    [document.title, lastAnswer] = [page.title, new Date()];
  }
  markStale(isAnswered ? "" : "The service does not answer.");
  schedule(isAnswered ? 4 * (performance.now() - began) : 0);
}

/** @param {string} why It is empty if the page is fresh. */
function markStale(why) {
  const since = lastAnswer.toISOString().slice(11, 19);
  tell("offline", why && `${why} This is what it said at ${since} UTC. Trying again…`);
  byId("main").classList.toggle("stale", why !== "");
}

/** @param {number} least */
function schedule(least) {
  const period = document.querySelector("[data-costly]") ? COSTLY_PERIOD : PERIOD;
  timer = setTimeout(refresh, Math.max(least, period) * (document.hidden ? 10 : 1));
}

/**
 * @param {string} id
 * @param {string} text
 */
function tell(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

/** Gives whether the user has typed one. */
async function askForToken() {
  const dialog = /** @type {HTMLDialogElement} */ (byId("token"));
  const field = /** @type {HTMLInputElement} */ (dialog.querySelector("input"));
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  [token, field.value] = [dialog.returnValue === "go" ? field.value : "", ""];
  return token !== "";
}

/** @param {HTMLFormElement} form */
async function act(form) {
  const [route, done] = [form.dataset.route ?? "", form.dataset.done ?? ""];
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  // Without the browser's own password, a wrong token does not make it ask for that again.
  const send = () =>
    fetch(resolved(route), {
      method: "POST",
      body,
      ...(token ? { headers: { Authorization: `Bearer ${token}` }, credentials: "omit" } : {}),
    });
  let [text, isDone] = ["The service does not answer, so it is not known whether that was done.", false];
  try {
    let response = await send();
    while ([401, 403].includes(response.status) && (await askForToken())) response = await send();
    const { error, outcome } = await response.json();
    const outcomes = /** @type {Record<string, string>} */ ({
      unchanged: "Nothing has changed.",
      pending: "The change is stored, and waits for a node.",
    });
    [text, isDone] = [error ?? outcomes[outcome] ?? done, response.ok];
  } catch {
    // The words above stand.
  }
  byId("outcome").className = `banner ${isDone ? "good" : "bad"}`;
  tell("outcome", text);
  setTimeout(() => byId("outcome").textContent === text && tell("outcome", ""), isDone ? 5000 : 15000);
  if (isDone) form.closest("details")?.removeAttribute("open");
  await refresh();
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
function post(form, button) {
  posted = new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.dataset.route) {
    event.preventDefault();
    void act(form);
  } else if (form.id === "editor") {
    event.preventDefault();
    post(form, event.submitter);
    void refresh();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.form) {
    post(target.form, null);
    turn++;
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING);
  }
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const popover = target instanceof Element ? target.closest("details[open]") : null;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target instanceof HTMLTextAreaElement) {
    target.form?.querySelector("button")?.click();
  } else if (key === "Escape" && popover) {
    popover.removeAttribute("open");
    popover.querySelector("summary")?.focus();
  }
});

document.addEventListener("visibilitychange", () => document.hidden || void refresh());
schedule(0);
