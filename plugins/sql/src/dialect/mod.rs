//! All that differs by database. To add one, implement [`Dialect`] in a new folder of `dialects`.

mod comparisons;
mod renderer;
mod traits;
mod type_names;

pub use comparisons::Comparisons;
pub use renderer::{Renderer, is_text_type};
pub use traits::{
    Catalogue, DefaultForm, Dialect, InternalTypes, MAX_IDLE_TRANSACTION_SECONDS, Statements, Types, Values, joined,
    texts,
};
pub use type_names::{DeclaredType, FieldType, SourceColumn, standard_number_type};
