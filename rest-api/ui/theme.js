// The choice of light or dark, which the browser remembers.

const STORAGE_KEY = 'ferrule.theme';

/** Returns null if the browser's settings forbid storage. */
function storage() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

/** @param {HTMLSelectElement} select */
export function setUpThemePicker(select) {
  select.value = storage()?.getItem(STORAGE_KEY) ?? 'system';
  document.documentElement.dataset.theme = select.value;
  select.onchange = () => {
    document.documentElement.dataset.theme = select.value;
    storage()?.setItem(STORAGE_KEY, select.value);
  };
}
