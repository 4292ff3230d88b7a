//! Running the example callers.

use std::path::Path;

use tokio::process::Command;

use super::tool;

/// The command of each example in `source`, with the Python one's code generated as the manual says.
pub(crate) fn examples(source: &Path, rust: &Path, generated: &Path) -> [impl Fn() -> Command + use<>; 2] {
    let mut protoc = tool("python3");
    protoc.args(["-m", "grpc_tools.protoc", "-Iproto", "homeward/v1/order.proto", "homeward/v1/order_service.proto"]);
    protoc.args(["python_out", "grpc_python_out"].map(|flag| format!("--{flag}={}", generated.display())));
    assert!(protoc.current_dir(source).status().unwrap().success());
    assert!(rust.exists(), "the Rust example is not built; scripts/test builds it");
    let python = source.join("examples/python/create_order.py");
    [(rust.to_owned(), None), ("python3".into(), Some(python))].map(|(program, script)| {
        let generated = generated.to_owned();
        move || {
            let mut command = Command::from(tool(program.to_str().unwrap()));
            command.args(&script).env("PYTHONPATH", &generated).env("no_proxy", "127.0.0.1").kill_on_drop(true);
            command
        }
    })
}

pub(crate) async fn last_words(command: &mut Command) -> (i32, String) {
    let output = command.output().await.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
