// Builds elements, and updates those on the page. A string always becomes a text node, and never markup.

/**
 * @typedef {Node | string | number | false | null | undefined} Leaf
 * @typedef {Leaf | readonly Child[]} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Props
 */

const HANDLERS = /** @type {const} */ (['onclick', 'oninput', 'onchange', 'onsubmit', 'ontoggle']);
/** The user or a running action sets these attributes, so an update leaves them alone. */
const LIVE_ATTRIBUTES = ['open', 'aria-busy'];

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function toNodes(child) {
  if (child === false || child === null || child === undefined || child === '') return [];
  if (child instanceof Node) return [child];
  return typeof child === 'object' ? child.flatMap(toNodes) : [document.createTextNode(String(child))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Props} props
 * @param {Child} children
 */
function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === 'function') Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props} [props] Attributes and handlers. `data-key` tells siblings apart in `patch`.
 * @param {Child[]} children
 */
export const h = (tag, props = {}, ...children) => fill(document.createElement(tag), props, children);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export const svg = (tag, props = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), props, children);

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute('data-key') : ''}`;

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function update(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (LIVE_ATTRIBUTES.includes(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  if (shown instanceof HTMLElement && wanted instanceof HTMLElement) {
    for (const name of HANDLERS) Object.assign(shown, { [name]: wanted[name] });
  }
  updateChildren(shown, [...wanted.childNodes]);
  // Once a field was typed in, its attribute no longer sets what it shows.
  if (shown instanceof HTMLInputElement && wanted.hasAttribute('value') && shown.value !== shown.defaultValue) {
    shown.value = shown.defaultValue;
  }
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function updateChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const shown = spare.get(identity(node))?.shift();
    if (shown) update(shown, node);
    return shown ?? node;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Makes `parent` show `children`, keeping the elements that it has, and with them focus, typing and selection.
 * A handler must therefore find its element in its event.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, toNodes(children));
  // An element that changes place loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Event} event */
export const inputOf = (event) => /** @type {HTMLInputElement} */ (event.target);

/** @param {string} selector It must match an element of index.html. */
export const staticElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
