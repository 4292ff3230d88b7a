"""Written by clients/generate_types.py. Do not edit it."""

from typing import Literal, NotRequired, TypedDict

INT64_FIELDS = ["amount_minor", "captured_minor", "quantity", "refunded_minor", "token", "total_minor", "unit_price_minor", "version"]


class AbandonKeyRequest(TypedDict):
    pass


KeyState = Literal["KEY_STATE_UNSPECIFIED", "KEY_STATE_NOT_SEEN", "KEY_STATE_PROCESSING", "KEY_STATE_SUCCEEDED", "KEY_STATE_FAILED", "KEY_STATE_UNKNOWN", "KEY_STATE_EXPIRED", "KEY_STATE_ABANDONED"]


class Address(TypedDict):
    name: str
    lines: list[str]
    city: str
    region: str
    postal_code: str
    country: str


class AddressInput(TypedDict):
    name: NotRequired[str]
    lines: NotRequired[list[str]]
    city: NotRequired[str]
    region: NotRequired[str]
    postal_code: NotRequired[str]
    country: NotRequired[str]


AdjustmentKind = Literal["ADJUSTMENT_KIND_UNSPECIFIED", "ADJUSTMENT_KIND_TAX", "ADJUSTMENT_KIND_SHIPPING", "ADJUSTMENT_KIND_FEE", "ADJUSTMENT_KIND_DISCOUNT"]


class CancelOrderRequest(TypedDict):
    reason: NotRequired[str]


class CapturePaymentRequest(TypedDict):
    amount_minor: NotRequired[int]


class ClaimRequest(TypedDict):
    scope: NotRequired[str]
    fingerprint: NotRequired[str]
    attempt_id: NotRequired[str]
    lease: NotRequired[str]
    rerun_after_silence: NotRequired[bool]
    note: NotRequired[str]


class ClaimResponse(TypedDict):
    token: int
    replayed: bool
    result: str


ClaimState = Literal["CLAIM_STATE_UNSPECIFIED", "CLAIM_STATE_NOT_SEEN", "CLAIM_STATE_PROCESSING", "CLAIM_STATE_UNKNOWN", "CLAIM_STATE_COMPLETED", "CLAIM_STATE_RELEASED", "CLAIM_STATE_EXPIRED"]


class CompleteRequest(TypedDict):
    scope: NotRequired[str]
    token: NotRequired[int]
    result: NotRequired[str]


class CompleteResponse(TypedDict):
    replayed: bool
    result: str


class LineItemInput(TypedDict):
    sku: NotRequired[str]
    quantity: NotRequired[int]
    unit_price_minor: NotRequired[int]


class PaymentInput(TypedDict):
    payment_method: NotRequired[str]
    provider_customer: NotRequired[str]
    capture_later: NotRequired[bool]
    customer_present: NotRequired[bool]
    return_url: NotRequired[str]


DisputeState = Literal["DISPUTE_STATE_UNSPECIFIED", "DISPUTE_STATE_INQUIRY", "DISPUTE_STATE_NEEDS_RESPONSE", "DISPUTE_STATE_UNDER_REVIEW", "DISPUTE_STATE_WON", "DISPUTE_STATE_LOST", "DISPUTE_STATE_CLOSED"]


class Hold(TypedDict):
    expire_time: NotRequired[str]
    is_expiring: bool


class ImportedRefundInput(TypedDict):
    provider_reference: NotRequired[str]
    amount_minor: NotRequired[int]
    reason: NotRequired[str]


OrderStatus = Literal["ORDER_STATUS_UNSPECIFIED", "ORDER_STATUS_PENDING", "ORDER_STATUS_CONFIRMED", "ORDER_STATUS_FAILED", "ORDER_STATUS_SHIPPED", "ORDER_STATUS_DELIVERED", "ORDER_STATUS_CANCELLING", "ORDER_STATUS_CANCELLED"]


class LineItem(TypedDict):
    sku: str
    quantity: int
    unit_price_minor: int


class MintKeysRequest(TypedDict):
    count: NotRequired[int]
    region: NotRequired[str]
    with_references: NotRequired[bool]


class MintKeysResponse(TypedDict):
    keys: list[str]
    home_region: str
    client_references: list[str]


PaymentState = Literal["PAYMENT_STATE_UNSPECIFIED", "PAYMENT_STATE_NONE", "PAYMENT_STATE_PENDING", "PAYMENT_STATE_UNKNOWN", "PAYMENT_STATE_CHARGED", "PAYMENT_STATE_NOT_CHARGED", "PAYMENT_STATE_REFUNDING", "PAYMENT_STATE_REFUNDED", "PAYMENT_STATE_AUTHORIZED", "PAYMENT_STATE_ACTION_REQUIRED"]


