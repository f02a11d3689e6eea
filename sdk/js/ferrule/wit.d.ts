// What the SDK uses of the contract's imports, as jco maps them. `wit/` documents each.

declare module 'ferrule:plugin/runtime@0.1.0' {
  export function log(level: 'error' | 'warn' | 'info' | 'debug' | 'trace', message: string): void;
  export function count(name: string, amount: bigint): void;
  export function report(progress: { phase: string; done?: bigint; total?: bigint; lagMs?: bigint }): void;
  export function wait(ms: number): void;
  export function retryAfter(ms: number): void;
  export function isStopping(): boolean;
}

declare module 'ferrule:plugin/gauges@0.1.0' {
  export function set(name: string, subject: string, value: number): void;
}

declare module 'ferrule:plugin/files@0.1.0' {
  export interface FileStatus {
    size: bigint;
    identity: [bigint, bigint];
  }
  export class File {
    static open(path: string, mode: 'read' | 'append'): File;
    read(position: bigint, len: number): Uint8Array;
    append(data: Uint8Array, ifSize: bigint | undefined): boolean;
    sync(): void;
    status(): FileStatus;
    [Symbol.dispose](): void;
  }
  export function status(path: string): FileStatus;
  export function waitForChange(path: string, timeoutMs: number): void;
}

declare module 'ferrule:plugin/tcp@0.1.0' {
  export class Connection {
    static connect(host: string, port: number, timeoutMs: number): Connection;
    startTls(options: { verification: string; roots?: string; identity?: string }, timeoutMs: number): void;
    read(len: number, timeoutMs: number): Uint8Array;
    write(data: Uint8Array, timeoutMs: number): void;
    [Symbol.dispose](): void;
  }
}

declare module 'ferrule:plugin/http@0.1.0' {
  export function send(
    request: { method: string; url: string; headers: [string, string][]; body: Uint8Array },
    timeoutMs: number,
  ): { status: number; headers: [string, string][]; body: Uint8Array };
}

declare module 'ferrule:plugin/positions@0.1.0' {
  export function get(partition: string): { offset: string; state: [string, Uint8Array][]; stale: boolean } | undefined;
}

declare module 'ferrule:plugin/subscription@0.1.0' {
  export function group(): string | undefined;
  export function topicIdentity(topic: string): string | undefined;
  export function partitionCount(topic: string): number | undefined;
}

declare module 'ferrule:plugin/schema-registry@0.1.0' {
  export interface RegisteredSchema {
    id: bigint;
    version?: number;
    format: string;
    text: string;
    references: [string, string][];
  }
  export function writerSchema(
    topic: string,
    recordName: string | undefined,
    format: string,
    text: string,
  ): RegisteredSchema;
  export function byId(id: bigint): RegisteredSchema;
  export function readerSchema(topic: string, recordName: string | undefined, id: bigint): RegisteredSchema;
}
