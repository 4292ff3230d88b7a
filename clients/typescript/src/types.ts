// Written by clients/generate_types.py. Do not edit it.

export const INT64_FIELDS = ["amount_minor", "captured_minor", "quantity", "refunded_minor", "token", "total_minor", "unit_price_minor", "version"];

export interface AbandonKeyRequest {
}

export type KeyState = "KEY_STATE_UNSPECIFIED" | "KEY_STATE_NOT_SEEN" | "KEY_STATE_PROCESSING" | "KEY_STATE_SUCCEEDED" | "KEY_STATE_FAILED" | "KEY_STATE_UNKNOWN" | "KEY_STATE_EXPIRED" | "KEY_STATE_ABANDONED";

export interface Address {
  name: string;
  lines: string[];
  city: string;
  region: string;
  postal_code: string;
  country: string;
}

export interface AddressInput {
  name?: string;
  lines?: string[];
  city?: string;
  region?: string;
  postal_code?: string;
  country?: string;
}

export type AdjustmentKind = "ADJUSTMENT_KIND_UNSPECIFIED" | "ADJUSTMENT_KIND_TAX" | "ADJUSTMENT_KIND_SHIPPING" | "ADJUSTMENT_KIND_FEE" | "ADJUSTMENT_KIND_DISCOUNT";

export interface CancelOrderRequest {
  reason?: string;
}

export interface CapturePaymentRequest {
  amount_minor?: number;
}

export interface ClaimRequest {
  scope?: string;
  fingerprint?: string;
  attempt_id?: string;
  lease?: string;
  rerun_after_silence?: boolean;
  note?: string;
}

export interface ClaimResponse {
  token: number;
  replayed: boolean;
  result: string;
}

export type ClaimState = "CLAIM_STATE_UNSPECIFIED" | "CLAIM_STATE_NOT_SEEN" | "CLAIM_STATE_PROCESSING" | "CLAIM_STATE_UNKNOWN" | "CLAIM_STATE_COMPLETED" | "CLAIM_STATE_RELEASED" | "CLAIM_STATE_EXPIRED";

export interface CompleteRequest {
  scope?: string;
  token?: number;
  result?: string;
}

export interface CompleteResponse {
  replayed: boolean;
  result: string;
}

export interface LineItemInput {
  sku?: string;
  quantity?: number;
  unit_price_minor?: number;
}

export interface PaymentInput {
  payment_method?: string;
  provider_customer?: string;
  capture_later?: boolean;
  customer_present?: boolean;
  return_url?: string;
}

export type DisputeState = "DISPUTE_STATE_UNSPECIFIED" | "DISPUTE_STATE_INQUIRY" | "DISPUTE_STATE_NEEDS_RESPONSE" | "DISPUTE_STATE_UNDER_REVIEW" | "DISPUTE_STATE_WON" | "DISPUTE_STATE_LOST" | "DISPUTE_STATE_CLOSED";

export interface Hold {
  expire_time?: string;
  is_expiring: boolean;
}

export interface ImportedRefundInput {
  provider_reference?: string;
  amount_minor?: number;
  reason?: string;
}

export type OrderStatus = "ORDER_STATUS_UNSPECIFIED" | "ORDER_STATUS_PENDING" | "ORDER_STATUS_CONFIRMED" | "ORDER_STATUS_FAILED" | "ORDER_STATUS_SHIPPED" | "ORDER_STATUS_DELIVERED" | "ORDER_STATUS_CANCELLING" | "ORDER_STATUS_CANCELLED";

export interface LineItem {
  sku: string;
  quantity: number;
  unit_price_minor: number;
}

export interface MintKeysRequest {
  count?: number;
  region?: string;
  with_references?: boolean;
}

export interface MintKeysResponse {
  keys: string[];
  home_region: string;
  client_references: string[];
}

export type PaymentState = "PAYMENT_STATE_UNSPECIFIED" | "PAYMENT_STATE_NONE" | "PAYMENT_STATE_PENDING" | "PAYMENT_STATE_UNKNOWN" | "PAYMENT_STATE_CHARGED" | "PAYMENT_STATE_NOT_CHARGED" | "PAYMENT_STATE_REFUNDING" | "PAYMENT_STATE_REFUNDED" | "PAYMENT_STATE_AUTHORIZED" | "PAYMENT_STATE_ACTION_REQUIRED";

