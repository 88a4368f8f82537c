// Calls to the broker. The cookie stands in for a token only beside this header.

// A network that drops silently would keep a request open for minutes.
const PATIENCE_MS = { GET: 30000, other: 120000 };
const OUTAGES = {
  unreachable: "The portal does not answer.",
  unavailable: "A service behind the portal does not answer.",
};

// An outage passes by itself, and its `cause` is its message without the advice to try again.
export class Refusal extends Error {
  constructor({ code, message, ...facts }, status = 0) {
    const cause = OUTAGES[code];
    super(cause ? `${cause} Try again in a moment.` : message[0].toUpperCase() + message.slice(1) + ".");
    Object.assign(this, { code, status, facts, cause, isOutage: Boolean(cause), earliestStart: facts.earliest_start });
  }
}

export async function call(method, path, body) {
  let response;
  try {
    response = await fetch(path, {
      method,
      headers: { "X-Nova-Gpu-Portal": "1", "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS[method] ?? PATIENCE_MS.other),
    });
  } catch {
    throw new Refusal({ code: "unreachable" });
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const error = answer?.error ?? { code: response.status >= 500 ? "unreachable" : "failed", message: `the portal answered ${response.status}` };
  if (error.code === "not-signed-in") dispatchEvent(new Event("signed-out"));
  throw new Refusal(error, response.status);
}

export const get = (path) => call("GET", path);
export const act = (desktop, action, body) => call("POST", `/v1/desktops/${desktop.id}/${action}`, body);
