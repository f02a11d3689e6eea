// The first step of a new connector: its plugin.

import { isConnector, listPlugins } from './definitions.js';
import { h, patch } from './dom.js';
import { matches, simpleName } from './format.js';
import { card, empty, href, pageHeading, searchBox } from './widgets.js';

/** @type {Record<string, string>} The contract has no description of a plugin, so the bundled ones have theirs here. */
const DESCRIPTIONS = {
  'ferrule.DatagenConnector': 'Makes up records, to try a pipeline with.',
  'ferrule.DocumentSinkConnector': 'Embeds rows as documents in pgvector or Chroma.',
  'ferrule.HanaConnector': 'Captures changes from SAP HANA, by triggers.',
  'ferrule.HttpSinkConnector': 'Sends records to an HTTP endpoint.',
  'ferrule.PostgresTriggerConnector': 'Captures changes from PostgreSQL, by triggers.',
  'ferrule.ProjectionSinkConnector': 'Keeps a SQL table of JSON documents, one for each key.',
  'io.confluent.connect.jdbc.JdbcSinkConnector': 'Writes flat records to PostgreSQL, MySQL or MariaDB.',
  'io.debezium.connector.db2.Db2Connector': 'Captures changes from the change tables of Db2.',
  'io.debezium.connector.jdbc.JdbcSinkConnector': 'Applies change events to PostgreSQL, MySQL or MariaDB.',
  'io.debezium.connector.mariadb.MariaDbConnector': 'Captures changes from the binlog of MariaDB.',
  'io.debezium.connector.mysql.MySqlConnector': 'Captures changes from the binlog of MySQL.',
  'io.debezium.connector.postgresql.PostgresConnector': 'Captures changes from the WAL of PostgreSQL.',
  'org.apache.kafka.connect.file.FileStreamSinkConnector': 'Appends each record to a file, as a line.',
  'org.apache.kafka.connect.file.FileStreamSourceConnector': 'Follows a file, and sends each line.',
};

/** The search stays when the user comes back from a form. */
let search = '';

/**
 * Classes that share their name are told apart by their maker, as in `JdbcSink (debezium)`.
 * @type {(className: string, all: string[]) => Node}
 */
function choice(className, all) {
  const name = simpleName(className);
  const isShared = all.some((other) => other !== className && simpleName(other) === name);
  const title = name.replace(/(?<=.)Connector$/, '') + (isShared ? ` (${className.split('.')[1]})` : '');
  return h(
    'a',
    { href: href('new', className), 'data-key': className },
    h('strong', {}, title),
    Object.hasOwn(DESCRIPTIONS, className) && h('p', {}, DESCRIPTIONS[className]),
    h('small', {}, className),
  );
}

/** @type {import('./router.js').Page} */
export async function pickerPage({ root }) {
  const plugins = (await listPlugins()).filter(isConnector);

  const all = plugins.map((plugin) => plugin.class);
  const searchField = searchBox('Search plugins', (text) => {
    search = text;
    render();
  });
  searchField.value = search;
  const sections = h('div', { class: 'stack' });

  function render() {
    /** @type {(title: string, type: string) => Node} */
    const section = (title, type) => {
      const classes = new Set(
        plugins
          .filter((plugin) => plugin.type === type && matches(search, plugin.class, DESCRIPTIONS[plugin.class]))
          .map((plugin) => plugin.class),
      );
      return card(
        title,
        classes.size
          ? h(
              'div',
              { class: 'choices' },
              [...classes].map((name) => choice(name, all)),
            )
          : empty('No plugin matches.'),
      );
    };
    patch(sections, section('Sources', 'source'), section('Sinks', 'sink'));
  }

  render();
  const paste = h('a', { class: 'button', href: href('paste') }, 'Paste JSON');
  root.replaceChildren(pageHeading('New connector', searchField, paste), sections);
}
