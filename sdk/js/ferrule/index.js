// Write Ferrule plugins in JavaScript: extend Source, Sink, Transform or Converter, and hand it to `component`.

export * as aws from './aws.js';
export { component } from './component.js';
export { Converter } from './converter.js';
export * as dns from './dns.js';
export { BadConfig, BadRecord, Fatal, IoError, PluginError, Retriable } from './errors.js';
export * as files from './files.js';
export * as http from './http.js';
export { parseJson, toJson } from './json.js';
export { Header, Record } from './record.js';
export * as requests from './requests.js';
export * as runtime from './runtime.js';
export * as schemaRegistry from './schema-registry.js';
export { Schema } from './schema.js';
export { ScratchFile } from './scratch.js';
export * as sinkControl from './sink-control.js';
export { Sink, SinkRecord } from './sink.js';
export { Source, SourceBatch, position } from './source.js';
export * as subscription from './subscription.js';
export * as tcp from './tcp.js';
export { Transform } from './transform.js';
export { CalendarDate, Decimal, TimeOfDay, isObject } from './values.js';
export * as zstd from './zstd.js';

/** @typedef {import("./config.js").Config} Config */
/** @typedef {import("./config.js").Key} Key */
/** @typedef {import("./config.js").Problem} Problem */
/** @typedef {import("./config.js").Settings} Settings */
/** @typedef {import("./plugin.js").Leftover} Leftover */
/** @typedef {import("./sink.js").PartitionOffset} PartitionOffset */
/** @typedef {import("./sink.js").TopicPartition} TopicPartition */
/** @typedef {import("./source.js").FlatJson} FlatJson */
/** @typedef {import("./values.js").Value} Value */
