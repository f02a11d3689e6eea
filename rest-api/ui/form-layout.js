// Which keys the form shows, and in which sections.

import { CHAINS, CLASS, CONVERTERS, isConnector, splitList } from './definitions.js';
import { simpleName } from './format.js';

/** @import {KeysByPrefix} from './definitions.js' */
/** @import {Config, Key, Plugin} from './types.js' */

/**
 * @typedef {typeof CHAINS[number]} Chain
 * @typedef {{alias: string, keys: Key[]}} Step
 * @typedef {{title: string, keys: Key[], chain?: Chain, steps?: Step[]}} Section
 */

export const MAIN = 'Main settings';
export const OTHER = 'Other keys';
const MORE = 'More settings of the plugin';
const CONVERSION = 'Converters';

/** @type {Record<string, string>} */
const GROUP_TITLES = {
  Common: 'Tasks and versions',
  'Error Handling': 'Errors and dead letters',
  'Topic Creation': 'Topic creation',
  'Exactly Once Support': 'Exactly-once and offsets',
  'offsets.topic': 'Exactly-once and offsets',
};

/**
 * @param {Plugin[]} plugins
 * @param {(plugin: Plugin) => boolean} isWanted
 */
const classesOf = (plugins, isWanted) => [...new Set(plugins.filter(isWanted).map((plugin) => plugin.class))];

/**
 * @param {Plugin[]} plugins
 * @param {Chain} chain
 */
export const stepClasses = (plugins, chain) =>
  classesOf(plugins, ({ type }) => type === (chain === 'transforms' ? 'transformation' : 'predicate'));

/**
 * Returns an alias for a new transform or predicate, such as `maskField`, or `maskField2` if that is taken.
 * @param {string} className
 * @param {string[]} taken
 */
export function unusedAlias(className, taken) {
  const stem = simpleName(className)
    .replace(/\$.*/, '')
    .replace(/^./, (first) => first.toLowerCase());
  let alias = stem;
  for (let number = 2; taken.includes(alias); number++) alias = `${stem}${number}`;
  return alias;
}

/**
 * @param {object} input
 * @param {Config} input.config
 * @param {KeysByPrefix} input.keys
 * @param {Plugin[]} input.plugins
 * @param {Set<string>} input.pinned Keys that were set when the form opened, or were added by name. They keep their place when emptied.
 * @returns {Section[]}
 */
export function layOut({ config, keys, plugins, pinned }) {
  /** @param {string} prefix */
  const under = (prefix) => {
    const found = keys.get(prefix);
    return Array.isArray(found) ? found : [];
  };
  const placed = new Set();

  /**
   * Returns those of the keys that no section has yet, so that each key is shown once.
   * @param {Key[]} wanted
   */
  function place(wanted) {
    const unplaced = [];
    for (const key of wanted) {
      if (!placed.has(key.name)) unplaced.push(key);
      placed.add(key.name);
    }
    return unplaced;
  }

  const defined = under('');

  /** @param {string} name */
  function converter(name) {
    const choices = classesOf(
      plugins,
      ({ type }) => type === (name === 'header.converter' ? 'header_converter' : 'converter'),
    );
    const own = {
      documentation: "Replaces the worker's converter, together with its options.",
      name,
      type: 'CLASS',
      choices,
    };
    return [own, ...under(`${name}.`), ...defined.filter((key) => key.name.startsWith(`${name}.`))];
  }

  /** @type {(chain: Chain, alias: string) => Step} */
  function step(chain, alias) {
    const prefix = `${chain}.${alias}.`;
    const type = { name: `${prefix}type`, type: 'CLASS', required: true, choices: stepClasses(plugins, chain) };
    const condition = [
      {
        name: `${prefix}predicate`,
        type: 'STRING',
        choices: splitList(config.predicates),
        documentation: 'The alias of the predicate that picks the records.',
      },
      {
        name: `${prefix}negate`,
        type: 'BOOLEAN',
        default_value: 'false',
        documentation: 'Whether it picks those that do not match.',
      },
    ];
    return {
      alias,
      keys: place([type, ...under(prefix), ...(chain === 'transforms' && config.predicates ? condition : [])]),
    };
  }

  const identity = place([
    { name: 'name', type: 'STRING', required: true, documentation: 'Names the connector, and its offsets.' },
    { name: CLASS, type: 'CLASS', required: true, choices: classesOf(plugins, isConnector) },
  ]);
  const conversion = { title: CONVERSION, keys: place(CONVERTERS.flatMap(converter)) };
  const chains = CHAINS.map((chain) => ({
    title: chain === 'transforms' ? 'Transforms' : 'Predicates',
    chain,
    keys: place(defined.filter((key) => key.name === chain)),
    steps: splitList(config[chain]).map((alias) => step(chain, alias)),
  }));
  const main = place(
    defined.filter(
      (key) =>
        key.required || key.importance === 'HIGH' || (key.own && (pinned.has(key.name) || key.name.endsWith('.port'))),
    ),
  );
  const groups = Map.groupBy(place(defined), ({ own, group }) =>
    own ? MORE : (GROUP_TITLES[group ?? 'Common'] ?? group),
  );
  const unknown = place([...pinned, ...Object.keys(config)].map((name) => ({ name, type: 'STRING' })));
  const grouped = [...groups].map(([title, keys]) => ({ title, keys }));
  return [
    { title: MAIN, keys: [...identity, ...main] },
    ...grouped.filter(({ title }) => title === MORE),
    conversion,
    ...chains,
    ...grouped.filter(({ title }) => title !== MORE),
    { title: OTHER, keys: unknown },
  ];
}
