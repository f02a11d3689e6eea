/** A growable array of bytes. */
export class ByteBuffer {
  bytes = new Uint8Array(4096);
  view = new DataView(this.bytes.buffer);
  length = 0;

  /**
   * Makes room and returns where it starts. This may replace `bytes` and `view`, so read them afterwards.
   * @param {number} size
   */
  extend(size) {
    const start = this.length;
    this.length += size;
    if (this.length > this.bytes.length) {
      const grown = new Uint8Array(Math.max(this.length, 2 * this.bytes.length));
      grown.set(this.bytes);
      this.bytes = grown;
      this.view = new DataView(grown.buffer);
    }
    return start;
  }

  /** @param {Uint8Array} bytes */
  append(bytes) {
    const start = this.extend(bytes.length);
    this.bytes.set(bytes, start);
  }

  finish() {
    return this.bytes.slice(0, this.length);
  }
}
