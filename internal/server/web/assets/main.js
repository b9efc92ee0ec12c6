// Signs in, and shows the view that the address names.
import { call, Failure, newSecret, session, sessionKey, signIn, signOut } from "./lib/api.js";
import { draw, frame, h } from "./lib/dom.js";
import { sentence } from "./lib/format.js";
import { Page } from "./lib/page.js";
import { arrive, lastScroll, takeWanted, want } from "./lib/places.js";
import { showCluster } from "./views/cluster.js";
import { showJob } from "./views/job.js";
import { showJobs } from "./views/jobs.js";
import { showQueues } from "./views/queues.js";
import { topBar } from "./views/top.js";
import { showUsage } from "./views/usage.js";

/** @type {[RegExp, (page: Page, id: string) => void, string][]} */
const routes = [
  [/^\/jobs\/0*(\d{1,18})$/, showJob, "Job"],
  [/^\/jobs$/, showJobs, "Jobs"],
  [/^\/queues$/, showQueues, "Queues"],
  [/^\/usage$/, showUsage, "Usage"],
];

const [top, outage, view] = [frame("top"), frame("outage"), frame("view")];
/** @type {Page | null} */
let page = null;
/** @type {api.GetServerResponse | null} */
let caller = null;

/**
 * begin starts anew with the link in the address, or else with the session that the browser has.
 * @param {string} [last] the address in whose place the link was pasted
 */
function begin(last) {
  let link = location.hash.match(/^#sign-in=(\w*)/)?.[1];
  if (link !== undefined) {
    const wanted = takeWanted();
    history.replaceState(history.state, "", last || wanted || "#/");
  } else if (!session()) return showSignedOut("");
  const secret = newSecret();
  let spent = false;
  open("", "").poll(async () => {
    try {
      if (link !== undefined) await signIn(link, secret);
    } catch (failure) {
      if (Failure.of(failure).passing) throw failure;
      spent = true; // and the last session may do
    }
    link = undefined;
    caller = await call("Allot/GetServer");
    route(spent ? `That link has been used up or has expired. You are still signed in as ${caller.user}.` : "");
  });
}

/** @param {string} path @param {string} query */
function open(path, query) {
  page?.close();
  draw(view);
  page = new Page(view, path, new URLSearchParams(query), trouble);
  return page;
}

/** @param {string} [notice] stays until it is dismissed, or the reader goes on */
function route(notice) {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)/) ?? [];
  const [pattern, show, title] = routes.find(([pattern]) => pattern.test(path)) ?? [/^/, showCluster, "Cluster"];
  const [, id] = path.match(pattern) ?? [];
  document.title = `${id ? `${title} ${id}` : title} · allot`;
  const bar = topBar(caller, id ? "Jobs" : title, leave);
  draw(top, bar, notice && h("p.notice.warn", { role: "alert" }, notice, h("button", { type: "button", onclick: () => draw(top, bar) }, "Dismiss")));
  draw(outage);
  const [opened, scroll] = [open(path, query), lastScroll()];
  scrollTo(0, 0);
  show(opened, id);
  if (scroll) opened.loaded().then(() => opened.closed || scrollTo(0, scroll));
}

/** @param {Failure | null} failure */
function trouble(failure) {
  if (failure?.code !== "unauthenticated") return draw(outage, failure && h("p", null, `${sentence(failure.message)} What you see may be out of date. Trying again…`));
  keepAddress();
  showSignedOut(sentence(failure.message));
}

/** keepAddress has the next link lead to where the reader wants to be. */
function keepAddress() {
  if (location.hash.startsWith("#/")) want(location.hash);
}

function leave() {
  signOut();
  showSignedOut("You have signed out.");
}

/** @param {string} why */
function showSignedOut(why) {
  caller = null;
  document.title = "Sign in · allot";
  draw(top, topBar());
  draw(outage);
  open("", "").show(() => h("section.card.signed-out", null,
    h("h1", null, "Sign in from your terminal"),
    h("p", null, "Run this, and open the link that it prints."),
    h("pre", null, "allot dashboard"),
    h("p.muted", { role: "alert" }, why)));
}

addEventListener("hashchange", ({ oldURL }) => {
  const last = new URL(oldURL).hash;
  if (location.hash.startsWith("#sign-in=")) {
    arrive();
    return begin(last);
  }
  arrive(last);
  if (!caller) return keepAddress();
  route();
  view.focus({ preventScroll: true });
});

// Another tab has signed in or out.
addEventListener("storage", ({ key }) => (key === sessionKey || key === null) && begin());

document.addEventListener("visibilitychange", () => document.hidden || page?.refresh());

addEventListener("keydown", (event) => {
  const field = view.querySelector("input[type=search]");
  if (event.key === "/" && field instanceof HTMLInputElement && event.target !== field && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    field.focus();
  }
});

draw(top, topBar());
if (!session()) keepAddress();
begin();
