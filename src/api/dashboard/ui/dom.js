// Building and updating the page. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "line"]);
const HANDLERS = ["onclick", "oninput", "onsubmit", "onpointermove", "onpointerleave"];

export const $ = (selector) => document.querySelector(selector);

const absent = (value) => value === null || value === undefined || value === false;

/** h("td.num", {title: "..."}, children...). The attributes are optional. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".").filter(Boolean);
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (HANDLERS.includes(name)) element[name] = value;
      else if (!absent(value)) element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat(Infinity).filter((child) => !absent(child)));
  return element;
}

const keyOf = (node) => node.dataset?.key ?? node.id ?? "";
const identity = (node) => `${node.nodeName} ${keyOf(node)}`;

function patchNode(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  if (old.type === "checkbox") old.checked = fresh.checked;
  patchChildren(old, fresh);
}

function patchChildren(parent, fresh) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old) patchNode(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** Where the focus may go if its element is removed: a row nearby, or what was around it. */
function surroundings(element) {
  const row = element.closest("tr");
  const places = [row, row?.nextElementSibling, row?.previousElementSibling];
  for (let place = element; place; place = place.parentElement) places.push(place);
  return places;
}

/** Gives an element new children, keeping focus, selection and typed text. */
export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const places = focused && surroundings(focused);
  patchChildren(parent, h("div", children));
  if (!focused || focused === document.activeElement) return;

  // It goes to no button, so that a key that is still down does nothing more.
  const heir = focused.isConnected ? focused : places.filter((place) => place?.isConnected)
    .map((place) => place.querySelector("h1, a[aria-current]") ?? place.querySelector("a[href]"))
    .find(Boolean);
  heir?.focus({ preventScroll: true });
}
