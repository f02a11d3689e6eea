//! The README's chart: a panel for each figure, with a bar for each workload.

use std::fmt::Write;

const TITLES: [[&str; 2]; 3] = [
    ["Records a second", "times those of tuned Connect"],
    ["CPU per record", "times less than tuned Connect"],
    ["Peak memory", "times less than Connect as installed"],
];
const NAMES_WIDTH: f64 = 140.0;
const PANEL_WIDTH: f64 = 240.0;
const LONGEST_BAR: f64 = 185.0;
const TOP: usize = 56;
const LINE: usize = 26;

/// Each workload has its ratios for rate, CPU and memory, where they are measured.
pub fn svg(workloads: &[(&str, [Option<f64>; 3])]) -> String {
    let width = NAMES_WIDTH + 3.0 * PANEL_WIDTH;
    let bottom = TOP + workloads.len() * LINE;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{}' font-family='sans-serif' font-size='12' \
         fill='#1f2328'>\n<rect width='100%' height='100%' fill='#fff'/>\n",
        bottom + 26
    );
    let mut add = |element: String| _ = writeln!(svg, "{element}");
    let text = |x: f64, y: usize, style: &str, words: &str| format!("<text x='{x:.0}' y='{y}' {style}>{words}</text>");
    for (at, (name, _)) in workloads.iter().enumerate() {
        add(text(NAMES_WIDTH - 10.0, TOP + at * LINE + 14, "text-anchor='end'", name));
    }
    for (figure, [title, unit]) in TITLES.into_iter().enumerate() {
        let left = NAMES_WIDTH + figure as f64 * PANEL_WIDTH;
        let scale = LONGEST_BAR / workloads.iter().filter_map(|(_, ratios)| ratios[figure]).fold(1.0, f64::max);
        add(text(left, 22, "font-size='14' font-weight='bold'", title));
        add(text(left, 40, "fill='#59636e'", unit));
        for (at, (_, ratios)) in workloads.iter().enumerate() {
            let Some(ratio) = ratios[figure] else { continue };
            let y = TOP + at * LINE;
            let length = ratio * scale;
            add(format!("<rect x='{left}' y='{y}' width='{length:.1}' height='18' fill='#5b9bd5'/>"));
            add(text(left + length + 5.0, y + 14, "", &format!("{ratio:.1}")));
        }
        add(format!("<path d='M{:.1} {}V{bottom}' stroke='#1f2328' stroke-dasharray='3'/>", left + scale, TOP - 6));
        add(text(left + scale, bottom + 14, "text-anchor='middle' fill='#59636e'", "Connect"));
    }
    svg + "</svg>\n"
}