export type RefundState = "REFUND_STATE_UNSPECIFIED" | "REFUND_STATE_PROCESSING" | "REFUND_STATE_PENDING" | "REFUND_STATE_SUCCEEDED" | "REFUND_STATE_FAILED";

export interface RefundOrderRequest {
  amount_minor?: number;
  reason?: string;
}

export interface ReleaseRequest {
  scope?: string;
  token?: number;
  attempt_id?: string;
}

export interface ReleaseResponse {
}

export interface RenewRequest {
  scope?: string;
  token?: number;
  lease?: string;
}

export interface RenewResponse {
}

export interface AbandonKeyResponse {
  state: KeyState;
  order_id: string;
}

export interface LookupKeyResponse {
  state: KeyState;
  order_id: string;
  home_region: string;
  expire_time?: string;
  command: string;
}

export interface AmendOrderRequest {
  shipping_address?: AddressInput;
  metadata?: Record<string, string>;
  expected_version?: number;
}

export interface Adjustment {
  kind: AdjustmentKind;
  label: string;
  amount_minor: number;
}

export interface AdjustmentInput {
  kind?: AdjustmentKind;
  label?: string;
  amount_minor?: number;
}

export interface GetClaimResponse {
  state: ClaimState;
  fingerprint_matches: boolean;
  result: string;
  expire_time?: string;
  home_region: string;
}

export interface UpdateOrderStatusRequest {
  status?: OrderStatus;
  tracking?: string;
}

export interface Refund {
  id: string;
  amount_minor: number;
  state: RefundState;
  reason: string;
  provider_reference: string;
  failure_reason: string;
}

export interface CreateOrderRequest {
  customer_id?: string;
  currency?: string;
  items?: LineItemInput[];
  metadata?: Record<string, string>;
  client_reference?: string;
  payment?: PaymentInput;
  adjustments?: AdjustmentInput[];
  shipping_address?: AddressInput;
}

export interface ImportOrderRequest {
  customer_id?: string;
  currency?: string;
  items?: LineItemInput[];
  metadata?: Record<string, string>;
  client_reference?: string;
  payment?: PaymentInput;
  adjustments?: AdjustmentInput[];
  shipping_address?: AddressInput;
  create_time?: string;
  status?: OrderStatus;
  provider_reference?: string;
  captured_minor?: number;
  refunds?: ImportedRefundInput[];
  tracking?: string;
  dry_run?: boolean;
}

export interface Order {
  id: string;
  tenant_id: string;
  customer_id: string;
  currency: string;
  items: LineItem[];
  total_minor: number;
  metadata: Record<string, string>;
  client_reference: string;
  status: OrderStatus;
  version: number;
  create_time?: string;
  payment_state: PaymentState;
  provider_reference: string;
  adjustments: Adjustment[];
  shipping_address?: Address;
  captured_minor: number;
  refunded_minor: number;
  refunds: Refund[];
  dispute_state: DisputeState;
  failure_reason: string;
  decline_code: string;
  cancel_reason: string;
  tracking: string;
  update_time?: string;
  amend_time?: string;
  hold?: Hold;
  provider_account: string;
  erase_time?: string;
}

export interface AmendOrderResponse {
  order: Order;
  replayed: boolean;
}

export interface CancelOrderResponse {
  order: Order;
  replayed: boolean;
}

export interface CapturePaymentResponse {
  order: Order;
  replayed: boolean;
}

export interface CreateOrderResponse {
  order: Order;
  replayed: boolean;
  home_region: string;
}

export interface GetOrderResponse {
  order: Order;
}

export interface ImportOrderResponse {
  order: Order;
  replayed: boolean;
  home_region: string;
}

export interface ListOrdersResponse {
  orders: Order[];
  next_page_token: string;
  unreachable: string[];
}

export interface RefundOrderResponse {
  order: Order;
  refund?: Refund;
  replayed: boolean;
}

export interface UpdateOrderStatusResponse {
  order: Order;
  replayed: boolean;
}
