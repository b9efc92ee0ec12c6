// What the browser's history lacks for pages that are drawn after their data has come: how far the
// reader had scrolled at each of its entries, and the address from which they came to it.

const wantedKey = "allot.wanted";

history.scrollRestoration = "manual";

/** @type {{id: string, from?: string}} */
let entry = currentEntry();

/** @param {string} [from] */
function currentEntry(from) {
  if (!history.state?.id) history.replaceState({ id: `allot.scroll.${Math.random()}`, from }, "");
  return history.state;
}

const rememberScroll = () => sessionStorage.setItem(entry.id, String(scrollY));

addEventListener("pagehide", rememberScroll);

/** arrive is called when the address has changed, while the last view is still drawn. @param {string} [from] */
export function arrive(from) {
  rememberScroll();
  entry = currentEntry(from);
}

/** cameFrom returns the address of the view that led here, if one did. */
export const cameFrom = () => entry.from;

/** lastScroll returns how far the reader had scrolled when they were last here. */
export const lastScroll = () => Number(sessionStorage.getItem(entry.id));

/** want keeps an address until a link is opened, which may be in another tab. @param {string} address */
export const want = (address) => localStorage.setItem(wantedKey, address);

/** takeWanted returns that address, once. */
export function takeWanted() {
  const address = localStorage.getItem(wantedKey);
  localStorage.removeItem(wantedKey);
  return address;
}
