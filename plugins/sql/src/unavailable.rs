//! Keeps what is stored where a change has only the placeholder for an unchanged value.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_plugin_lib::tally;
use ferrule_sdk::runtime::Level;

use crate::statements::{Kept, Target};

const MAX_VARIANTS: usize = 1000;

/// A target, and one more for each choice of what is kept, so that rows with the same choice share a statement.
pub struct Targets {
    pub whole: Rc<Target>,
    variants: HashMap<Vec<Kept>, Rc<Target>>,
}

impl Targets {
    pub fn new(whole: Target) -> Self {
        Self { whole: whole.into(), variants: HashMap::new() }
    }

    pub fn keeping(&mut self, kept: Vec<Kept>) -> Rc<Target> {
        if kept.is_empty() {
            return self.whole.clone();
        } else if self.variants.len() >= MAX_VARIANTS {
            self.variants.clear();
        }
        let what = format_args!(
            "a change to {} has the placeholder for a value, so the stored value stays, or null if there is none",
            self.whole.table
        );
        tally::add("unavailable_values", 1, Level::Info, what);
        self.variants
            .entry(kept)
            .or_insert_with_key(|kept| Target { kept: kept.clone(), ..Target::clone(&self.whole) }.into())
            .clone()
    }
}
