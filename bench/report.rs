//! The table that a run ends with.

use std::process::ExitCode;

use crate::contender::{Contender, baseline};

pub const RATE: &str = "1,000 records/s";
pub const CPU: &str = "CPU µs/record";
pub const MEMORY: &str = "peak MiB";
/// A build may lose 5% against its baseline.
const BASELINE_GOAL: f64 = 0.95;

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

/// One figure of one workload.
struct Row {
    workload: &'static str,
    figure: &'static str,
    /// Ferrule comes first.
    values: Vec<(Contender, f64)>,
    /// Ferrule is this many times better than the last of them.
    ratio: f64,
    goal: f64,
}

#[derive(Default)]
pub struct Report {
    workload: &'static str,
    rows: Vec<Row>,
    notes: Vec<String>,
    has_missed: bool,
}

impl Report {
    pub fn begin(&mut self, workload: &'static str) {
        eprintln!("{workload}");
        self.workload = workload;
    }

    pub fn add(&mut self, figure: &'static str, better: Better, values: Vec<(Contender, f64)>, goal: f64) {
        let ferrule = values[0].1;
        let peer = values[values.len() - 1].1;
        let ratio = match better {
            Better::Higher => ferrule / peer,
            Better::Lower => peer / ferrule,
        };
        let goal = match baseline() {
            _ if values.len() == 1 => 1.0,
            Some(_) => BASELINE_GOAL,
            None => goal,
        };
        self.has_missed |= ratio < goal;
        self.rows.push(Row { workload: self.workload, figure, values, ratio, goal });
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Records a figure that has no peer.
    pub fn require(&mut self, is_met: bool, note: String) {
        self.has_missed |= !is_met;
        self.note(if is_met { note } else { note + " MISSED" });
    }

    /// Draws the workloads that have a figure for CPU.
    fn write_chart(&self) {
        let workloads = self.rows.chunk_by(|one, other| one.workload == other.workload).filter_map(|rows| {
            let ratio = |figure| rows.iter().find(|row| row.figure == figure).map(|row| row.ratio);
            ratio(CPU).map(|_| (rows[0].workload, [RATE, CPU, MEMORY].map(ratio)))
        });
        let path = ferrule_testkit::target_dir().join("performance.svg");
        std::fs::write(&path, crate::chart::svg(&Vec::from_iter(workloads))).unwrap();
        eprintln!("The chart is in {}", path.display());
    }

    /// Fails if a goal is missed.
    pub fn print(self) -> ExitCode {
        let contenders = Contender::all();
        if contenders.contains(&Contender::Tuned) {
            self.write_chart();
        }
        let titles = Vec::from_iter(contenders.iter().map(|contender| contender.title()));
        println!("\n| Workload | Figure | {} | Times better | Goal |", titles.join(" | "));
        println!("{}|", "|---".repeat(titles.len() + 4));
        for Row { workload, figure, values, ratio, goal } in self.rows {
            let value_of = |contender| values.iter().find(|(own, _)| own == contender).map(|(_, value)| *value);
            let cell = |contender| value_of(contender).map(three_digits).unwrap_or_default();
            let cells = Vec::from_iter(contenders.iter().map(cell));
            let verdict = if ratio >= goal { "" } else { ", MISSED" };
            println!("| `{workload}` | {figure} | {} | {} | {goal}{verdict} |", cells.join(" | "), three_digits(ratio));
        }
        for note in &self.notes {
            println!("\n{note}");
        }
        if self.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

fn three_digits(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
