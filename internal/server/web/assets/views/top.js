import { h } from "../lib/dom.js";

const sections = { Cluster: "#/", Queues: "#/queues", Jobs: "#/jobs", Usage: "#/usage" };

/**
 * topBar has only the name while nobody is signed in.
 * @param {api.GetServerResponse | null} [caller]
 * @param {string} [current]
 * @param {() => void} [signOut]
 */
export const topBar = (caller, current, signOut) =>
  h(".bar", null,
    h("span.brand", { title: caller?.version }, h("img", { src: "assets/icon.svg", alt: "", width: 22, height: 22 }), "allot"),
    caller && h("nav", { "aria-label": "Sections" }, Object.entries(sections).map(([name, href]) =>
      h("a", { href, "aria-current": name === current ? "page" : null }, name))),
    caller && h(".caller", null,
      h("span", null, caller.user, caller.admin && h("span.tag", null, "admin")),
      h("button.plain", { type: "button", onclick: signOut }, "Sign out")));
