// Calls to the broker. The cookie stands in for a token only beside this header.

export class Refusal extends Error {
  constructor({ code, message, earliest_start }) {
    super(message[0].toUpperCase() + message.slice(1) + ".");
    this.code = code;
    this.earliestStart = earliest_start;
  }
}

export async function call(method, path, body) {
  let response;
  try {
    response = await fetch(path, {
      method,
      headers: { "X-Nova-Gpu-Portal": "1", "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    });
  } catch {
    throw new Refusal({ code: "unreachable", message: "the portal does not answer" });
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const error = answer?.error ?? { code: "failed", message: `the portal answered ${response.status}` };
  if (error.code === "not-signed-in") dispatchEvent(new Event("signed-out"));
  throw new Refusal(error);
}

export const get = (path) => call("GET", path);
export const act = (desktop, action, body) => call("POST", `/v1/desktops/${desktop.id}/${action}`, body);
