// The calls. docs/api.md describes each.

import { Claim, type RunOptions } from "./claims.js";
import { type ClientOptions, Transport } from "./transport.js";
import type * as api from "./types.js";

/** Times are RFC 3339. */
export interface OrderFilter {
  status?: api.OrderStatus;
  customer_id?: string;
  provider_reference?: string;
  start_time?: string;
  end_time?: string;
  page_size?: number;
}

/** One tenant's client. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ClientOptions) {
    this.#transport = new Transport(options);
  }

  /** A new key whose home is near and healthy. Store it before you use it. */
  async mintKey(): Promise<string> {
    return (await this.mintKeys({})).keys[0];
  }

  mintKeys(request: api.MintKeysRequest): Promise<api.MintKeysResponse> {
    return this.#transport.post("/keys", undefined, request);
  }

  createOrder(key: string, order: api.CreateOrderRequest): Promise<api.CreateOrderResponse> {
    return this.#transport.post("/orders", key, order);
  }

  importOrder(key: string, order: api.ImportOrderRequest): Promise<api.ImportOrderResponse> {
    return this.#transport.post("/imports", key, order);
  }

  cancelOrder(key: string, orderId: string, request: api.CancelOrderRequest = {}): Promise<api.CancelOrderResponse> {
    return this.#transport.post(`${pathOf(orderId)}/cancel`, key, request);
  }

  updateOrderStatus(
    key: string,
    orderId: string,
    request: api.UpdateOrderStatusRequest,
  ): Promise<api.UpdateOrderStatusResponse> {
    return this.#transport.post(`${pathOf(orderId)}/status`, key, request);
  }

  refundOrder(key: string, orderId: string, request: api.RefundOrderRequest): Promise<api.RefundOrderResponse> {
    return this.#transport.post(`${pathOf(orderId)}/refunds`, key, request);
  }

  capturePayment(
    key: string,
    orderId: string,
    request: api.CapturePaymentRequest = {},
  ): Promise<api.CapturePaymentResponse> {
    return this.#transport.post(`${pathOf(orderId)}/capture`, key, request);
  }

  amendOrder(key: string, orderId: string, request: api.AmendOrderRequest): Promise<api.AmendOrderResponse> {
    return this.#transport.post(`${pathOf(orderId)}/amend`, key, request);
  }

  abandonKey(key: string): Promise<api.AbandonKeyResponse> {
    return this.#transport.post("/keys/abandon", key, {});
  }

  lookupKey(key: string, orderId?: string, command?: string): Promise<api.LookupKeyResponse> {
    return this.#transport.get("/keys", { idempotency_key: key, order_id: orderId, command });
  }

  async getOrder(orderId: string): Promise<api.Order> {
    return (await this.#transport.get<api.GetOrderResponse>(pathOf(orderId), {})).order;
  }

  async getOrderByReference(clientReference: string): Promise<api.Order> {
    return (await this.#transport.get<api.GetOrderResponse>("/references", { client_reference: clientReference }))
      .order;
  }

  /** Newest first, through all pages. */
  async *listOrders(filter: OrderFilter = {}): AsyncGenerator<api.Order> {
    let page_token = "";
    do {
      const page = await this.#transport.get<api.ListOrdersResponse>("/orders", { ...filter, page_token });
      yield* page.orders;
      page_token = page.next_page_token;
    } while (page_token);
  }

  /**
   * Calls `work` unless it has been called for this key, and returns the key's result, which is kept as JSON.
   *
   * `request` is whatever must be the same in a retry. If `work` throws `NothingHappened`, the key is free again. If it
   * throws anything else, the outcome is unknown until an operator settles it.
   */
  runOnce<T>(
    scope: string,
    key: string,
    request: string,
    work: () => T | Promise<T>,
    options: RunOptions = {},
  ): Promise<T> {
    return new Claim(this.#transport, scope, key).run(request, work, options);
  }
}

function pathOf(orderId: string): string {
  return `/orders/${encodeURIComponent(orderId)}`;
}
