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

const outOfReach = () => new Failure("unavailable", "the server is out of reach");

/** @param {string} procedure @param {string} type @param {BodyInit} body @param {string | null} secret @param {AbortSignal} [signal] */
const post = (procedure, type, body, secret, signal) =>
  fetch(`allot.v1.${procedure.replace("/", "Service/")}`, { method: "POST", headers: { "Content-Type": type, Authorization: `Session ${secret ?? ""}` }, body, signal });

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
    response = await post(procedure, "application/json", JSON.stringify(request), secret, AbortSignal.timeout(patience));
    reply = await response.json();
  } catch {
    throw outOfReach();
  }
  if (!response.ok) throw new Failure(reply.code, reply.message ?? reply.code);
  const skew = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockSkew = Math.abs(skew) > 5000 ? skew : 0;
  return reply;
}

/**
 * callStream is call for a procedure that sends many replies. Each message has an envelope: a byte of flags, then its length in four.
 * @template {keyof api.Procedures} P
 * @param {P} procedure
 * @param {api.Procedures[P]["request"]} request
 * @returns {AsyncGenerator<api.Procedures[P]["response"]>}
 */
export async function* callStream(procedure, request) {
  const [envelopeBytes, endFlag] = [5, 2];
  const [envelope, message] = [new DataView(new ArrayBuffer(envelopeBytes)), new Blob([JSON.stringify(request)])];
  envelope.setUint32(1, message.size);
  const body = await post(procedure, "application/connect+json", new Blob([envelope, message]), session())
    .then((response) => (response.ok ? response.blob() : null), () => null);
  for (let at = 0; body && at + envelopeBytes <= body.size; ) {
    const next = new DataView(await body.slice(at, (at += envelopeBytes)).arrayBuffer());
    const reply = JSON.parse(await body.slice(at, (at += next.getUint32(1))).text());
    if (!(next.getUint8(0) & endFlag)) yield reply;
    else if (reply.error) throw new Failure(reply.error.code, reply.error.message ?? reply.error.code);
    else return;
  }
  throw outOfReach();
}

/** now returns the time by the server's clock. */
export const now = () => Date.now() + clockSkew;

/** newSecret makes the secret for a session. */
export const newSecret = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * signIn may be repeated with the same secret. It ends the session that it replaces, which nothing could sign out of afterwards.
 * @param {string} link
 * @param {string} secret
 */
export async function signIn(link, secret) {
  try {
    await call("Dashboard/SignIn", { secret }, link);
  } catch (failure) {
    if (Failure.of(failure).code !== "unauthenticated") throw failure;
    await call("Allot/GetServer", {}, secret); // the link may have been used up by a call of this page whose answer was lost
  }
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
