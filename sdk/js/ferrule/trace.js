// Gives the places in a stack trace as they are in the plugin's own files, and not in the bundle that the build makes.

const FRAME = /^(.*)@.*plugin\.js:(\d+):(\d+)$/;

/**
 * Returns each frame of the plugin and of the SDK, as in `apply@plugin.js:12`.
 * @param {Error} error
 */
export function framesOf(error) {
  /** @type {[number, string][][] | undefined} For each line, rolldown.config.js lists the places that start in it. */
  const places = Reflect.get(globalThis, 'ferrulePlaces');
  return (error.stack ?? '').split('\n').flatMap((frame) => {
    const [, name, line, column] = FRAME.exec(frame) ?? [];
    const started = places?.[Number(line) - 1]?.filter(([start]) => start < Number(column));
    const place = places ? started?.at(-1)?.[1] : line && `plugin.js:${line}`;
    return place ? [`${name}@${place}`] : [];
  });
}
