use std::fmt;

use serde::Deserialize;

/// What a valid token says of its bearer.
#[derive(Debug, Deserialize)]
#[serde(from = "NativeClaims")]
pub struct Identity {
    pub subject: String,
    pub(super) rights: Vec<Rights>,
    pub(super) expires_at: f64,
}

/// The claims of a token that was made for Homeward.
#[derive(Deserialize)]
struct NativeClaims {
    sub: String,
    exp: f64,
    #[serde(default)]
    roles: Vec<String>,
    #[serde(default)]
    tenants: Vec<String>,
}

impl From<NativeClaims> for Identity {
    fn from(NativeClaims { sub, exp, roles, tenants }: NativeClaims) -> Self {
        Self { subject: sub, rights: vec![Rights::claimed(&roles, tenants)], expires_at: exp }
    }
}

/// Each of these roles, for each of these tenants.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rights {
    pub(super) roles: Vec<Role>,
    pub(super) tenants: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Caller,
    Viewer,
    Operator,
    Approver,
}

impl Identity {
    pub const EVERY_TENANT: &str = "*";

    /// For any tenant, or for none.
    pub fn has_role(&self, role: Role) -> bool {
        self.rights.iter().any(|rights| rights.roles.contains(&role))
    }

    /// Those that the token names, in any role.
    pub fn tenants(&self) -> impl Iterator<Item = &str> {
        self.rights.iter().flat_map(|rights| &rights.tenants).map(String::as_str)
    }

    pub fn has_role_for(&self, role: Role, tenant: &str) -> bool {
        self.rights.iter().any(|rights| rights.roles.contains(&role) && rights.cover(tenant))
    }
}

impl Rights {
    /// An issuer may add roles that are meant for other services.
    pub(super) fn claimed(roles: &[String], tenants: Vec<String>) -> Self {
        Self { roles: roles.iter().filter_map(|name| Role::named(name)).collect(), tenants }
    }

    fn cover(&self, tenant: &str) -> bool {
        self.tenants.iter().any(|held| held == tenant || held == Identity::EVERY_TENANT)
    }
}

impl Role {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Caller, Self::Viewer, Self::Operator, Self::Approver].into_iter().find(|role| role.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Caller => "caller",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Approver => "approver",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
