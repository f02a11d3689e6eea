//! The functions that expressions have besides CEL's standard ones.

use std::panic::AssertUnwindSafe;

use cel::common::types::{CelBool, CelString, DYN_TYPE, STRING_TYPE};
use cel::common::value::CowVal;
use cel::{DeclarationError, Env, ExecutionError};
use fancy_regex::Regex;

/// No user can write this in a name, so it marks the functions that stand in for others.
const PREFIX: char = '#';
pub const REPLACE: &str = "#replace";
/// Nested replacements would otherwise grow a text without bound.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub fn shown(function: &str) -> &str {
    function.trim_start_matches(PREFIX).trim_end_matches(|last: char| last.is_ascii_digit())
}

pub fn environment() -> Result<Env, DeclarationError> {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings)?;
    environment.add_overload("truthy", "truthy", vec![DYN_TYPE], truthy)?;
    environment.add_overload(REPLACE, REPLACE, vec![STRING_TYPE, STRING_TYPE, STRING_TYPE], replace)?;
    let options = cel::RuntimeOptions::default().with_interrupt_check_frequency(1);
    environment.set_options(options);
    Ok(environment)
}

fn text<'a>(argument: &'a CowVal<'_, '_>) -> &'a str {
    argument.downcast_ref::<CelString<'_>>().map_or("", |text| text.inner())
}

/// Takes a value for true or false as Groovy does: null, zero and what is empty are false.
fn truthy<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    Ok(CowVal::owned(CelBool::from(!cel::Value::try_from(arguments[0].as_ref())?.is_zero())))
}

fn replace<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let [whole, old, new] = [0, 1, 2].map(|position| text(&arguments[position]));
    if whole.matches(old).count().saturating_mul(new.len()).saturating_add(whole.len()) > MAX_TEXT_BYTES {
        return Err(ExecutionError::function_error(REPLACE, "the text is too long"));
    }
    Ok(CowVal::owned(CelString::from(whole.replace(old, new))))
}

/// Adds a function of one text that says whether the regex is found in it, and returns its name.
pub fn add_regex(environment: &mut Env, number: usize, regex: Regex) -> Result<String, DeclarationError> {
    let name = format!("{PREFIX}matches{number}");
    let regex = AssertUnwindSafe(regex);
    environment.add_overload_with(&name, &name, vec![STRING_TYPE], move |arguments| {
        let found = AssertUnwindSafe(&regex).is_match(text(&arguments[0]));
        Ok(CowVal::owned(CelBool::from(found.map_err(|error| ExecutionError::function_error("matches", error))?)))
    })?;
    Ok(name)
}
