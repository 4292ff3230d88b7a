//! Who may sign tokens, and what their claims mean here.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Identity, Role, TokenError, identity::Rights};

/// OAuth puts several values into these as one string, with spaces between them.
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Issuer {
    /// `None` for tokens without `iss`, as SPIFFE's are by default.
    pub(super) iss: Option<String>,
    pub(super) jwks: String,
    #[serde(deserialize_with = "one_or_more")]
    pub(super) audience: Vec<String>,
    subject_claim: Option<String>,
    /// Keeps two issuers' subjects apart in the audit log.
    #[serde(default)]
    subject_prefix: String,
    roles_claim: Option<String>,
    tenants_claim: Option<String>,
    groups_claim: Option<String>,
    #[serde(default, rename = "grant")]
    grants: Vec<Grant>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Grant {
    subject: Option<String>,
    group: Option<String>,
    #[serde(deserialize_with = "roles")]
    roles: Vec<Role>,
    /// When absent, those of the token.
    #[serde(default, deserialize_with = "one_or_more")]
    tenants: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IssuersFile {
    issuer: Vec<Issuer>,
}

impl Issuer {
    /// One that makes tokens for Homeward, with `roles` and `tenants` in them.
    pub(super) fn native(iss: &str, jwks: &str, audience: &str) -> Self {
        Self {
            iss: Some(iss.to_owned()),
            jwks: jwks.to_owned(),
            audience: vec![audience.to_owned()],
            roles_claim: Some("roles".to_owned()),
            tenants_claim: Some("tenants".to_owned()),
            ..Self::default()
        }
    }

    pub(super) fn read_all(path: &Path) -> anyhow::Result<Vec<Self>> {
        let issuers = fs::read_to_string(path).map_err(anyhow::Error::from).and_then(|text| Self::parse_all(&text));
        issuers.with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse_all(text: &str) -> anyhow::Result<Vec<Self>> {
        let IssuersFile { issuer: issuers } =
            toml::from_str(text).map_err(|error| anyhow!("{}", error.to_string().trim_end()))?;
        ensure!(!issuers.is_empty(), "it has no [[issuer]]");
        for (number, issuer) in (1..).zip(&issuers) {
            issuer.check().with_context(|| format!("issuer {number}"))?;
        }
        Ok(issuers)
    }

    pub(super) fn check_distinct(issuers: &[Self]) -> anyhow::Result<()> {
        let mut seen = BTreeSet::new();
        let twice = issuers.iter().find(|issuer| !seen.insert(&issuer.iss));
        twice.map_or(Ok(()), |issuer| {
            Err(anyhow!("two issuers have the `iss` {:?}", issuer.iss.as_deref().unwrap_or("")))
        })
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.audience.is_empty(), "`audience` is empty");
        ensure!(self.roles_claim.is_some() || !self.grants.is_empty(), "it needs a `roles_claim` or a grant");
        for (number, grant) in (1..).zip(&self.grants) {
            ensure!(
                grant.subject.is_some() != grant.group.is_some(),
                "grant {number} needs either a `subject` or a `group`"
            );
            ensure!(
                grant.group.is_none() || self.groups_claim.is_some(),
                "grant {number} needs the issuer's `groups_claim`"
            );
            let has_tenants = !grant.tenants.is_empty() || self.tenants_claim.is_some();
            ensure!(has_tenants, "grant {number} needs `tenants`, or the issuer's `tenants_claim`");
        }
        Ok(())
    }

    /// `claims` must be those of a token whose signature, issuer, audience and times have been checked.
    pub(super) fn identify(&self, claims: &Value) -> Result<Identity, TokenError> {
        let subject = claim_at(claims, self.subject_claim.as_deref().unwrap_or("sub")).and_then(Value::as_str);
        let subject = subject.filter(|subject| !subject.is_empty()).ok_or(TokenError::Malformed)?;
        let list = |path: &Option<String>| path.as_deref().map_or(Ok(Vec::new()), |path| list_at(claims, path));
        let (roles, tenants, groups) =
            (list(&self.roles_claim)?, list(&self.tenants_claim)?, list(&self.groups_claim)?);

        let applies = |grant: &&Grant| {
            grant.subject.as_deref() == Some(subject)
                || grant.group.as_ref().is_some_and(|group| groups.contains(group))
        };
        let granted = |grant: &Grant| Rights {
            roles: grant.roles.clone(),
            tenants: if grant.tenants.is_empty() { &tenants } else { &grant.tenants }.clone(),
        };
        let mut rights: Vec<_> = self.grants.iter().filter(applies).map(granted).collect();
        rights.push(Rights::claimed(&roles, tenants));
        Ok(Identity {
            subject: format!("{}{subject}", self.subject_prefix),
            rights,
            expires_at: claims["exp"].as_f64().ok_or(TokenError::Malformed)?,
        })
    }
}

/// Dots lead into objects. They are also common inside a name, such as `https://shop.example/roles` or `kubernetes.io`.
fn claim_at<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let inside = |(dot, _)| claim_at(object.get(&path[..dot])?, &path[dot + 1..]);
    object.get(path).or_else(|| path.match_indices('.').find_map(inside))
}

fn list_at(claims: &Value, path: &str) -> Result<Vec<String>, TokenError> {
    match claim_at(claims, path) {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::String(scopes)) if SCOPE_CLAIMS.contains(&path) => {
            Ok(scopes.split_whitespace().map(str::to_owned).collect())
        }
        Some(value) => one_or_more(value).map_err(|_| TokenError::Malformed),
    }
}

