// Elements are built from nodes and text alone, so no name can ever be read as markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

export const $ = (selector) => document.querySelector(selector);
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
export const nothing = (text) => html("p", { class: "nothing" }, text);
export const swatch = (background) => html("i", { class: "swatch", style: { background } });

export function show(selector, ...children) {
  $(selector).replaceChildren();
  fill($(selector), {}, children);
}
