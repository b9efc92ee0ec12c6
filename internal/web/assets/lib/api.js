// Calls to allot's API, in Connect's JSON. That leaves out a field that is zero or
// empty, and writes a 64-bit number as a string.

const storageKey = "allot.session";
const patience = 30_000;

let session = localStorage.getItem(storageKey);
let clockSkew = 0;

export class Failure extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  // Whether the same call may succeed later.
  get passing() {
    return ["unavailable", "resource_exhausted", "canceled"].includes(this.code);
  }
}

// call takes a procedure as "Allot/ListJobs", and fails only with a Failure.
export async function call(procedure, request = {}, secret = session) {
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
  if (!response.ok) throw new Failure(reply.code, reply.message);
  const skew = Date.parse(response.headers.get("Date")) - Date.now();
  clockSkew = Math.abs(skew) > 5000 ? skew : 0;
  return reply;
}

// now returns the time by the server's clock.
export const now = () => Date.now() + clockSkew;

export const hasSession = () => session !== null;

export async function signIn(link) {
  session = (await call("Dashboard/SignIn", {}, link)).secret;
  localStorage.setItem(storageKey, session);
}

export async function signOut() {
  await call("Dashboard/SignOut");
  localStorage.removeItem(storageKey);
  session = null;
}
