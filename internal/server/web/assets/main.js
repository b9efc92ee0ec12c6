// Signs in, and shows the view that the address names.
import { call, Failure, session, signIn, signOut } from "./lib/api.js";
import { draw, frame, h } from "./lib/dom.js";
import { sentence } from "./lib/format.js";
import { Page } from "./lib/page.js";
import { showCluster } from "./views/cluster.js";
import { showJob } from "./views/job.js";
import { showJobs } from "./views/jobs.js";
import { showQueues } from "./views/queues.js";
import { topBar } from "./views/top.js";

/** @type {[RegExp, (page: Page, id: string) => void, string][]} */
const routes = [
  [/^\/jobs\/0*(\d{1,18})$/, showJob, "Job"],
  [/^\/jobs$/, showJobs, "Jobs"],
  [/^\/queues$/, showQueues, "Queues"],
];

const [top, outage, view] = [frame("top"), frame("outage"), frame("view")];
/** @type {Page | null} */
let page = null;
/** @type {api.GetServerResponse | null} */
let caller = null;

// begin starts anew with the link in the address, or else with the session that the browser has.
function begin() {
  let link = location.hash.match(/^#sign-in=(\w+)/)?.[1];
  if (link) history.replaceState(null, "", "#/");
  else if (!session()) return showSignedOut("");
  open("", "").poll(async () => {
    try {
      if (link) await signIn(link);
    } catch (failure) {
      if (Failure.of(failure).passing) throw failure; // else the link is spent, and the last session may do
    }
    link = undefined;
    caller = await call("Allot/GetServer");
    route();
  });
}

/** @param {string} path @param {string} query */
function open(path, query) {
  page?.close();
  draw(view);
  page = new Page(view, path, new URLSearchParams(query), trouble);
  return page;
}

function route() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)/) ?? [];
  const [pattern, show, title] = routes.find(([pattern]) => pattern.test(path)) ?? [/^/, showCluster, "Cluster"];
  const [, id] = path.match(pattern) ?? [];
  document.title = `${id ? `${title} ${id}` : title} · allot`;
  draw(top, topBar(caller, id ? "Jobs" : title, leave));
  draw(outage);
  show(open(path, query), id);
}

/** @param {Failure | null} failure */
function trouble(failure) {
  if (failure?.code === "unauthenticated") showSignedOut(sentence(failure.message));
  else draw(outage, failure && h("p", null, `${sentence(failure.message)} What you see may be out of date. Trying again…`));
}

async function leave() {
  try {
    await signOut();
    showSignedOut("You have signed out.");
  } catch (failure) {
    trouble(Failure.of(failure));
  }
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

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#sign-in=")) return begin();
  if (!caller) return;
  route();
  view.focus({ preventScroll: true });
  scrollTo(0, 0);
});

// Another tab has signed in or out.
addEventListener("storage", begin);

document.addEventListener("visibilitychange", () => document.hidden || page?.refresh());

addEventListener("keydown", (event) => {
  const field = view.querySelector("input[type=search]");
  if (event.key === "/" && field instanceof HTMLInputElement && event.target !== field && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    field.focus();
  }
});

draw(top, topBar());
begin();
