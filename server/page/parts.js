// What the page's modules share. Text enters the document only as text nodes, so no name can become markup.

export const $ = id => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(child => child || child === 0));
  return element;
}

export const cell = (...children) => make("td", {}, ...children);

// Takes pairs of a colour's class and a share of the width.
export function bar(...shares) {
  const pieces = shares.map(([className, share]) => {
    const piece = make("i", { className });
    piece.style.width = `${100 * share}%`;
    return piece;
  });
  return make("span", { className: "bar" }, ...pieces);
}

// Replaces the children only where they differ, so that a refresh takes away no focus or selection.
export function update(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(child.cloneNode()))
      update(old, [...child.childNodes]);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export function say(element, text, className = "") {
  update(element, text ? [new Text(text)] : []);
  element.className = className;
}

export const number = value => value.toLocaleString("en", { maximumSignificantDigits: 3 });

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), 4);
  return `${number(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const pathOf = model => `${encodeURIComponent(model.name)}/versions/${model.version}`;

// Gives the response, or throws the server's message. Paths are relative, for a server behind a prefix.
export async function send(path, method = "GET", body = undefined) {
  const token = $("token").value.trim();
  const response = await fetch(path, { method, body, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: `Status ${response.status}` }));
  throw new Error(reply.error);
}

export const get = async path => (await send(path)).json();
