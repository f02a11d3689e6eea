//! Compares a source's rows with a sink's while both run. It knows no database: the two plugins read and compare.
//!
//! A verification belongs to its sink, and runs on the worker that has that connector. From the top down:
//!
//! | Module | Job |
//! |---|---|
//! | `requests`, `schedule` | Starting, resuming and cancelling one |
//! | `job` | Running it to its end through outages, and storing its progress |
//! | `scan` | Reading the source's rows and the copy's keys, and collecting those that look wrong |
//! | `repair`, `suspects` | Mending differences, and telling them from changes that are in flight |
//! | `plan`, `catch_up` | Which collections go to which table, and waiting for both connectors |
//! | `route` | Taking records through both connectors' transforms and converters |
//! | `run`, `report` | What all of these share, and what the operator is shown |

mod catch_up;
mod job;
mod plan;
mod repair;
mod report;
mod requests;
mod route;
mod run;
mod scan;
mod schedule;
mod suspects;

pub use report::{Report, Summary};
pub use requests::{VerificationRequest, cancel, last_summaries, report, start};
pub(crate) use requests::{Verifications, forget};
pub(crate) use schedule::keep_schedule;
