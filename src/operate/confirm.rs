//! Asks before a change that cannot be undone.

use std::io::{IsTerminal, stdin};

use crate::command::Result;

#[derive(clap::Args)]
pub struct Consent {
    /// Does not ask first.
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn is_given(&self) -> bool {
        self.yes
    }

    pub fn require(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !stdin().is_terminal() {
            return Err(format!("nothing was changed, since there is no terminal to ask. {question} If so, add --yes"));
        }
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer).map_err(|error| format!("cannot read the answer: {error}"))?;
        if matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes") {
            Ok(())
        } else {
            Err("nothing was changed".into())
        }
    }
}
