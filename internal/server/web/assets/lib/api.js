// Calls to allot's API, in Connect's JSON. That leaves out a field that is zero or
// empty, and writes a 64-bit number as a string.

export const sessionKey = "allot.session";
const patience = 30_000;
const retryPeriod = 2000;

let clockSkew = 0;

export class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  /** @param {unknown} thrown */
  static of(thrown) {
    return thrown instanceof Failure ? thrown : new Failure("internal", String(thrown));
  }

  /** Whether the same call may succeed later. */
  get passing() {
    return ["unavailable", "resource_exhausted", "canceled"].includes(this.code);
  }
}

/** All of a browser's tabs share one session, so that signing out in one holds for all. */
export const session = () => localStorage.getItem(sessionKey);

/**
 * call fails only with a Failure.
 * @template {keyof api.Procedures} P
 * @param {P} procedure
 * @param {api.Procedures[P]["request"]} request
 * @returns {Promise<api.Procedures[P]["response"]>}
 */
export async function call(procedure, request = {}, secret = session()) {
  let response, reply;
  try {
    response = await fetch(`allot.v1.${procedure.replace("/", "Service/")}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Session ${secret ?? ""}` },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(patience),
    });
    reply = await response.json();
  } catch {
    throw new Failure("unavailable", "the server is out of reach");
  }
  if (!response.ok) throw new Failure(reply.code, reply.message ?? reply.code);
  const skew = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockSkew = Math.abs(skew) > 5000 ? skew : 0;
  return reply;
}

/** now returns the time by the server's clock. */
export const now = () => Date.now() + clockSkew;

/** signIn ends the session that it replaces, which nothing could sign out of afterwards. @param {string} link */
export async function signIn(link) {
  const { secret } = await call("Dashboard/SignIn", {}, link);
  const last = session();
  localStorage.setItem(sessionKey, secret);
  if (last) await end(last);
}

/** signOut forgets the session at once, whether or not the server can be told. */
export function signOut() {
  const secret = session();
  localStorage.removeItem(sessionKey);
  if (secret) end(secret);
}

/** end tells the server that a session is over. If that is away, it tries again for as long as the page is open. @param {string} secret */
async function end(secret) {
  try {
    await call("Dashboard/SignOut", {}, secret);
  } catch (failure) {
    if (Failure.of(failure).passing) setTimeout(() => end(secret), retryPeriod); // else it has ended already
  }
}
