// Lines over time, drawn in a box of 100 by 100 that the style sheet stretches.

import { h, svg } from './dom.js';
import { compact, count, duration, localTime } from './format.js';
import { HISTORY_MS } from './live.js';

/** @import {Sample} from './live.js' */
/** @typedef {'read' | 'written' | 'lag'} Series */

const BOX = { viewBox: '0 0 100 100', preserveAspectRatio: 'none' };
const SHORTEST_SPAN_MS = 60_000;
/** A line is broken where two samples are further apart than this. */
const GAP_MS = 25_000;

/**
 * Returns a round number a little above the highest value.
 * @param {number} highest
 */
function axisTop(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return unit * ([2, 3, 4, 6, 8, 10].find((step) => step * unit >= highest * 1.05) ?? 12);
}

/**
 * @param {Sample[]} samples At least one.
 * @param {Series[]} series
 */
function axesFor(samples, series) {
  const end = samples[samples.length - 1].time;
  const spanMs = Math.min(Math.max(end - samples[0].time, SHORTEST_SPAN_MS), HISTORY_MS);
  const top = axisTop(Math.max(...samples.flatMap((sample) => series.map((name) => sample[name] ?? 0))));
  return {
    spanMs,
    top,
    x: (/** @type {number} */ time) => 100 - (100 * (end - time)) / spanMs,
    y: (/** @type {number} */ value) => 100 - (100 * value) / top,
  };
}

/**
 * @param {Sample[]} samples
 * @param {Series} name
 * @param {ReturnType<typeof axesFor>} axes
 */
function line(samples, name, { x, y }) {
  /** @type {[string, string][][]} */
  const runs = [];
  samples.forEach((sample, index) => {
    const value = sample[name];
    const before = samples[index - 1];
    if (value === null) return;
    if (!before || before[name] === null || sample.time - before.time > GAP_MS) runs.push([]);
    runs[runs.length - 1].push([x(sample.time).toFixed(2), y(value).toFixed(2)]);
  });
  const stroke = runs.map((run) => `M${run.join('L')}h0`);
  const area = runs.map((run) => `M${run[0][0]},100L${run.join('L')}V100Z`);
  return svg(
    'g',
    { class: name },
    svg('path', { class: 'area', d: area.join('') }),
    svg('path', { class: 'line', d: stroke.join('') }),
  );
}

/**
 * @param {Sample[]} samples
 * @param {Series} name
 */
export const sparkline = (samples, name) =>
  svg(
    'svg',
    { ...BOX, class: 'sparkline', 'aria-hidden': 'true' },
    svg('path', { class: 'grid', d: 'M0,100H100' }),
    line(samples, name, axesFor(samples, [name])),
  );

/**
 * @param {string} label
 * @param {Sample[]} samples
 * @param {Series[]} series
 */
export function chart(label, samples, series) {
  const axes = axesFor(samples, series);
  /** @param {Sample} sample */
  const reading = (sample) => series.map((name) => `${name} ${count(sample[name])}`).join(', ');
  const tooltips = samples.slice(1).map((sample, index) => {
    const from = axes.x(samples[index].time);
    const box = { 'data-key': sample.time, x: from, width: Math.max(axes.x(sample.time) - from, 0), height: 100 };
    return svg('rect', box, svg('title', {}, `${localTime(sample.time)}: ${reading(sample)}`));
  });
  return h(
    'div',
    { class: 'chart', role: 'img', 'aria-label': `${label}, now ${reading(samples[samples.length - 1])}` },
    h(
      'div',
      { class: 'y-axis' },
      [axes.top, axes.top / 2, 0].map((value) => h('span', {}, compact(value))),
    ),
    svg(
      'svg',
      BOX,
      svg('path', { class: 'grid', d: 'M0,0H100M0,50H100M0,100H100' }),
      series.map((name) => line(samples, name, axes)),
      tooltips,
    ),
    h('div', { class: 'x-axis' }, h('span', {}, `${duration(axes.spanMs)} ago`), h('span', {}, 'now')),
  );
}
