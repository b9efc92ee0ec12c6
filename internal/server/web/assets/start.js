// A browser does not fetch a module again once that has failed, and would stay blank. On a slow network
// that can happen, since the server soon drops a connection whose caller it does not know yet.
import("./main.js").catch((error) => {
  if (!(error instanceof TypeError)) throw error;
  document.body.textContent = "The dashboard did not load. Trying again…";
  setTimeout(() => location.reload(), 2000);
});
