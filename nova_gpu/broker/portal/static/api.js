// Calls to the broker. The cookie stands in for a token only beside the portal's header.
//
// All tabs share the cookie, and any of them may change its project or its user. So each call
// carries a sealed token of the user that this tab shows, in the project that the call is about.

// A network that drops silently would keep a request open for minutes.
const PATIENCE_MS = { GET: 30000, other: 120000 };
const OUTAGES = {
  unreachable: "The portal does not answer.",
  unavailable: "A service behind the portal does not answer.",
};
export const SIGN_IN_ENDED = "Your sign-in has ended. Sign in again to carry on.";

let session = {};
let tokens = new Map();

// An outage passes by itself, and its `cause` is its message without the advice to try again.
export class Refusal extends Error {
  constructor({ code, message, ...facts }, status = 0) {
    const cause = OUTAGES[code];
    if (cause) super(`${cause} Try again in a moment.`);
    else super(code === "not-signed-in" ? SIGN_IN_ENDED : message[0].toUpperCase() + message.slice(1) + ".");
    Object.assign(this, { code, status, facts, cause, isOutage: Boolean(cause), earliestStart: facts.earliest_start });
  }
}

export function useSession(next) {
  session = next;
  tokens = new Map([[next.project_id, next.sealed_token]]);
}

async function send(method, path, body, headers) {
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { "X-Nova-Gpu-Portal": "1", "Content-Type": "application/json", ...headers },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS[method] ?? PATIENCE_MS.other),
    });
    text = await response.text();
  } catch {
    throw new Refusal({ code: "unreachable" });
  }
  const answer = parsed(text);
  // Anything else is the page of a proxy, or of a network that wants its own sign-in.
  if (response.ok && (answer || !text)) return answer;
  const code = response.ok || response.status >= 500 ? "unreachable" : "failed";
  const error = answer?.error ?? { code, message: `the portal answered ${response.status}` };
  if (["not-signed-in", "other-user"].includes(error.code)) dispatchEvent(new Event(error.code));
  throw new Refusal(error, response.status);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

async function tokenIn(project_id) {
  const known = tokens;
  if (!known.has(project_id)) {
    const answer = await send("POST", "/portal/session/tokens", { user_id: session.user_id, project_id });
    known.set(project_id, answer.sealed_token);
  }
  return { "X-Nova-Gpu-Sealed-Token": known.get(project_id) };
}

// It is made in `project` if the user is in that, and otherwise in the tab's own.
export async function call(method, path, body, project) {
  if (!path.startsWith("/v1/") || !session.user) return send(method, path, body);
  const where = session.projects.some(({ id }) => id === project) ? project : session.project_id;
  try {
    return await send(method, path, body, await tokenIn(where));
  } catch (refusal) {
    if (refusal.code !== "signed-in-anew") throw refusal;
    tokens.clear();
    return send(method, path, body, await tokenIn(where));
  }
}

export const get = (path) => call("GET", path);
// A desktop answers only to a token of a project that gives access to it.
export const about = (desktop, method, path = "", body) =>
  call(method, `/v1/desktops/${desktop.id}${path}`, body, desktop.project_id);
export const act = (desktop, action, body) => about(desktop, "POST", `/${action}`, body);
