//! Homeward as its users meet it: real processes on real Postgres.
//!
//! One binary, because each more would be linked on every change.

#![cfg(test)]

mod access;
mod admin_requests;
mod amendments;
mod audit;
mod backlogs;
mod callers;
mod captures;
mod challenges;
mod changes;
mod chaos;
mod connections;
mod console;
mod consumer_outages;
mod copies;
mod dead_letters;
mod dev;
mod erasures;
mod events;
mod expiry;
mod exposure;
mod harness;
mod health;
mod history;
mod identity_providers;
mod imports;
mod init;
mod intake;
mod listings;
mod loadtest;
mod manual;
mod misrouting;
mod move_faults;
mod moved_data;
mod moves_under_load;
mod neighbours;
mod orders;
mod other_languages;
mod outages;
mod overload;
mod payment_faults;
mod payments;
mod postgres_setups;
mod promotions;
mod provider_accounts;
mod provider_contract;
mod provider_news;
mod rebalance;
mod reconcile;
mod references;
mod refunds;
mod replays;
mod restarts;
mod retention;
mod rotation;
mod standbys;
mod stored_orders;
mod subscriptions;
mod telemetry;
mod tenants;
mod upgrades;
mod validation;
