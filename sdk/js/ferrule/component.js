// Serves the component's exports from the plugins' classes.

import { log } from 'ferrule:plugin/runtime@0.1.0';

import { describeKey, readConfig } from './config.js';
import { Converter, ConverterTask } from './converter.js';
import { PluginError } from './errors.js';
import { parseJson } from './json.js';
import { synchronous } from './plugin.js';
import { Sink, SinkTask } from './sink.js';
import { Source, SourceTask } from './source.js';
import { framesOf } from './trace.js';
import { Transform, TransformTask } from './transform.js';
/** @import { Config, Settings } from "./config.js" */
/** @import { Plugin } from "./plugin.js" */
/** @import { Origins, PartitionOffset, TopicPartition } from "./sink.js" */
/** @import { Batch } from "./wire.js" */

/** @typedef {Omit<typeof Plugin, "prototype"> & (new (config: Config, role: any) => Plugin)} PluginClass */
/** @typedef {[string, string][]} Pairs */
/** @typedef {(name: string) => any} Find Returns the class of that name. The worker knows its kind. */

const KINDS = [
  { kind: 'source', base: Source, methods: ['poll'] },
  { kind: 'sink', base: Sink, methods: ['put', 'flush'] },
  { kind: 'transform', base: Transform, methods: ['apply'] },
  { kind: 'converter', base: Converter, methods: ['write', 'read'] },
];

/** @type {Map<string, PluginClass>} */
let byName = new Map();
/** @type {Find} */
const find = (name) => byName.get(name);
/** @param {string} text */
const logTrace = (text) => log('trace', text);

/** The project's `exports.js` adds this, `converter` and `leftovers` to what `plugin.js` exports. */
export const advice = exportCalls({
  /** @type {(name: string, config: Pairs) => unknown} */
  warnings: (name, config) => find(name).warnings(readConfig(find(name).keys, config)),
});

export const converter = exportCalls(converterExports());

export const leftovers = exportCalls({
  /** @type {(name: string, config: Pairs) => unknown} */
  find: (name, config) => find(name).leftovers(readConfig(find(name).keys, config)),
  /** @type {(name: string, config: Pairs, chosen: object[]) => unknown} */
  remove: (name, config, chosen) => find(name).removeLeftovers(readConfig(find(name).keys, config), chosen),
});

/**
 * Makes what `plugin.js` must export. A component may hold several plugins. A mistake in one fails the build.
 * @param {PluginClass[]} classes
 */
export function component(...classes) {
  const descriptions = classes.map(describe).filter(({ kind }) => kind !== 'converter');
  byName = new Map(classes.map((found) => [found.className, found]));
  if (byName.size < classes.length) throw new TypeError('two plugins have the same className');
  const { source, signals, transactions } = sourceExports();
  return {
    plugin: exportCalls({ describe: () => descriptions, ...pluginExports() }),
    source: exportCalls(source),
    signals: exportCalls(signals),
    transactions: exportCalls(transactions),
    sink: exportCalls(sinkExports()),
    transform: exportCalls(transformExports()),
  };
}

/** @param {PluginClass} found */
function describe(found) {
  const pluginKind = KINDS.find(({ base }) => found.prototype instanceof base);
  if (!pluginKind) throw new TypeError(`${found.name} must extend Source, Sink, Transform or Converter`);
  if (!found.className || !found.version) throw new TypeError(`${found.name} must have a static className and version`);
  for (const method of pluginKind.methods) {
    if (found.prototype[method] === Reflect.get(pluginKind.base.prototype, method)) {
      throw new TypeError(`${found.name} must define ${method} as a method`);
    }
  }
  return { class: found.className, kind: pluginKind.kind, version: found.version, keys: found.keys.map(describeKey) };
}

/**
 * Hands a PluginError to the worker. Any other error is printed, and traps.
 * @param {{ [name: string]: (...parameters: any[]) => unknown }} functions
 */
function exportCalls(functions) {
  /** @type {(call: Function) => (...parameters: unknown[]) => unknown} */
  const wrap =
    (call) =>
    (...parameters) => {
      try {
        return synchronous(call(...parameters));
      } catch (error) {
        if (error instanceof PluginError) throw { payload: { kind: error.errorKind, message: error.message } };
        // The engine would print the places in the bundle.
        const trace = [String(error), ...(error instanceof Error ? framesOf(error) : [])].join('\n  ');
        console.error(`uncaught ${trace}`);
        // jco turns anything thrown into the contract's error by reading its `payload`. To trap, that read must throw.
        throw Object.defineProperty(new Error(String(error), { cause: error }), 'payload', {
          get() {
            throw 'the plugin has crashed';
          },
        });
      }
    };
  return Object.fromEntries(Object.entries(functions).map(([name, call]) => [name, wrap(call)]));
}

