// Numbers, times and names as people read them.

import { workerNow } from './api.js';

const whole = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const NOTHING = '–';

/** @param {number | null | undefined} number */
export const count = (number) => (typeof number === 'number' ? whole.format(number) : NOTHING);

/** @param {number | null | undefined} number */
export const compact = (number) => (typeof number === 'number' ? short.format(number) : NOTHING);

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {number} bytes */
export const mebibytes = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Math.floor(ms / 1000)} s`;
  if (ms < 7_200_000) return `${Math.floor(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${Math.floor(ms / 3_600_000)} h` : `${Math.floor(ms / 86_400_000)} days`;
}

/** @param {number} time */
export const ago = (time) => (workerNow() - time < 5000 ? 'just now' : `${duration(workerNow() - time)} ago`);

/**
 * Returns the time in the browser's zone, as `2026-01-31 23:59:59`.
 * @param {number} time
 */
export function localTime(time) {
  const shifted = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? String(time) : shifted.toISOString().replace('T', ' ').slice(0, -5);
}

/** @param {string} className */
export const simpleName = (className) => className.slice(className.lastIndexOf('.') + 1);

/**
 * @param {string} text
 * @param {number} limit
 */
export const shorten = (text, limit) => (text.length > limit ? `${text.slice(0, limit)}…` : text);

/** @param {string} text */
export const firstLine = (text) => shorten(text.trim().split('\n', 1)[0], 500);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export const compareNaturally = new Intl.Collator('en', { numeric: true }).compare;

/**
 * @param {string} search
 * @param {(string | undefined)[]} texts
 */
export const matches = (search, ...texts) =>
  texts.some((text) => text?.toLowerCase().includes(search.trim().toLowerCase()));
