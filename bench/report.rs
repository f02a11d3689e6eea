//! The table that a run ends with.

use std::process::ExitCode;

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

/// One figure of one workload.
pub struct Row {
    pub figure: &'static str,
    pub ferrule: f64,
    pub installed: f64,
    /// Where there is one, the ratio is taken against it.
    pub tuned: Option<f64>,
    pub better: Better,
    /// How many times better Ferrule must be.
    pub required: f64,
}

#[derive(Default)]
pub struct Report {
    workload: &'static str,
    rows: Vec<(&'static str, Row)>,
    notes: Vec<String>,
    has_missed: bool,
}

impl Report {
    pub fn begin(&mut self, workload: &'static str) {
        eprintln!("{workload}");
        self.workload = workload;
    }

    pub fn add(&mut self, row: Row) {
        self.rows.push((self.workload, row));
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// For a figure that has no peer.
    pub fn require(&mut self, is_met: bool, note: String) {
        self.has_missed |= !is_met;
        self.note(if is_met { note } else { note + " MISSED" });
    }

    /// Fails if a ratio is missed.
    pub fn print(self) -> ExitCode {
        let number = |value: f64| {
            format!(
                "{value:.*}",
                if value >= 100.0 {
                    0
                } else if value >= 10.0 {
                    1
                } else {
                    2
                }
            )
        };
        let mut all_met = !self.has_missed;
        println!("\n| Workload | Figure | Ferrule | Connect as installed | Connect tuned | Times better | Required |");
        println!("|---|---|---|---|---|---|---|");
        for (workload, Row { figure, ferrule, installed, tuned, better, required }) in self.rows {
            let peer = tuned.unwrap_or(installed);
            let ratio = if matches!(better, Better::Higher) { ferrule / peer } else { peer / ferrule };
            all_met &= ratio >= required;
            let cells =
                [number(ferrule), number(installed), tuned.map(number).unwrap_or_default(), format!("{ratio:.1}")];
            let verdict = if ratio >= required { "" } else { ", MISSED" };
            println!("| `{workload}` | {figure} | {} | {required}{verdict} |", cells.join(" | "));
        }
        self.notes.iter().for_each(|note| println!("\n{note}"));
        if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
