// The shapes of the API's answers. Only the type checker reads this file.

/**
 * @typedef {Record<string, string>} Config
 * @typedef {number | {rawJSON: string}} Int64 Show it with `digits`, since it may not fit a number.
 * @typedef {string | null | {base64: string}} Bytes
 *
 * @typedef {object} Session
 * @property {string | null} user
 * @property {'admin' | 'readonly'} access
 * @property {string} version
 * @property {string} worker_id
 * @property {'standalone' | 'cluster'} mode
 *
 * @typedef {{topic: string | null, partition: number | null, offset: Int64 | null}} Origin
 * @typedef {{stage: string, class: string | null, message: string}} Failure
 * @typedef {{name: string, state: string, done: number | null, total: number | null}} TaskPart
 *
 * @typedef {object} Task A task that is not running, or whose worker does not answer, lacks the optional members.
 * @property {number} id
 * @property {string | null} worker_id
 * @property {string} state
 * @property {string | null} cause
 * @property {string | null} [waiting_on]
 * @property {string | null} [bottleneck]
 * @property {number | null} [last_progress]
 * @property {{records_read: number, records_written: number}} [rates]
 * @property {{records: number | null, ms: number | null, partitions: PartitionLag[]}} [lag]
 * @property {Record<string, number>} [counters]
 * @property {{name: string, subject: string, value: number}[]} [gauges]
 * @property {number} [cpu_ms]
 * @property {number} [plugin_memory_bytes]
 * @property {{phase: string, done: number | null, total: number | null} | null} [reported]
 * @property {TaskPart[]} [parts]
 * @property {(Origin & Failure) | null} [failed_record]
 * @property {number | null} [restart_at]
 *
 * @typedef {{topic: string, partition: number, records: number}} PartitionLag
 *
 * @typedef {object} Progress
 * @property {string} name
 * @property {string} state
 * @property {'source' | 'sink' | 'unknown'} type
 * @property {string} class
 * @property {string | null} cause
 * @property {Task[]} tasks
 *
 * @typedef {object} Key
 * @property {string} name
 * @property {string} type
 * @property {boolean} [required]
 * @property {string | null} [default_value]
 * @property {string} [importance]
 * @property {string} [documentation]
 * @property {string | null} [group]
 * @property {string[]} [choices]
 * @property {'host' | 'url' | 'read' | 'write' | null} [grant]
 * @property {boolean} [own]
 *
 * @typedef {{class: string, type: string, version: string}} Plugin
 * @typedef {Plugin & {file: string | null, keys: Key[]}} Definition
 * @typedef {{worker_id: string, path: string, state: string, error: string | null, plugins: Plugin[]}} PluginFile
 * @typedef {{plugin: string, kind: 'host' | 'read' | 'write' | 'console', target: string | null}} Grant
 * @typedef {{key: string, from: string | null, to: string | null}} Change
 * @typedef {{key: string | null, message: string}} Finding
 *
 * @typedef {object} ConfigPlan
 * @property {'create' | 'update' | 'none'} action
 * @property {Change[]} changes
 * @property {Finding[]} errors
 * @property {Finding[]} warnings
 * @property {Grant[]} grants
 * @property {string[]} unknown_keys
 *
 * @typedef {object} Revision
 * @property {number} revision
 * @property {number | null} time
 * @property {string | null} user
 * @property {'rest' | 'file' | 'rollback' | 'unknown'} via
 * @property {Change[]} changes
 * @property {Config} config
 *
 * @typedef {object} TopicRecord
 * @property {number} partition
 * @property {Int64} offset
 * @property {number | null} timestamp
 * @property {Bytes} key
 * @property {Bytes} value
 * @property {{key: string, value: Bytes}[]} headers
 *
 * @typedef {{name: string, partitions: number}} Topic
 * @typedef {{partition: number, start_offset: Int64, end_offset: Int64}} Bounds
 * @typedef {{partitions: Bounds[], records: TopicRecord[], decode_error?: string}} TopicPage
 * @typedef {{replayed: boolean, discarded: boolean, inherited: boolean}} Handling
 * @typedef {TopicRecord & Handling & {origin: Origin, cause: Failure}} DeadLetter
 * @typedef {{partition: number, offset: Int64}} Position
 * @typedef {{topic: string, dead_letters: DeadLetter[], unattributed: number, next: Position | null}} DeadLetterPage
 * @typedef {{partition: Record<string, unknown>, offset: Record<string, unknown> | null}} OffsetEntry
 * @typedef {{topic: string, key: unknown, value: unknown, headers: unknown[]}} PreviewRecord
 * @typedef {{step: string, records: PreviewRecord[], error?: string}} PreviewStep
 *
 * @typedef {object} Difference
 * @property {string} kind
 * @property {string} table
 * @property {Record<string, string>} key
 * @property {string[]} details
 * @property {boolean} repaired
 *
 * @typedef {object} Verification
 * @property {string} source
 * @property {boolean} repair
 * @property {'running' | 'finished' | 'failed' | 'cancelled'} state
 * @property {number} started_at
 * @property {number | null} ended_at
 * @property {string | null} cause
 * @property {string | null} current_table
 * @property {number} estimated_rows
 * @property {Record<string, number>} counts
 * @property {Difference[]} differences
 * @property {{table: string, message: string}[]} notes
 *
 * @typedef {object} Worker
 * @property {string} worker_id
 * @property {string} url
 * @property {boolean} leader
 * @property {string | null} unreachable
 * @property {string[]} connectors
 * @property {{connector: string, task: number}[]} tasks
 * @property {unknown[]} plugins
 */

export {};
