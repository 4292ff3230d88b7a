//! The manual describes the program as it is.

use std::{collections::BTreeSet, fs};

use crate::harness::homeward;

#[tokio::test]
async fn the_configuration_page_lists_every_setting_and_no_other() {
    let mut settings = BTreeSet::new();
    for server in ["router", "node", "proxy"] {
        let help = String::from_utf8(homeward(&[server, "--help"]).await.stdout).unwrap();
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        settings.extend(words.filter_map(|word| Some(word.strip_prefix("HOMEWARD_")?.to_lowercase())));
    }
    let page = fs::read_to_string("docs/configuration.md").unwrap();
    let rows = page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split('`').next()?.to_owned()));
    assert_eq!(settings, rows.filter(|name| !name.starts_with("--")).collect());
}
