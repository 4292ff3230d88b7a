//! Generates the gRPC code with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=homeward");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files([
        "homeward/v1/order_service.proto",
        "homeward/v1/claim_service.proto",
        "homeward/admin/v1/admin_service.proto",
    ])?;
    // Written before the peer service is added: reflection shows only what callers may use.
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("public_descriptors.bin"), compiler.encode_file_descriptor_set())?;
    compiler.open_file("homeward/peer/v1/peer_service.proto")?;
    let mut without_comments = compiler.file_descriptor_set();
    without_comments.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(out_dir.join("descriptors.bin"), without_comments.encode_to_vec())?;

    let mut config = tonic_prost_build::Config::new();
    // Sorted maps give a message one encoding, so a replay is the same byte for byte.
    config.btree_map(["."]).enable_type_names();
    // Otherwise every call and reply is as large as the largest, in each future and queue that holds one.
    config.boxed(".homeward.peer.v1.ExchangeRequest.call").boxed(".homeward.peer.v1.ExchangeResponse.reply");
    config.boxed(".homeward.peer.v1.ExchangeRequest.sender");
    tonic_prost_build::configure()
        .codec_path("crate::codec::SmallBuffers")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
