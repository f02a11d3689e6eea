//! Change capture by triggers, for SAP HANA and PostgreSQL.
//!
//! Triggers add each change to a queue, and copies of its old and new row to a table of images. Ids are taken before a
//! commit, so a lower one can become visible later. The connector therefore gives the visible changes a page number,
//! commits that, and reads by page. A transaction that commits late is simply on a later page.
//!
//! A table's triggers and its table of images are together a "generation". Altering the table starts a new one.

mod capture;
mod catalogue;
mod connector;
mod dialect;
#[cfg(test)]
mod hana_tests;
mod install;
mod leftovers;
mod offset;
mod partitions;
mod resume;
mod settings;
mod snapshot;
mod state;
mod stream;
mod task;

use ferrule_lib_capture_driver::CaptureSource;

use crate::connector::TriggerConnector;
use crate::dialect::{Hana, Postgres};

ferrule_sdk::export!(source CaptureSource<TriggerConnector<Hana>>, source CaptureSource<TriggerConnector<Postgres>>);
