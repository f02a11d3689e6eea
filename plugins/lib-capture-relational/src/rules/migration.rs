//! What `ferrule migrate` reports about the events of a connector that takes over from Debezium.

use super::event::Rules;

impl Rules {
    /// What the consumers of this version of Debezium would notice.
    pub fn differences(&self, version: Option<&str>) -> Vec<String> {
        let notes = [
            (
                self.is_strict && self.skipped_operations.is_empty(),
                "a truncate is sent, as an event with no key, which a compacted topic refuses. To leave it out, set skipped.operations=t",
            ),
            (
                self.is_strict && self.fails_on_cell_error,
                "a value that cannot be represented stops the task. To send null for it, set event.converting.failure.handling.mode=warn",
            ),
            (
                self.is_strict,
                "tables that would share a topic get one each, and a decimal with no fixed scale keeps its trailing zeros. For Debezium's topics and values, set errors.strict=false",
            ),
            (
                self.is_strict && self.hides_columns(),
                "a hash mask also applies to keys, masked columns have no default, and a mask or a column filter that cannot hold is refused. For Debezium's masks, set errors.strict=false",
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into());
        self.version_differences(version).into_iter().chain(notes).collect()
    }
}

/// A line of the report that says `text` about these columns, if there are any.
pub fn note_columns(names: Vec<String>, text: &str) -> Option<String> {
    const MAX_NAMED: usize = 20;
    let (shown, rest) = names.split_at(names.len().min(MAX_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!names.is_empty()).then(|| format!("{}{more}: {text}", shown.join(", ")))
}
