/**
 * Runs `step` again and again, one at a time, and not while the tab is hidden.
 * @param {() => Promise<void>} step Handles its own errors.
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
