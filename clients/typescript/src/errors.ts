// One type of error for each thing that a caller must do.

export interface Problem {
  reason: string;
  detail?: string;
  metadata?: Record<string, string>;
  violations?: { field: string; description: string }[];
  retry_after_ms?: number;
}

export class HomewardError extends Error {
  /** The API's, or NO_ANSWER. */
  readonly reason: string;
  readonly metadata: Record<string, string>;
  readonly violations: { field: string; description: string }[];
  /** The call's idempotency key, if it has one. */
  readonly key: string | undefined;

  constructor(problem: Problem, key: string | undefined) {
    super(`${problem.reason}: ${problem.detail ?? ""}`);
    this.name = new.target.name;
    this.reason = problem.reason;
    this.metadata = problem.metadata ?? {};
    this.violations = problem.violations ?? [];
    this.key = key;
  }
}

/** The command may have run, or may still. Keep the key, and send the same request later. */
export class Unsettled extends HomewardError {}

/** The request is wrong, or differs from the first one with its key. Correct it. */
export class InvalidRequest extends HomewardError {}

/** Get a token that allows the call, and keep the key. */
export class NotAuthorized extends HomewardError {}

/** Show the customer the challenge in `metadata`, and then send the same request with the same key. */
export class ActionRequired extends HomewardError {}

/** Nothing was ordered or charged, and nothing will be. You may start anew with a new key. */
export class Failed extends HomewardError {}

/** The order or the claim does not allow this. Read it to see why. */
export class Conflict extends HomewardError {}

/** The command ended long ago. Act on the outcome in `metadata`, and do not send it with a new key. */
export class KeyExpired extends HomewardError {}

/** There is no such order. */
export class NotFound extends HomewardError {}

const BY_REASON: Record<string, typeof HomewardError | undefined> = {
  INVALID_REQUEST: InvalidRequest,
  PARAMETER_MISMATCH: InvalidRequest,
  UNAUTHENTICATED: NotAuthorized,
  PERMISSION_DENIED: NotAuthorized,
  ACTION_REQUIRED: ActionRequired,
  PAYMENT_DECLINED: Failed,
  NOT_ATTEMPTED: Failed,
  KEY_ABANDONED: Failed,
  DUPLICATE_REFERENCE: Conflict,
  INVALID_TRANSITION: Conflict,
  REFUND_FAILED: Conflict,
  CLAIM_LOST: Conflict,
  KEY_EXPIRED: KeyExpired,
  ORDER_NOT_FOUND: NotFound,
  NOT_FOUND: NotFound,
};

/** A reason that is not known here counts as unsettled, because keeping the key is always safe. */
export function errorOf(problem: Problem, key: string | undefined): HomewardError {
  return new (BY_REASON[problem.reason] ?? Unsettled)(problem, key);
}
