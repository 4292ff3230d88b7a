//! The `.proto` files as data.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, MessageDescriptor};

pub(crate) static THIS_RELEASE: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..])
        .expect("written by the build")
});

pub(crate) fn release_1() -> DescriptorPool {
    DescriptorPool::decode(&include_bytes!("../release-1.binpb")[..]).expect("written by buf")
}

pub(crate) fn of<T: Name>() -> Option<MessageDescriptor> {
    THIS_RELEASE.get_message_by_name(&T::full_name())
}
