// Joins the plugin, the SDK and any packages from npm into the one module that jco takes.

import { SourceMap } from 'node:module';

/** The engine knows no source maps, so the bundle ends with the place that each part of its lines came from. */
const listPlaces = {
  name: 'list-places',
  /** @type {(options: unknown, bundle: Record<string, { code: string, map: any }>) => void} */
  generateBundle(_options, bundle) {
    const chunk = bundle['plugin.js'];
    const map = new SourceMap(JSON.parse(chunk.map.toString()));
    const places = chunk.code.split('\n').map((text, line) => {
      /** @type {[number, string][]} */
      const starts = [];
      for (let column = 0; column < text.length; column++) {
        const entry = map.findEntry(line, column);
        if (!('originalSource' in entry)) continue;
        const place = `${entry.originalSource.replace(/^\.\.\//, '')}:${entry.originalLine + 1}`;
        if (place !== starts.at(-1)?.[1]) starts.push([column, place]);
      }
      return starts;
    });
    chunk.code += `\nglobalThis.ferrulePlaces = ${JSON.stringify(places)};\n`;
  },
};

export default {
  input: 'exports.js',
  platform: 'neutral',
  resolve: { mainFields: ['module', 'main'] },
  external: [/^ferrule:/],
  plugins: [listPlaces],
  output: { file: '.bundle/plugin.js', codeSplitting: false, sourcemap: 'hidden' },
};
