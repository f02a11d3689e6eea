//! Catches a name in `MaskField` or `ReplaceField` that nearly matches a field.
//!
//! A field to be masked or excluded may be absent. But it must not leak because the config has its name in another
//! letter case, or as a path without `field.syntax.version=V2`.

use ferrule_model::{Alterations, DataError, Schema};

use super::record::Members;

fn wrong_case(hidden: &str, name: &str, mut alterations: Alterations) -> Result<(), DataError> {
    alterations.allow(format_args!("'{hidden}' does not hide the field '{name}'. Correct its letter case"))
}

fn path_without_v2(hidden: &str, mut alterations: Alterations) -> Result<(), DataError> {
    alterations.allow(format_args!("'{hidden}' does not hide the nested field. Set field.syntax.version=V2"))
}

/// Returns `None` unless the name looks like a path.
fn first_two_names(hidden: &str) -> Option<(&str, &str)> {
    let mut names = hidden.split('.');
    names.next().zip(names.next())
}

pub fn check_schema(hidden: &str, schema: &Schema, alterations: Alterations) -> Result<(), DataError> {
    let find = |name: &str| schema.fields().iter().find(|field| field.name() == name);
    if !alterations.is_strict() || find(hidden).is_some() {
        return Ok(());
    }
    if let Some(field) = schema.fields().iter().find(|field| field.name().eq_ignore_ascii_case(hidden)) {
        return wrong_case(hidden, field.name(), alterations);
    }
    if let Some((outer, inner)) = first_two_names(hidden)
        && find(outer).is_some_and(|outer| outer.schema().fields().iter().any(|field| field.name() == inner))
    {
        return path_without_v2(hidden, alterations);
    }
    Ok(())
}

pub fn check_map(hidden: &str, members: &mut Members<'_>, alterations: Alterations) -> Result<(), DataError> {
    if !alterations.is_strict() || members.get(hidden).is_some() {
        return Ok(());
    }
    if let Some(member) = members.0.iter().find(|member| member.name.eq_ignore_ascii_case(hidden)) {
        return wrong_case(hidden, &member.name, alterations);
    }
    if let Some((outer, inner)) = first_two_names(hidden)
        && let Some(outer) = members.get(outer)
        && outer.members()?.is_some_and(|outer| outer.get(inner).is_some())
    {
        return path_without_v2(hidden, alterations);
    }
    Ok(())
}
