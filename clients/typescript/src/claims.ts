// Runs a function under a claim.

import { Conflict, Unsettled } from "./errors.js";
import { asBytes, type Transport } from "./transport.js";
import type { ClaimRequest, ClaimResponse, CompleteResponse } from "./types.js";

const RENEWALS_PER_LEASE = 3;
const SHORTEST_LEASE = "0.1s";
/** For a call that only saves others some waiting. */
const BRIEFLY_MS = 2000;

/** Throw this from the work if it has had no effect and will have none. The key is then free again. */
export class NothingHappened extends Error {
  override name = "NothingHappened";
}

/** Each speaks only for the innermost claim. An outer one may have had effects before. */
const spent = new WeakSet<NothingHappened>();

/** The work is done, and returned `value`. Call `store` with it, or with a value that fits, until that succeeds. */
export class ResultNotStored<T = unknown> extends Error {
  override name = "ResultNotStored";

  constructor(
    readonly value: T,
    readonly store: (value: T) => Promise<T>,
    cause: unknown,
  ) {
    super("the work is done, but its result is not stored", { cause });
  }
}

export interface RunOptions {
  /** What an operator sees if the outcome becomes unknown. */
  note?: string;
  /** How long this process may stay silent before the outcome counts as unknown. The default is 30 s. */
  leaseMs?: number;
  /** After such a silence, let a retry do the work again. Set it only if the work is safe to do twice. */
  rerunAfterSilence?: boolean;
}

export class Claim {
  constructor(
    private readonly transport: Transport,
    private readonly scope: string,
    private readonly key: string,
  ) {}

  async run<T>(
    request: string,
    work: () => T | Promise<T>,
    { leaseMs = 30_000, rerunAfterSilence, note }: RunOptions,
  ): Promise<T> {
    const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(request));
    const {
      replayed,
      result: earlier,
      token,
    } = await this.claim({
      fingerprint: btoa(asBytes(new Uint8Array(digest))),
      lease: `${(leaseMs / 1000).toFixed(3)}s`,
      rerun_after_silence: rerunAfterSilence,
      note,
    });
    if (replayed) return decode(earlier);
    if (!token) throw new TypeError("the answer came from something other than Homeward");
    let value: T;
    try {
      value = await this.renewing(token, leaseMs / RENEWALS_PER_LEASE, work);
    } catch (error) {
      if (error instanceof NothingHappened && !spent.has(error)) {
        spent.add(error);
        await this.call("/release", { token }).catch((refusal) => {
          if (!(refusal instanceof Conflict)) throw refusal;
        });
      } else {
        // The work may have had its effect. Ending the lease says so at once.
        await this.call("/renew", { token, lease: SHORTEST_LEASE }, BRIEFLY_MS).catch(() => {});
      }
      throw error;
    }
    return this.complete(token, value);
  }

  private async complete<T>(token: number, value: T): Promise<T> {
    try {
      return decode((await this.call<CompleteResponse>("/complete", { token, result: encode(value) })).result);
    } catch (error) {
      throw new ResultNotStored(value, (other) => this.complete(token, other), error);
    }
  }

  private async claim(fields: ClaimRequest): Promise<ClaimResponse> {
    const attempt_id = crypto.randomUUID();
    try {
      return await this.call("", { ...fields, attempt_id });
    } catch (error) {
      // Its answer was lost for so long that the attempt has ended.
      if (error instanceof Conflict) return this.call("", { ...fields, attempt_id: crypto.randomUUID() });
      // It may have been given the claim unseen, which would then become unknown.
      if (error instanceof Unsettled) await this.call("/release", { attempt_id }, BRIEFLY_MS).catch(() => {});
      throw error;
    }
  }

  private async renewing<T>(token: number, everyMs: number, work: () => T | Promise<T>): Promise<T> {
    // The result will count even if the lease has ended.
    const timer = setInterval(() => this.call("/renew", { token }, everyMs).catch(() => {}), everyMs);
    try {
      return await work();
    } finally {
      clearInterval(timer);
    }
  }

  private call<T>(path: string, fields: object, patienceMs?: number): Promise<T> {
    return this.transport.post(`/claims${path}`, this.key, { scope: this.scope, ...fields }, patienceMs);
  }
}

function encode(value: unknown): string {
  return btoa(asBytes(new TextEncoder().encode(JSON.stringify(value ?? null))));
}

function decode<T>(base64: string): T {
  return JSON.parse(new TextDecoder().decode(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0))));
}
