//! Settings: the manual describes them as they are, and a mistake in one is named.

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

#[tokio::test]
async fn a_mistake_in_a_file_of_settings_is_named_with_its_file() {
    let complaint = async |args: &[&str]| String::from_utf8(homeward(args).await.stderr).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    for (settings, cause) in [
        ("max_in_flight = 'hunter2'", "`max_in_flight` is not valid: invalid digit"),
        ("log_format = 'hunter2'", "`log_format` is not valid: it must be one of"),
        ("seed = ['us=a:1', 'hunter2']", "`seed` is not valid: must be REGION=HOST:PORT"),
        ("", "needs at least one `seed`"),
    ] {
        fs::write(path, settings).unwrap();
        let said = complaint(&["router", "--region=us", "--config", path]).await;
        assert!(said.contains(path) && said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}
