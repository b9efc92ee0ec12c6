// A browser does not fetch a module again once that has failed, and would stay blank.
import("./main.js").catch((error) => {
  if (!(error instanceof TypeError)) throw error;
  document.body.textContent = "The dashboard did not load. Trying again…";
  setTimeout(() => location.reload(), 2000);
});
