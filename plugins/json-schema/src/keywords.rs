//! Finds the constraints of a schema that the converter does not check.

use ferrule_sdk::prelude::*;

/// Types, required properties and unknown properties are checked by reading a value.
const UNCHECKED: [&str; 26] = [
    "additionalItems",
    "const",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "if",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "pattern",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "uniqueItems",
];

pub fn first_unchecked(schema: &Json) -> Option<&str> {
    if let Json::Array(schemas) = schema {
        return schemas.iter().find_map(first_unchecked);
    }
    schema.as_object()?.iter().find_map(|(keyword, value)| match keyword.as_str() {
        "properties" | "definitions" | "$defs" => value.as_object()?.values().find_map(first_unchecked),
        "items" | "additionalProperties" | "oneOf" | "anyOf" | "allOf" => first_unchecked(value),
        other => UNCHECKED.contains(&other).then_some(other),
    })
}
