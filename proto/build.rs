//! Generates the gRPC code with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::{DescriptorPool, Kind, prost::Message};
use tonic_prost_build::Config;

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

    let mut config = Config::new();
    // Sorted maps give a message one encoding, so a replay is the same byte for byte.
    config.btree_map(["."]).enable_type_names();
    // Otherwise every call and reply is as large as the largest, in each future and queue that holds one.
    config.boxed(".homeward.peer.v1.ExchangeRequest.call").boxed(".homeward.peer.v1.ExchangeResponse.reply");
    config.boxed(".homeward.peer.v1.ExchangeRequest.sender");
    derive_json(&mut config, &compiler.descriptor_pool());
    tonic_prost_build::configure()
        .codec_path("crate::codec::SmallBuffers")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}

/// Lets serde write callers' answers in protobuf's JSON form, at a third of the cost of reflection.
fn derive_json(config: &mut Config, pool: &DescriptorPool) {
    const PACKAGE: &str = "homeward.v1";
    for values in pool.all_enums().filter(|values| values.package_name() == PACKAGE) {
        let path = format!(".{}", values.full_name());
        config.type_attribute(&path, "#[derive(serde::Serialize)]");
        for value in values.values() {
            config
                .field_attribute(format!("{path}.{}", value.name()), format!("#[serde(rename = {:?})]", value.name()));
        }
    }
    let answers = pool.all_messages().filter(|it| it.package_name() == PACKAGE && !it.name().ends_with("Request"));
    for message in answers.filter(|message| !message.is_map_entry()) {
        config.type_attribute(format!(".{}", message.full_name()), "#[derive(serde::Serialize)]");
        for field in message.fields() {
            let writer = match field.kind() {
                Kind::Int64 => Some("as_text".to_owned()),
                Kind::Bytes => Some("as_base64".to_owned()),
                Kind::Enum(values) => Some(format!("by_name::<{}, _>", values.name())),
                Kind::Message(inner) if inner.name() == "Timestamp" => Some("as_time".to_owned()),
                _ => None,
            };
            let writer = writer.map(|name| format!("serialize_with = \"crate::json::fields::{name}\""));
            let skip = field.supports_presence().then(|| "skip_serializing_if = \"Option::is_none\"".to_owned());
            for option in writer.into_iter().chain(skip) {
                config.field_attribute(format!(".{}", field.full_name()), format!("#[serde({option})]"));
            }
        }
    }
}
