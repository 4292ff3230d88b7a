//! Enum values as people, labels and tables name them: `ORDER_STATUS_CONFIRMED` is `CONFIRMED`.

use crate::{
    admin::{ConflictKind, DifferenceKind, ErrorClass, LetterState, LossKind, ReplayResult, ReplayState, Seen},
    peer::{Phase, Reason},
    v1::{AdjustmentKind, ClaimState, DisputeState, KeyState, OrderStatus, PaymentState, RefundState},
};

macro_rules! name_values_of {
    ($($enum:ty),*) => {$(
        impl $enum {
            pub fn name(self) -> &'static str {
                &self.as_str_name()[Self::prefix().len()..]
            }

            /// Takes any letter case, and `-` for `_`. "Unspecified" names nothing.
            pub fn from_name(name: &str) -> Option<Self> {
                let full = Self::prefix().to_owned() + &name.to_ascii_uppercase().replace('-', "_");
                Self::from_str_name(&full).filter(|&value| value != Self::Unspecified)
            }

            fn prefix() -> &'static str {
                Self::Unspecified.as_str_name().trim_end_matches("UNSPECIFIED")
            }
        }
    )*};
}

name_values_of!(Reason, KeyState, OrderStatus, PaymentState, Phase, LossKind, ConflictKind);
name_values_of!(Seen, DifferenceKind, ErrorClass, LetterState, ReplayState, ReplayResult);
name_values_of!(AdjustmentKind, ClaimState, DisputeState, RefundState);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_prefix_and_is_read_as_people_type_it() {
        assert_eq!([Seen::Canceled.name(), LetterState::FailedAgain.name()], ["CANCELED", "FAILED_AGAIN"]);
        for typed in ["FAILED_AGAIN", "failed-again", "Failed_again"] {
            assert_eq!(LetterState::from_name(typed), Some(LetterState::FailedAgain));
        }
        for typed in ["", "unspecified", "again"] {
            assert_eq!(LetterState::from_name(typed), None);
        }
    }
}
