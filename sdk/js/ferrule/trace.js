// Gives the places in a stack trace as they are in the plugin's own files, and not in the bundle that the build makes.

const FRAME = /^(.*)@.*plugin\.js:(\d+):\d+$/;

/**
 * Returns each frame of the plugin and of the SDK, as in `apply@plugin.js:12`.
 * @param {Error} error
 */
export function framesOf(error) {
  /** @type {string[] | undefined} rolldown.config.js lists the file and line of each of the bundle's lines. */
  const places = Reflect.get(globalThis, 'ferrulePlaces');
  return (error.stack ?? '').split('\n').flatMap((frame) => {
    const [, name, line] = FRAME.exec(frame) ?? [];
    const place = places ? places[Number(line) - 1] : line && `plugin.js:${line}`;
    return place ? [`${name}@${place}`] : [];
  });
}
