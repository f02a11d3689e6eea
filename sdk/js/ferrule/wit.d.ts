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
  export interface Request {
    method: string;
    url: string;
    headers: [string, string][];
    body: Uint8Array;
  }
  export interface Response {
    status: number;
    headers: [string, string][];
    body: Uint8Array;
  }
  export function send(request: Request, timeoutMs: number): Response;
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

declare module 'ferrule:plugin/scratch@0.1.0' {
  export class ScratchFile {
    static create(): ScratchFile;
    write(position: bigint, data: Uint8Array): void;
    read(position: bigint, len: number): Uint8Array;
    [Symbol.dispose](): void;
  }
}

declare module 'ferrule:plugin/requests@0.1.0' {
  import type { Request, Response } from 'ferrule:plugin/http@0.1.0';
  import type { ScratchFile } from 'ferrule:plugin/scratch@0.1.0';
  export interface StoredBody {
    file: ScratchFile;
    pieces: [bigint, number][];
  }
  type Outcome =
    { tag: 'ok'; val: Response } | { tag: 'err'; val: { kind: import('./errors.js').IoErrorKind; message: string } };
  export function setTls(options: { verification: string; roots?: string; identity?: string }): void;
  export function start(request: Request, stored: StoredBody | undefined, timeoutMs: number): bigint;
  export function take(timeoutMs: number): [bigint, Outcome] | undefined;
  export function cancel(number: bigint): void;
}

declare module 'ferrule:plugin/dns@0.1.0' {
  export function services(name: string, timeoutMs: number): [string, number][];
  export function texts(name: string, timeoutMs: number): string[];
}

declare module 'ferrule:plugin/aws@0.1.0' {
  export interface Login {
    key?: { id: string; secret: string; sessionToken?: string };
    profile?: string;
    role?: { arn: string; sessionName: string; externalId?: string };
    region: string;
    service: string;
  }
  export function sign(login: Login, method: string, url: string, headers: [string, string][]): [string, string][];
}

declare module 'ferrule:plugin/zstd@0.1.0' {
  export function compress(data: Uint8Array, level: number): Uint8Array;
  export function decompress(data: Uint8Array): Uint8Array;
}

declare module 'ferrule:plugin/sink-control@0.1.0' {
  export function reason(): 'scheduled' | 'replay' | 'ending';
  export function requestFlush(withinMs: number): void;
  export function requestRestart(note: string): void;
  export function restartNote(): string | undefined;
}
