// Calls to /v1, by relative URLs so that a proxy may add a path prefix.

import { parsed } from "./format.js";
import { session } from "./session.js";

const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** @type {(query: Query) => string} */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @type {<Path extends keyof Api.Reads>(path: Path, query?: Query) => Promise<Api.Reads[Path]>} */
export const get = (path, query = {}) => call(path + queryText(query), {}, "Oncebox did not answer.");

/** @type {(path: string, body: object) => Promise<any>} */
export const post = (path, body) =>
  call(
    path,
    { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) },
    "Oncebox did not answer, so this may or may not have been recorded. Look again before you repeat it.",
  );

/** @type {(path: string, request: RequestInit, silence: string) => Promise<any>} */
async function call(path, request, silence) {
  const headers = { ...request.headers, ...(session.token && { authorization: `Bearer ${session.token}` }) };
  let response, text;
  try {
    response = await fetch(`v1/${path}`, {
      ...request,
      headers,
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    text = await response.text();
  } catch {
    throw new Refusal("NO_ANSWER", silence);
  }
  const answer = /** @type {{ error?: Api.Problem } | undefined} */ (parsed(text));
  if (response.ok && answer) return answer;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  // Anything but Oncebox's own refusal comes from a proxy, which cannot say how far the request got.
  throw new Refusal(answer?.error?.code ?? `HTTP ${response.status}`, answer?.error?.message ?? silence);
}
