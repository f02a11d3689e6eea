// All plugins, and the state of each file in plugin.path.

import { get } from './api.js';
import { isConnector, isSandboxed, listPlugins } from './definitions.js';
import { h, patch } from './dom.js';
import { matches, simpleName } from './format.js';
import { session } from './session.js';
import { card, code, empty, href, inlineList, pageHeading, searchBox, table } from './widgets.js';

/** @import {Plugin, PluginFile} from './types.js' */

/** @type {Record<string, (plugin: Plugin) => boolean>} */
const SECTIONS = {
  Connectors: isConnector,
  'Transforms and predicates': ({ type }) => type === 'transformation' || type === 'predicate',
  Converters: ({ type }) => type.endsWith('converter'),
};

/** @param {Plugin} plugin */
const link = (plugin) => h('a', { href: href('plugins', plugin.class, plugin.version) }, simpleName(plugin.class));

/** @param {Plugin[]} plugins */
const pluginTable = (plugins) =>
  table(plugins, (plugin) => `${plugin.class} ${plugin.type} ${plugin.version}`, [
    { title: 'Plugin', class: 'name half', cell: (plugin) => [link(plugin), h('small', {}, plugin.class)] },
    { title: 'Type', cell: (plugin) => plugin.type.replace('_', ' ') },
    { title: 'Runs in', cell: (plugin) => (isSandboxed(plugin) ? 'the sandbox' : 'the worker') },
    { title: 'Version', class: 'number', cell: (plugin) => plugin.version },
  ]);

/** @param {PluginFile[]} files */
const fileTable = (files) =>
  table(files, (file) => `${file.worker_id} ${file.path}`, [
    { title: 'File', cell: (file) => code(file.path) },
    session.mode === 'cluster' && { title: 'Worker', class: 'narrow', cell: (file) => file.worker_id },
    {
      title: 'State',
      class: 'narrow',
      cell: ({ state }) => h('span', { class: `badge ${state === 'failed' ? 'failed' : 'idle'}` }, state),
    },
    { title: 'Contents', class: 'half', cell: (file) => file.error ?? inlineList(file.plugins.map(link)) },
  ]);

/** @type {import('./router.js').Page} */
export async function pluginsPage({ root, signal }) {
  /** @type {[Plugin[], PluginFile[]]} */
  const [plugins, files] = await Promise.all([listPlugins(), get('ferrule/v1/plugin-files', { signal })]);

  /** @param {string} search */
  function render(search) {
    const found = plugins.filter((plugin) => matches(search, plugin.class, plugin.type));
    const foundFiles = files.filter((file) => matches(search, file.path));
    patch(
      root,
      pageHeading('Plugins', searchBox('Search plugins', render)),
      foundFiles.length > 0 && card('Files', fileTable(foundFiles)),
      Object.entries(SECTIONS).map(
        ([title, belongs]) => found.some(belongs) && card(title, pluginTable(found.filter(belongs))),
      ),
      !found.length && empty('No plugin matches.'),
    );
  }
  render('');
}
