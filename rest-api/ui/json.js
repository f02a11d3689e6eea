// JSON whose numbers keep every digit.

const { rawJSON, isRawJSON } = /** @type {{rawJSON(text: string): unknown, isRawJSON(value: unknown): boolean}} */ (
  /** @type {unknown} */ (JSON)
);

export const canKeepDigits = Boolean(rawJSON);

/**
 * A number that would be written back differently stays as its text, which `JSON.stringify` writes as it is.
 * @param {string} text
 */
export function parseExact(text) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    typeof value === 'number' && context && String(value) !== context.source ? rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

/** @param {unknown} number A number as `parseExact` returns it. */
export const digits = (number) => JSON.stringify(number);

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2);

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isObject = (value) =>
  typeof value === 'object' && value !== null && !Array.isArray(value) && !isRawJSON(value);
