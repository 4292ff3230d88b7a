export { NothingHappened, ResultNotStored, type RunOptions } from "./claims.js";
export { Client, type OrderFilter } from "./client.js";
export {
  ActionRequired,
  Conflict,
  Failed,
  HomewardError,
  InvalidRequest,
  KeyExpired,
  NotAuthorized,
  NotFound,
  Unsettled,
} from "./errors.js";
export type { ClientOptions } from "./transport.js";
export type * from "./types.js";