RefundState = Literal["REFUND_STATE_UNSPECIFIED", "REFUND_STATE_PROCESSING", "REFUND_STATE_PENDING", "REFUND_STATE_SUCCEEDED", "REFUND_STATE_FAILED"]


class RefundOrderRequest(TypedDict):
    amount_minor: NotRequired[int]
    reason: NotRequired[str]


class ReleaseRequest(TypedDict):
    scope: NotRequired[str]
    token: NotRequired[int]
    attempt_id: NotRequired[str]


class ReleaseResponse(TypedDict):
    pass


class RenewRequest(TypedDict):
    scope: NotRequired[str]
    token: NotRequired[int]
    lease: NotRequired[str]


class RenewResponse(TypedDict):
    pass


class AbandonKeyResponse(TypedDict):
    state: KeyState
    order_id: str


class LookupKeyResponse(TypedDict):
    state: KeyState
    order_id: str
    home_region: str
    expire_time: NotRequired[str]
    command: str


class AmendOrderRequest(TypedDict):
    shipping_address: NotRequired[AddressInput]
    metadata: NotRequired[dict[str, str]]
    expected_version: NotRequired[int]


class Adjustment(TypedDict):
    kind: AdjustmentKind
    label: str
    amount_minor: int


class AdjustmentInput(TypedDict):
    kind: NotRequired[AdjustmentKind]
    label: NotRequired[str]
    amount_minor: NotRequired[int]


class GetClaimResponse(TypedDict):
    state: ClaimState
    fingerprint_matches: bool
    result: str
    expire_time: NotRequired[str]
    home_region: str


class UpdateOrderStatusRequest(TypedDict):
    status: NotRequired[OrderStatus]
    tracking: NotRequired[str]


class Refund(TypedDict):
    id: str
    amount_minor: int
    state: RefundState
    reason: str
    provider_reference: str
    failure_reason: str


class CreateOrderRequest(TypedDict):
    customer_id: NotRequired[str]
    currency: NotRequired[str]
    items: NotRequired[list[LineItemInput]]
    metadata: NotRequired[dict[str, str]]
    client_reference: NotRequired[str]
    payment: NotRequired[PaymentInput]
    adjustments: NotRequired[list[AdjustmentInput]]
    shipping_address: NotRequired[AddressInput]


class ImportOrderRequest(TypedDict):
    customer_id: NotRequired[str]
    currency: NotRequired[str]
    items: NotRequired[list[LineItemInput]]
    metadata: NotRequired[dict[str, str]]
    client_reference: NotRequired[str]
    payment: NotRequired[PaymentInput]
    adjustments: NotRequired[list[AdjustmentInput]]
    shipping_address: NotRequired[AddressInput]
    create_time: NotRequired[str]
    status: NotRequired[OrderStatus]
    provider_reference: NotRequired[str]
    captured_minor: NotRequired[int]
    refunds: NotRequired[list[ImportedRefundInput]]
    tracking: NotRequired[str]
    dry_run: NotRequired[bool]


class Order(TypedDict):
    id: str
    tenant_id: str
    customer_id: str
    currency: str
    items: list[LineItem]
    total_minor: int
    metadata: dict[str, str]
    client_reference: str
    status: OrderStatus
    version: int
    create_time: NotRequired[str]
    payment_state: PaymentState
    provider_reference: str
    adjustments: list[Adjustment]
    shipping_address: NotRequired[Address]
    captured_minor: int
    refunded_minor: int
    refunds: list[Refund]
    dispute_state: DisputeState
    failure_reason: str
    decline_code: str
    cancel_reason: str
    tracking: str
    update_time: NotRequired[str]
    amend_time: NotRequired[str]
    hold: NotRequired[Hold]
    provider_account: str
    erase_time: NotRequired[str]


class AmendOrderResponse(TypedDict):
    order: Order
    replayed: bool


class CancelOrderResponse(TypedDict):
    order: Order
    replayed: bool


class CapturePaymentResponse(TypedDict):
    order: Order
    replayed: bool


class CreateOrderResponse(TypedDict):
    order: Order
    replayed: bool
    home_region: str


class GetOrderResponse(TypedDict):
    order: Order


class ImportOrderResponse(TypedDict):
    order: Order
    replayed: bool
    home_region: str


class ListOrdersResponse(TypedDict):
    orders: list[Order]
    next_page_token: str
    unreachable: list[str]


class RefundOrderResponse(TypedDict):
    order: Order
    refund: NotRequired[Refund]
    replayed: bool


class UpdateOrderStatusResponse(TypedDict):
    order: Order
    replayed: bool
