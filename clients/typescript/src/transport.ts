// Sends one request until it has a final answer, to one router after another.

import { errorOf, type Problem } from "./errors.js";
import { INT64_FIELDS } from "./types.js";

/** Above the servers' own limit, so that their reason arrives first. */
const ANSWER_WITHIN_MS = 12_000;
const PAUSE_AFTER_SILENCE_MS = 250;

export interface ClientOptions {
  /** URLs, the nearest first. */
  routers: string[];
  tenant: string;
  /** A function is called for each request. */
  token?: string | (() => string | Promise<string>);
  /** How long a call is retried with its key before it throws `Unsettled`. The default is 30 s. */
  patienceMs?: number;
}

export class Transport {
  readonly #options: ClientOptions;
  #first = 0;

  constructor(options: ClientOptions) {
    if (!Array.isArray(options.routers) || options.routers.length === 0) {
      throw new TypeError("routers must be a list of one or more URLs");
    }
    for (const url of options.routers.map((router) => new URL(router))) {
      if (!["http:", "https:"].includes(url.protocol)) {
        throw new TypeError(`${url} must be a URL such as https://homeward.example:7100`);
      }
      if (options.token && url.protocol === "http:" && !["localhost", "127.0.0.1", "[::1]"].includes(url.hostname)) {
        throw new TypeError(`refusing to send a token to ${url} without TLS`);
      }
    }
    this.#options = options;
  }

  get<T>(path: string, query: object): Promise<T> {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    return this.#send(`${path}?${new URLSearchParams(given)}`, undefined, { method: "GET" });
  }

  post<T>(path: string, key: string | undefined, body: object, patienceMs?: number): Promise<T> {
    return this.#send(path, key, { method: "POST", body: JSON.stringify(body) }, patienceMs);
  }

  async #send<T>(path: string, key: string | undefined, request: RequestInit, patienceMs?: number): Promise<T> {
    const { routers, tenant } = this.#options;
    const giveUp = performance.now() + (patienceMs ?? this.#options.patienceMs ?? 30_000);
    const first = this.#first;
    // A call with its own patience is a quick one, which must get past a router that hangs.
    const longest = Math.min(ANSWER_WITHIN_MS, (patienceMs ?? Infinity) / routers.length);
    for (let attempt = 0; ; attempt++) {
      const index = (first + attempt) % routers.length;
      const url = `${routers[index].replace(/\/$/, "")}/v1/tenants/${encodeURIComponent(tenant)}${path}`;
      const headers = await this.#headers(key);
      const signal = AbortSignal.timeout(Math.ceil(Math.max(Math.min(longest, giveUp - performance.now()), 1000)));
      let problem: Problem;
      try {
        const response = await fetch(url, { ...request, headers, signal, redirect: "manual" });
        const answer = await response.json();
        if (response.status === 200 && answer?.constructor === Object) return withIntegers(answer) as T;
        if (!answer?.reason) throw new Error(`HTTP ${response.status} came from something other than Homeward`);
        problem = answer;
      } catch (error) {
        this.#first = (index + 1) % routers.length;
        // One silent router says nothing about the others.
        const pause = attempt + 1 < routers.length ? 0 : PAUSE_AFTER_SILENCE_MS * (1 + Math.random() / 2);
        problem = {
          reason: "NO_ANSWER",
          detail: `${routers[index]}: ${(error as Error).cause ?? error}`,
          retry_after_ms: pause,
        };
      }
      const pause = problem.retry_after_ms;
      if (pause === undefined || performance.now() + pause >= giveUp) throw errorOf(problem, key);
      // A timer may fire up to a millisecond early.
      await new Promise((resolve) => setTimeout(resolve, pause + 1));
    }
  }

  async #headers(key: string | undefined): Promise<Record<string, string>> {
    const headers: Record<string, string> = { "content-type": "application/json" };
    if (key !== undefined) {
      if (/\p{Cc}/u.test(key)) {
        throw errorOf({ reason: "INVALID_REQUEST", detail: "a key must not contain control characters" }, key);
      }
      headers["idempotency-key"] = asBytes(new TextEncoder().encode(JSON.stringify(key)));
    }
    const { token } = this.#options;
    if (token) headers.authorization = `Bearer ${(typeof token === "string" ? token : await token()).trim()}`;
    return headers;
  }
}

/** A character for each byte, as headers and `btoa` take them. */
export function asBytes(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}

/** Protobuf's JSON has 64-bit integers as strings. */
function withIntegers(value: unknown, name = ""): unknown {
  if (Array.isArray(value)) return value.map((item) => withIntegers(item));
  if (typeof value === "object" && value !== null && name !== "metadata") {
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, withIntegers(item, name)]));
  }
  return INT64_FIELDS.includes(name) ? Number(value) : value;
}
