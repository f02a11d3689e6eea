//! The leader: the member that owns the config topic's one partition. Only it writes configs and assignments.

mod assignments;
mod balance;
mod calls;
mod election;
mod rebalance;
mod writer;

pub use self::calls::{LeaderCall, Precondition, answer_call};
pub use self::election::lead_when_elected;
pub use self::writer::LeaderWriter;