fn one_or_more<'a, D: Deserializer<'a>>(value: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string, or a list of strings")]
    enum Strings {
        One(String),
        More(Vec<String>),
    }
    Ok(match Strings::deserialize(value)? {
        Strings::One(only) => vec![only],
        Strings::More(all) => all,
    })
}

fn roles<'a, D: Deserializer<'a>>(value: D) -> Result<Vec<Role>, D::Error> {
    let unknown = |name| serde::de::Error::custom(format!("{name:?} is not caller, viewer, operator or approver"));
    one_or_more(value)?.into_iter().map(|name| Role::named(&name.to_lowercase()).ok_or_else(|| unknown(name))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HEAD: &str = "[[issuer]]\njwks = 'keys.json'\naudience = 'homeward'\n";

    fn identify(settings: &str, mut claims: Value) -> Result<Identity, TokenError> {
        (claims["sub"], claims["exp"]) = (json!("ann"), json!(1));
        Issuer::parse_all(&format!("{HEAD}{settings}")).unwrap()[0].identify(&claims)
    }

    #[test]
    fn a_role_from_one_grant_does_not_reach_the_tenants_of_another() {
        let grants = "groups_claim = 'groups'
            grant = [{subject = 'ann', roles = 'caller', tenants = 'acme'}, {group = 'staff', roles = 'viewer', tenants = '*'},
                     {subject = 'bob', roles = 'operator', tenants = '*'}]";
        let ann = identify(grants, json!({"groups": ["staff"], "roles": ["operator"], "tenants": ["*"]})).unwrap();
        assert!(ann.has_role_for(Role::Caller, "acme") && ann.has_role_for(Role::Viewer, "globex"));
        assert!(!ann.has_role_for(Role::Caller, "globex") && !ann.has_role(Role::Operator));
    }

    #[test]
    fn only_a_scope_is_split_at_its_spaces() {
        let claims = json!({"scope": "openid caller", "title": "network operator", "org": {"a.b": "Acme Corp"}});
        let scoped = identify("roles_claim = 'scope'\ntenants_claim = 'org.a.b'", claims.clone()).unwrap();
        assert!(scoped.has_role_for(Role::Caller, "Acme Corp") && !scoped.has_role_for(Role::Caller, "Acme"));
        assert!(!identify("roles_claim = 'title'", claims.clone()).unwrap().has_role(Role::Operator));
        assert_eq!(identify("roles_claim = 'org'", claims).unwrap_err(), TokenError::Malformed);
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved_and_a_fault_names_its_cause() {
        let clean = format!("{HEAD}[[issuer.grant]]\nsubject = 'ann'\nroles = ['caller']\ntenants = ['acme']\n");
        let typed = format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n\r\n").replace("['caller']", "'Caller'"));
        assert_eq!(Issuer::parse_all(&typed).unwrap(), Issuer::parse_all(&clean).unwrap());
        for (old, new, cause) in [
            ("'caller'", "'admin'", "is not caller, viewer"),
            ("subject =", "group =", "grant 1 needs the issuer's `groups_claim`"),
            ("subject =", "Subject =", "unknown field `Subject`"),
            ("tenants = ['acme']", "", "grant 1 needs `tenants`"),
            ("jwks = 'keys.json'", "", "missing field `jwks`"),
        ] {
            let error = format!("{:#}", Issuer::parse_all(&clean.replace(old, new)).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        assert!(Issuer::check_distinct(&Issuer::parse_all(&clean.repeat(2)).unwrap()).is_err());
    }
}
