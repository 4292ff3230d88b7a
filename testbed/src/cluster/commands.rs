//! The command lines of routers and nodes.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use super::{ClusterOptions, CopyAddresses, Layout, Member};

/// Runs `binary` without the `HOMEWARD_*` settings of this process, which are not meant for it.
pub fn homeward_command(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HOMEWARD_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

pub(super) fn router(options: &ClusterOptions, layout: Layout, region: &'static str, by_proxy: bool) -> Command {
    let mut command = server("router", options, layout, Member::Router(region), by_proxy);
    command.args(&options.router_flags);
    command
}

pub(super) fn node(
    options: &ClusterOptions,
    layout: Layout,
    region: &'static str,
    index: usize,
    url: &str,
    by_proxy: bool,
) -> Command {
    let mut command = server("node", options, layout, Member::Node(region, index), by_proxy);
    command.args((layout.site_of(Member::Node(region, index)) != region).then_some("--spare"));
    command.arg(format!("--peer-listen={}", layout.peer_addresses(region)[index]));
    with_node_settings(command, options, url)
}

pub(super) fn node_on_copy(options: &ClusterOptions, layout: Layout, region: &str, url: &str) -> Command {
    let (mut command, CopyAddresses { node, peer, .. }) = (homeward_command(&options.binary), layout.copy_addresses());
    command.args(["node", "--region", region, "--listen", &node.to_string(), "--peer-listen", &peer.to_string()]);
    with_node_settings(command, options, url)
}

fn with_node_settings(mut command: Command, options: &ClusterOptions, url: &str) -> Command {
    command.args(&options.node_flags);
    // As a flag, the password would show in `ps`.
    command
        .env("HOMEWARD_DATABASE_URL", url)
        .envs(options.webhook_secret.iter().map(|secret| ("HOMEWARD_WEBHOOK_SECRET", secret)));
    // A local cluster has no instance role to ask for.
    command.env("AWS_EC2_METADATA_DISABLED", "true").envs(options.node_environment.iter().cloned());
    if let Some(provider) = &options.provider {
        command.env("HOMEWARD_PAYMENTS_URL", &provider.url).env("HOMEWARD_PAYMENTS_SECRET", &provider.secret);
    }
    command
}

fn server(role: &str, options: &ClusterOptions, layout: Layout, member: Member, by_proxy: bool) -> Command {
    let mut command = homeward_command(&options.binary);
    command.args([role, "--region", member.region(), "--listen", &layout.address(member).to_string()]);
    command.args(options.metrics.then(|| format!("--metrics-listen={}", layout.metrics_address(member))));
    // Naming every node overrides the stored topology, so kept data works with other ports and node counts.
    for region in layout.regions() {
        for (index, direct) in layout.peer_addresses(region).into_iter().enumerate() {
            let site = layout.site_of(member);
            let is_far = by_proxy && site != layout.site_of(Member::Node(region, index));
            command.arg(format!(
                "--peer={region}={}",
                if is_far { layout.wan_address(site, region, index) } else { direct }
            ));
        }
    }
    command
}
