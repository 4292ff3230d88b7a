//! Ids that say where their row lives. All kinds have one layout, and each has its own type.

use std::{
    fmt,
    marker::PhantomData,
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use crate::Slot;

/// A UUIDv7 whose 12 `rand_a` bits hold a slot. Ids sort by the millisecond of their creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<K>(Uuid, PhantomData<K>);

pub trait IdKind: Copy {
    type Invalid: Default + std::error::Error;
}

macro_rules! id_types {
    ($($id:ident of $kind:ident or $invalid:ident;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $kind {}

        impl IdKind for $kind {
            type Invalid = $invalid;
        }

        pub type $id = Id<$kind>;
    )*};
}

id_types! {
    OrderId of Order or InvalidOrderId;
    LetterId of DeadLetter or InvalidId;
    ReplayId of Replay or InvalidId;
    AuditId of AuditEntry or InvalidId;
    ErasureId of Erasure or InvalidId;
    AttemptId of ClaimAttempt or InvalidId;
}

#[derive(Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("is not an order id (a version 7 UUID)")]
pub struct InvalidOrderId;

#[derive(Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("is not an id (a version 7 UUID)")]
pub struct InvalidId;

impl<K> Id<K> {
    pub fn generate(slot: Slot, now: SystemTime) -> Self {
        Self::with_tail(slot, now, &Uuid::new_v4().as_bytes()[8..])
    }

    /// The same arguments give the same id, so that what is stored under it is stored once.
    pub fn derive(slot: Slot, time: SystemTime, name: &str) -> Self {
        Self::with_tail(slot, time, &Sha256::digest(name)[..8])
    }

    /// As `derive`, and ids of one slot and millisecond sort by `sequence`, of which the low 62 bits are kept.
    pub fn in_sequence(slot: Slot, time: SystemTime, sequence: u128) -> Self {
        Self::with_tail(slot, time, &sequence.to_be_bytes()[8..])
    }

    fn with_tail(slot: Slot, time: SystemTime, unique: &[u8]) -> Self {
        let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut tail = [0; 10];
        tail[..2].copy_from_slice(&u16::from(slot).to_be_bytes());
        tail[2..].copy_from_slice(unique);
        Self(Builder::from_unix_timestamp_millis(millis, &tail).into_uuid(), PhantomData)
    }

    pub fn slot(self) -> Slot {
        let (_, _, version_and_slot, _) = self.0.as_fields();
        Slot::from_low_bits(version_and_slot)
    }

    pub fn create_time(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis((self.0.as_u128() >> 80) as u64)
    }

    pub fn uuid(self) -> Uuid {
        self.0
    }
}

impl<K: IdKind> FromStr for Id<K> {
    type Err = K::Invalid;

    fn from_str(text: &str) -> Result<Self, K::Invalid> {
        Uuid::try_parse(text).map_err(|_| K::Invalid::default())?.try_into()
    }
}

impl<K: IdKind> TryFrom<Uuid> for Id<K> {
    type Error = K::Invalid;

    fn try_from(uuid: Uuid) -> Result<Self, K::Invalid> {
        (uuid.get_version_num() == 7).then_some(Self(uuid, PhantomData)).ok_or_else(K::Invalid::default)
    }
}

impl<K> fmt::Display for Id<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The digest's digits are those of `printf name | sha256sum`.
    #[test]
    fn derived_ids_never_change() {
        let (slot, time) = (Slot::new(0xaf5).unwrap(), UNIX_EPOCH + Duration::from_millis(0x0123_4567_89ab));
        assert_eq!(OrderId::derive(slot, time, "name").to_string(), "01234567-89ab-7af5-82a3-537ff0dbce7e");
        assert_eq!(OrderId::in_sequence(slot, time, 7).to_string(), "01234567-89ab-7af5-8000-000000000007");
    }

    #[test]
    fn the_slot_is_the_three_digits_after_the_version() {
        let id: OrderId = "01940000-0000-7abc-8000-000000000000".parse().unwrap();
        assert_eq!(id.slot().index(), 0xabc);
        assert_eq!("01940000-0000-4abc-8000-000000000000".parse::<OrderId>(), Err(InvalidOrderId));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_id_keeps_its_slot_and_time_and_sorts_by_time(slot in 0..4096, millis in 0..1u64 << 47) {
            let (slot, time) = (Slot::new(slot).unwrap(), UNIX_EPOCH + Duration::from_millis(millis));
            let id = OrderId::generate(slot, time);
            prop_assert_eq!((id.slot(), id.create_time()), (slot, time));
            prop_assert_eq!(id.to_string().to_uppercase().parse(), Ok(id));
            prop_assert_ne!(OrderId::generate(slot, time), id);
            prop_assert!(OrderId::generate(Slot::FIRST, time + Duration::from_millis(1)) > id);
        }
    }
}
