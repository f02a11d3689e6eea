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

impl Row {
    fn ratio(&self) -> f64 {
        let peer = self.tuned.unwrap_or(self.installed);
        if matches!(self.better, Better::Higher) { self.ferrule / peer } else { peer / self.ferrule }
    }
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

    /// Of the workloads that have a rate, CPU and memory.
    fn write_chart(&self) {
        let workloads = self.rows.chunk_by(|one, other| one.0 == other.0).filter_map(|rows| {
            Some((rows[0].0, <&[_; 3]>::try_from(rows).ok()?.each_ref().map(|(_, row)| row.ratio())))
        });
        let path = ferrule_testkit::target_dir().join("performance.svg");
        std::fs::write(&path, crate::chart::svg(&Vec::from_iter(workloads))).unwrap();
        eprintln!("The chart is in {}", path.display());
    }

    /// Fails if a ratio is missed.
    pub fn print(self) -> ExitCode {
        self.write_chart();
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
        println!("\n| Workload | Figure | Ferrule | Connect as installed | Connect tuned | Times better | Goal |");
        println!("|---|---|---|---|---|---|---|");
        for (workload, row) in self.rows {
            let (ratio, Row { figure, ferrule, installed, tuned, required, .. }) = (row.ratio(), row);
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