/**
 * @param {PluginClass} found
 * @param {Pairs} config
 * @param {string} role A sink's consumer group, or the part of a record that a converter is for.
 * @returns {any}
 */
function start(found, config, role = '') {
  return new found(readConfig(found.keys, config), role);
}

/**
 * Logs a PluginError, because the contract gives `stop` no way to fail.
 * @param {Source | Sink} task
 */
function stop(task) {
  try {
    synchronous(task.stop());
  } catch (error) {
    if (!(error instanceof PluginError)) throw error;
    log('warn', `while stopping: ${error.message}`);
  }
}

function pluginExports() {
  return {
    /** @type {(name: string, config: Pairs) => unknown} */
    validate(name, config) {
      try {
        return synchronous(find(name).validate(readConfig(find(name).keys, config)));
      } catch (error) {
        if (!(error instanceof PluginError)) throw error;
        return [{ key: 'connector.class', message: error.message }];
      }
    },
    /** @type {(name: string, config: Pairs, maxTasks: number) => Pairs[]} */
    taskConfigs(name, config, maxTasks) {
      /** @type {Settings[]} */
      const tasks = synchronous(find(name).taskConfigs(Object.fromEntries(config), maxTasks));
      return tasks.map((settings) => Object.entries(settings).map(([key, value]) => [key, String(value)]));
    },
  };
}

function sourceExports() {
  /** @type {SourceTask} */
  let task;
  /** @type {(change: { partition?: string, offset?: string }) => { partition: any, offset: any }} */
  const parse = (change) => ({
    partition: parseJson(change.partition ?? 'null'),
    offset: parseJson(change.offset ?? 'null'),
  });
  const source = {
    /** @type {(name: string, config: Pairs) => void} */
    start(name, config) {
      task = new SourceTask(start(find(name), config));
    },
    poll: (/** @type {number} */ maxRecords) => task.poll(maxRecords),
    /** @param {{ partition: string, offset: string }[]} offsets */
    durable(offsets) {
      for (const { partition, offset } of offsets.map(parse)) synchronous(task.source.durable(partition, offset));
    },
    keepAlive: () => task.source.keepAlive(),
    stop: () => stop(task.source),
    /** @type {(name: string, config: Pairs, changes: { partition?: string, offset?: string }[]) => boolean} */
    alterOffsets: (name, config, changes) =>
      find(name).alterOffsets(readConfig(find(name).keys, config), changes.map(parse)),
  };
  const signals = { signal: (/** @type {string} */ signal) => task.source.signal(parseJson(signal)) };
  /** @param {string} name */
  const supported = (name) => ({ exactlyOnce: find(name).exactlyOnce, boundaries: find(name).setsBoundaries });
  return { source, signals, transactions: { supported } };
}

function sinkExports() {
  /** @type {SinkTask} */
  let task;
  return {
    /** @type {(name: string, config: Pairs, group: string) => void} */
    start(name, config, group) {
      task = new SinkTask(start(find(name), config, group));
    },
    keepsPositions: () => /** @type {typeof Sink} */ (task.sink.constructor).keepsPositions,
    open: (/** @type {TopicPartition[]} */ partitions) => task.sink.open(partitions) ?? [],
    /** @type {(batch: Batch, origins: Origins) => unknown} */
    put: (batch, origins) => task.put(batch, origins),
    /** @param {PartitionOffset[]} current */
    flush(current) {
      const durable = synchronous(task.sink.flush(current));
      if (!Array.isArray(durable)) throw new TypeError('flush must return the offsets that are durable');
      return durable;
    },
    close: (/** @type {TopicPartition[]} */ partitions) => task.sink.close(partitions),
    keepAlive: () => task.sink.keepAlive(),
    stop: () => stop(task.sink),
    /** @type {(name: string, config: Pairs, changes: object[]) => boolean} */
    alterOffsets: (name, config, changes) => find(name).alterOffsets(readConfig(find(name).keys, config), changes),
  };
}

function transformExports() {
  /** @type {TransformTask} */
  let task;
  return {
    /** @type {(name: string, config: Pairs) => void} */
    start(name, config) {
      task = new TransformTask(start(find(name), config), logTrace);
    },
    apply: (/** @type {Batch} */ batch) => task.apply(batch),
  };
}

function converterExports() {
  /** @type {ConverterTask} */
  let task;
  return {
    describe() {
      const converters = [...byName.values()].filter((found) => found.prototype instanceof Converter);
      return converters.map((found) => ({ ...describe(found), usesRegistry: find(found.className).usesRegistry }));
    },
    /** @type {(name: string, config: Pairs, part: string) => void} */
    start(name, config, part) {
      task = new ConverterTask(start(find(name), config, part), logTrace);
    },
    toTopic: (/** @type {Batch} */ batch) => task.toTopic(batch),
    fromTopic: (/** @type {Batch} */ batch) => task.fromTopic(batch),
  };
}
