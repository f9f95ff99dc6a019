// Elements are made here alone, and a string only ever becomes text or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */

const drawn = new Set(['svg', 'g', 'path', 'line', 'polyline', 'rect', 'text', 'title']);

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Child | Child[])} children
 * @returns {Element}
 */
export function h(tag, attributes, ...children) {
  const element = drawn.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  element.append(...children.flat().filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * @param {string[]} heads
 * @param {(Child | Child[])[][]} rows
 */
export function table(heads, rows) {
  const row = (/** @type {string} */ tag, /** @type {(Child | Child[])[]} */ cells) => h('tr', {}, cells.map((cell) => h(tag, {}, cell)));
  return h('table', {}, h('thead', {}, row('th', heads)), h('tbody', {}, rows.map((cells) => row('td', cells))));
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives an element new children, and keeps the nodes that are alike, with their focus and selection.
 * @param {string} id
 * @param {...(Child | Child[])} children
 */
export function show(id, ...children) {
  patch(byId(id), h('div', {}, ...children));
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function patch(old, wanted) {
  const children = [...wanted.childNodes];
  for (const extra of [...old.childNodes].slice(children.length)) {
    extra.remove();
  }
  children.forEach((child, i) => {
    const there = old.childNodes[i];
    if (!there) {
      old.append(child);
    } else if (there.isEqualNode(child)) {
      return;
    } else if (there instanceof Element && child instanceof Element && there.tagName === child.tagName && child.tagName !== 'BUTTON') {
      // A button is replaced instead, so that a click that has begun cannot come to mean something else.
      there.getAttributeNames().filter((name) => !child.hasAttribute(name)).forEach((name) => there.removeAttribute(name));
      for (const { name, value } of child.attributes) {
        there.setAttribute(name, value);
      }
      patch(there, child);
    } else {
      there.replaceWith(child);
    }
  });
}
