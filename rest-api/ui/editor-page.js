// Creating and editing a connector, in a form or as JSON.

import { get, path, send } from './api.js';
import { configForm } from './config-form.js';
import { readConfig } from './config-json.js';
import { CLASS, listPlugins } from './definitions.js';
import { confirmAction } from './dialog.js';
import { h, patch } from './dom.js';
import { Draft } from './draft.js';
import { pretty } from './json.js';
import { refresh } from './live.js';
import { notify } from './notices.js';
import { previewPanel } from './preview.js';
import { findingList, review, validationBadge } from './review.js';
import { guardUnsavedWork, navigate } from './router.js';
import { hideSecrets } from './secrets.js';
import { button, checkbox, empty, href, pageHeading } from './widgets.js';

/** @import {Page, View} from './router.js' */
/** @import {Config} from './types.js' */

const EXAMPLE = pretty({ name: 'orders', config: { [CLASS]: 'ferrule.DatagenConnector', topic: 'orders' } });

/**
 * @param {Draft} draft
 * @param {Config} loaded The config that the editor began with. The worker refuses the edit if it has another by now.
 */
async function store({ config, isNew }, loaded) {
  if (isNew) {
    const { name } = await send('POST', 'connectors', { name: config.name, config });
    notify(`Created ${name}.`);
    return name;
  }
  await send('POST', path`ferrule/v1/connectors/${config.name}/edit`, { from: loaded, to: config });
  notify(`Saved ${config.name}.`);
  return config.name;
}

/**
 * @param {View} view
 * @param {Config} config
 * @param {string | null} fixedName Null for a new connector.
 */
async function editor({ root, signal }, config, fixedName) {
  const title = fixedName === null ? 'New connector' : `Edit ${fixedName}`;
  const verb = fixedName === null ? 'Create' : 'Save';
  patch(root, pageHeading(title), empty('Loading the plugin. The first time, this takes some seconds.'));
  const loaded = { ...config };
  const draft = new Draft(config, fixedName === null, signal);
  const [plugins] = await Promise.all([listPlugins(), draft.loadKeys()]);
  signal.throwIfAborted();

  const modes = h('div', { class: 'segments', role: 'group', 'aria-label': 'Editor' });
  const body = h('div');
  const status = h('span', { role: 'status' });
  const findings = h('div', { class: 'stack padded' });
  const text = h('textarea', {
    'aria-label': 'Config as JSON',
    rows: 24,
    spellcheck: 'false',
    placeholder: EXAMPLE,
    oninput: readText,
  });
  /** @type {ReturnType<typeof configForm> | null} Null while the JSON is shown. */
  let form = null;
  /** The values behind what the JSON shows as hidden. */
  let realValues = config;
  /** @type {Error | null} */
  let textError = null;
  const preview = previewPanel(currentConfig);

  function readText() {
    try {
      const read = readConfig(text.value, realValues);
      if (fixedName !== null) {
        read.name ??= fixedName;
        if (read.name !== fixedName) throw new Error(`The name must stay ${fixedName}.`);
      }
      textError = null;
      draft.replace(read);
    } catch (error) {
      textError = /** @type {Error} */ (error);
      draft.reject(textError);
    }
  }

  function writeText() {
    realValues = draft.config;
    text.value = Object.keys(realValues).length
      ? pretty(draft.showsSecrets ? realValues : hideSecrets(realValues, draft.keys))
      : '';
  }

  function currentConfig() {
    if (textError) throw textError;
    return draft.config;
  }

  async function showForm() {
    if (form) return;
    if (textError && text.value.trim()) throw textError;
    textError = null;
    await draft.loadKeys();
    form = configForm(draft, plugins);
    body.replaceChildren(form.element);
    render();
  }

  function showJson() {
    form = null;
    writeText();
    body.replaceChildren(text);
    render();
  }

  /** Text that is already shown stays as it was typed. */
  function switchToJson() {
    if (form) showJson();
  }

  /** @param {boolean} isShown */
  function showSecrets(isShown) {
    draft.showsSecrets = isShown;
    if (!form && !textError) writeText();
    render();
  }

  async function finish() {
    const name = await store(draft, loaded);
    await refresh();
    if (!signal.aborted) navigate(href('connectors', name));
  }

  async function save() {
    if (textError) throw textError;
    draft.wasSubmitted = true;
    const plan = await draft.validate();
    if (!plan) return;
    if (plan.errors.length) {
      const { key } = plan.errors[0];
      if (!form) text.focus();
      else if (key) form.focus(key);
    } else if (plan.warnings.length) {
      await confirmAction({
        title: `${verb} despite the warnings?`,
        body: findingList(plan.warnings, 'warning'),
        verb,
        action: finish,
      });
    } else {
      await finish();
    }
  }

  function render() {
    patch(
      modes,
      button('Form', showForm, { 'aria-pressed': String(Boolean(form)) }),
      button('JSON', switchToJson, { 'aria-pressed': String(!form) }),
    );
    patch(status, validationBadge(draft));
    patch(findings, review(draft, form?.focus ?? null));
    form?.render();
    preview.update();
  }

  const cancel = h(
    'a',
    { class: 'button', href: fixedName === null ? href('connectors') : href('connectors', fixedName) },
    'Cancel',
  );
  const aside = h(
    'aside',
    { class: 'card', 'aria-label': 'Review' },
    h('header', {}, h('h2', {}, 'Review'), status),
    findings,
    h('footer', {}, cancel, button(verb, save, { class: 'primary' })),
  );
  if (config[CLASS]) await showForm();
  else showJson();
  root.replaceChildren(
    pageHeading(title, h('div', { class: 'actions' }, checkbox('Show secrets', showSecrets), modes)),
    h('div', { class: 'editor' }, body, aside, preview.element),
  );
  draft.onChange = render;
  guardUnsavedWork(() => draft.isChanged || Boolean(textError && text.value.trim()));
  if (config[CLASS]) draft.validate();
  else text.focus();
}

/** @type {Page} Without a class, it starts with an empty box for JSON. */
export const newPage = (view, className) => editor(view, className ? { [CLASS]: className } : {}, null);

/** @type {Page} */
export const editPage = async (view, name) => editor(view, await get(path`connectors/${name}/config`, view), name);
