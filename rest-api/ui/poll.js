/**
 * Runs `step` repeatedly, with a pause after each run, and not while the tab is hidden.
 * @param {() => Promise<void>} step It must handle its own errors.
 * @param {() => number} pauseMs
 * @param {AbortSignal} [signal]
 */
export async function poll(step, pauseMs, signal) {
  while (!signal?.aborted) {
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true, signal }));
    } else {
      await step();
      await new Promise((resolve) => setTimeout(resolve, pauseMs()));
    }
  }
}
