//! Homeward's wire contract: the generated messages and services, the rules for a request, and the errors that callers see.

mod calls;
pub mod claims;
mod codec;
mod descriptors;
pub mod http;
pub mod json;
pub mod levels;
mod messages;
mod names;
pub mod personal_data;
mod refusal;
pub mod strict;
pub mod validation;
pub mod weights;

#[allow(clippy::large_enum_variant, unreachable_pub)]
mod generated {
    pub mod v1 {
        tonic::include_proto!("homeward.v1");
    }
    pub mod admin {
        pub mod v1 {
            tonic::include_proto!("homeward.admin.v1");
        }
    }
    pub mod peer {
        pub mod v1 {
            tonic::include_proto!("homeward.peer.v1");
        }
    }
}

pub use calls::PeerCall;
pub use generated::{admin::v1 as admin, peer::v1 as peer, v1};
pub use messages::{
    COMMAND_TYPE_PREFIX, EVENT_TYPE_PREFIX, EVENT_TYPES, EVERY_EVENT_TYPE, FIRST_EVENT_TYPES, counted, letters_in_words,
};
pub use peer::{Reason, Refusal, Violation, exchange_request::Call, exchange_response::Reply};

/// The encoded `FileDescriptorSet` of the order, claim and admin services.
pub const PUBLIC_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public_descriptors.bin"));
